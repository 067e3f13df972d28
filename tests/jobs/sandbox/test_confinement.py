import errno

import pyseccomp
import pytest

from agent_neo.jobs.sandbox.confine import ALLOWED_SYSCALLS
from tests.jobs.sandbox.programs import faults, python, value

# Runs each input as code, so that one skill can misbehave on one input among good ones.
OBEDIENT = """
    import ctypes, mmap, os, resource, signal, socket, subprocess, threading, time
    hoard = []
    def run(data):
        exec(data)
        return os.getpid()
"""


@pytest.mark.parametrize(
    "attempt",
    [
        "open({path!r}, 'w')",
        "os.mkdir({path!r})",
        "os.listdir({folder!r})",
        "socket.socket()",
        "subprocess.run(['true'])",
        "os.fork() or os._exit(0)",
        "threading.Thread().start()",
        "os.kill(os.getppid(), 0)",
        "os.nice(0)",
        "import sqlite3",
    ],
)
def test_reaching_outside_is_forbidden(run, tmp_path, attempt):
    (outcome,) = run(python(OBEDIENT), attempt.format(path=f"{tmp_path}/made", folder=str(tmp_path)).encode())
    assert outcome.fault == "forbidden"
    assert "line 4" in outcome.error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("misdeed", "fault", "cause"),
    [
        ("ctypes.string_at(0)", "crashed", "Segmentation fault"),
        ("os.abort()", "crashed", "Aborted"),
        ("os._exit(0)", "crashed", "status 0"),
        ("while True: hoard.append(bytearray(2**20))", "memory", "more than 32 MB"),
        ("while True: hoard.append([1])", "memory", "--memory-mb"),
        ("mmap.mmap(-1, 2**26)", "memory", "--memory-mb"),
        (
            "for fd in range(3, 64):\n try: os.write(fd, b'rubbish')\n except OSError: pass",
            "forbidden",
            "own socket",
        ),
    ],
)
def test_fault_is_charged_to_its_input_only(run, misdeed, fault, cause):
    outcomes = run(python(OBEDIENT, memory_mb=32), b"", b"", misdeed.encode(), b"")
    assert faults(outcomes) == [None, None, fault, None]
    assert cause in outcomes[2].error


def test_cpu_limit_holds_against_a_skill_that_ignores_everything(run):
    stubborn = b"""
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_IGN)
while True:
    try:
        while True: pass
    except BaseException: pass
"""
    outcomes = run(python(OBEDIENT, cpu_seconds=0.1), b"", stubborn, b"")
    assert faults(outcomes) == [None, "cpu", None]
    assert outcomes[1].error == "The skill used more than 0.1 s of CPU. Raise --cpu-seconds if it needs more."


def test_cpu_limit_is_for_each_input(run):
    work = b"end = time.process_time() + 0.04\nwhile time.process_time() < end: pass"
    assert faults(run(python(OBEDIENT, cpu_seconds=0.15), *[work] * 8)) == [None] * 8


def test_sleeping_skill_meets_the_wall_limit(run):
    assert faults(run(python(OBEDIENT, cpu_seconds=0.05), b"time.sleep(999)", b"")) == ["timeout", None]


def test_memory_leaked_by_earlier_inputs_is_not_charged_to_a_later_one(run):
    outcomes = run(python(OBEDIENT, memory_mb=32), *[b"hoard.append(bytearray(20 * 2**20))"] * 3)
    assert len(set(map(value, outcomes))) == 3


def test_input_larger_than_the_memory_limit_fails_alone(run):
    program = python("def run(data): return len(data)", memory_mb=8)
    small, huge, large = run(program, b"a", bytes(16 * 2**20), bytes(2**20))
    assert (value(small), huge.fault, value(large)) == (1, "memory", 2**20)


@pytest.mark.parametrize(
    ("arch", "needed"),
    [
        (pyseccomp.Arch.AARCH64, "mmap futex clock_nanosleep rt_sigreturn"),
        (
            pyseccomp.Arch.ARM,
            "mmap2 futex_time64 clock_gettime64 clock_nanosleep_time64 sigreturn cacheflush",
        ),
    ],
)
def test_allow_list_compiles_for_arm(tmp_path, arch, needed):
    syscalls = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    if arch != pyseccomp.system_arch():
        syscalls.add_arch(arch)
        syscalls.remove_arch(pyseccomp.Arch.NATIVE)
    for name in ALLOWED_SYSCALLS:
        syscalls.add_rule(pyseccomp.ALLOW, name)
    with open(tmp_path / "filter", "w") as file:
        syscalls.export_pfc(file)
    listing = (tmp_path / "filter").read_text()
    for name in needed.split():
        assert f'"{name}" ({pyseccomp.resolve_syscall(arch, name)})' in listing
