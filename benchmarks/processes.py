"""Starts and stops servers, and counts the CPU time and memory of them and their descendants. Linux only."""

import compileall
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import agent_neo
import benchmarks
import neoctl
from agent_neo.runtime.process import die_with_parent

BIN = Path(sys.executable).parent
START_S = 60.0
STOP_S = 10.0
_CPUCLOCK_SCHED = 2

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """Nothing could be measured."""


@dataclass(frozen=True)
class Server:
    process: psutil.Popen
    log: Path


def compile_checkout() -> None:
    """As pip did for the peers. Under PYTHONDONTWRITEBYTECODE, every command would compile it anew."""
    for package in (agent_neo, neoctl, benchmarks):
        compileall.compile_dir(package.__path__[0], quiet=2)


@contextmanager
def serving(command: Command, log: Path, environment: Mapping[str, str]) -> Iterator[Server]:
    with log.open("wb") as file:
        process = psutil.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=die_with_parent(signal.SIGTERM),
        )
    server = Server(process, log)
    try:
        yield server
    finally:
        family = _family([server])
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process.terminate()
            process.wait(STOP_S)
        for member in family:
            with suppress(psutil.NoSuchProcess):  # also raised if the id has passed to another process
                member.kill()
        process.wait()


def await_ready(servers: Sequence[Server], is_ready: Callable[[], bool], every_s: float = 0.1) -> None:
    deadline_s = time.monotonic() + START_S
    while not is_ready():
        for server in servers:
            if server.process.poll() is not None or time.monotonic() > deadline_s:
                ending = server.log.read_text(errors="replace")[-1000:].strip()
                raise BenchmarkError(f"A server did not start. {server.log.name} ends: {ending}")
        time.sleep(every_s)


def pss_bytes(servers: Sequence[Server]) -> tuple[int, int]:
    """The total, and how many processes it is of."""
    sizes = []
    for process in _family(servers):
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_full_info().pss)
    return sum(sizes), len(sizes)


class CpuMeter:
    """CPU time from now on, including that of descendants that come and go between two readings."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self._servers = servers
        self._before = self._read()

    def spent_s(self) -> float:
        before, after = self._before, self._read()
        own_s = reaped_s = 0.0
        for process, (own_now_s, reaped_now_s) in after.items():
            own_then_s, reaped_then_s = before.get(process, (0.0, 0.0))
            own_s += own_now_s - own_then_s
            reaped_s += reaped_now_s - reaped_then_s
        # A parent is credited with a dead child's whole life, some of which came before we began.
        earlier_s = sum(sum(times) for process, times in before.items() if process not in after)
        return own_s + max(reaped_s - earlier_s, 0.0)

    def _read(self) -> dict[psutil.Process, tuple[float, float]]:
        readings = {}
        for process in _family(self._servers):
            with suppress(psutil.NoSuchProcess, OSError):
                times = process.cpu_times()
                # clock_getcpuclockid(3), which Python lacks. /proc counts in 10 ms, too coarse for idling.
                own_s = time.clock_gettime(~process.pid << 3 | _CPUCLOCK_SCHED)
                readings[process] = (own_s, times.children_user + times.children_system)
        return readings


def _family(servers: Sequence[Server]) -> list[psutil.Process]:
    family = []
    for server in servers:
        with suppress(psutil.NoSuchProcess):
            family += [server.process, *server.process.children(recursive=True)]
    return family
