import asyncio
import dataclasses
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agent_neo.jobs.sandbox.pool import Sandbox, SandboxError
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import IDLE_CHILDREN_MAX, MIB
from tests.jobs.sandbox.programs import faults, python, value
from tests.needs import REPO

PID = "import os, time\ndef run(data):\n    time.sleep(float(data or 0))\n    return os.getpid()"


def with_sandbox(**options):
    """Runs an async test with a sandbox of its own, which must leave no descriptor behind."""

    def decorate(test):
        async def main():
            sandbox, descriptors = Sandbox(**options), psutil.Process().num_fds()
            try:
                await test(sandbox)
            finally:
                await sandbox.close()
            assert psutil.Process().num_fds() <= descriptors

        return lambda: asyncio.run(main())

    return decorate


async def child_of(sandbox, program, data=b""):
    (outcome,), _ = await sandbox.run(program, [data])
    return psutil.Process(value(outcome))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def test_importing_the_pool_loads_nothing_heavy():
    script = "import sys, agent_neo.jobs.sandbox.pool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "PIL", "ai_edge_litert", "pyseccomp"}.intersection(loaded)


@with_sandbox()
async def test_self_test_finds_no_way_out(sandbox):
    assert await sandbox.self_test() == []


def test_self_test_notices_when_nothing_is_confined():
    script = "from agent_neo.jobs.sandbox.probe import run; print(len(run(b'')))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"6\n"


@with_sandbox()
async def test_child_inherits_no_secret_and_yields_to_the_node(sandbox):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEO_PASSPHRASE", "made up for this test")
        await child_of(sandbox, python(PID, owner="other"))
    child = await child_of(sandbox, python(PID))
    assert "NEO_PASSPHRASE" not in child.environ()
    held = sorted(str(link.readlink()).partition(":")[0] for link in Path(f"/proc/{child.pid}/fd").iterdir())
    assert held == ["/dev/null"] * 3 + ["/memfd", "socket"]
    assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
    assert child.nice() > child.parent().nice()
    assert child.num_threads() == child.parent().num_threads() == 1
    await until(lambda: is_stopped(child))  # so it cannot burn CPU between runs


@with_sandbox()
async def test_child_is_reused_only_for_the_same_owner_and_limits(sandbox):
    first = await child_of(sandbox, python(PID))
    assert await child_of(sandbox, dataclasses.replace(python(PID), code=None)) == first
    assert await child_of(sandbox, python(PID, owner="bob")) != first
    assert await child_of(sandbox, python(PID, memory_mb=64)) != first


@with_sandbox()
async def test_concurrent_runs_each_get_a_child_and_few_stay(sandbox):
    children = await asyncio.gather(
        *(child_of(sandbox, python(PID), b"0.3") for _ in range(IDLE_CHILDREN_MAX))
    )
    assert len(set(children)) == IDLE_CHILDREN_MAX
    await child_of(sandbox, python(PID, owner="bob"))
    await until(lambda: sum(map(is_gone, children)) == 1)


@with_sandbox(idle_s=0.2)
async def test_idle_sandbox_leaves_no_process_and_starts_again(sandbox):
    child = await child_of(sandbox, python(PID))
    parent = child.parent()
    await until(lambda: is_gone(child) and is_gone(parent))
    assert (await child_of(sandbox, python(PID))).parent() != parent


@with_sandbox()
async def test_run_stops_at_its_slice_or_a_full_receipt(sandbox):
    assert len((await sandbox.run(python(PID), [b"", b""], slice_s=0))[0]) == 1
    outcomes, _ = await sandbox.run(python("def run(data): return 'x' * 200_000"), [b""] * 9, slice_s=60)
    assert faults(outcomes) == [None] * 3


@with_sandbox()
async def test_many_inputs_come_back_in_order(sandbox):
    inputs = [str(number).encode().ljust(number * 5) for number in range(1000)]
    outcomes, _ = await sandbox.run(python("def run(data): return int(data)"), inputs, slice_s=60)
    assert list(map(value, outcomes)) == list(range(1000))


@with_sandbox()
async def test_usage_counts_loading_once_and_a_killed_child_too(sandbox):
    program = python("def run(data):\n    held = b'x' * 2**26\n    while data: pass", cpu_seconds=0.3)
    _, cold = await sandbox.run(program, [b""])
    outcomes, killed = await sandbox.run(program, [b"spin"])
    assert faults(outcomes) == ["cpu"]
    assert 0 < cold.load_cpu_s < cold.cpu_s
    assert killed.load_cpu_s == 0
    assert killed.cpu_s >= program.limits.cpu_seconds
    assert min(cold.peak_bytes, killed.peak_bytes) > 64 * MIB


@with_sandbox()
async def test_cancelling_a_run_kills_its_child(sandbox):
    child = await child_of(sandbox, python(PID))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(sandbox.run(python(PID), [b"999"]), 0.05)
    await until(lambda: not child.is_running())
    assert await child_of(sandbox, python(PID)) != child


@with_sandbox()
async def test_closing_ends_a_run_in_progress(sandbox):
    child = await child_of(sandbox, python(PID))
    running = asyncio.create_task(sandbox.run(python(PID), [b"999"]))
    await asyncio.sleep(0)
    await sandbox.close()
    assert is_gone(child)
    with pytest.raises(SandboxError, match="closed"):
        await running


@with_sandbox()
async def test_killed_child_or_parent_costs_no_input(sandbox):
    (await child_of(sandbox, python(PID))).kill()
    parent = (await child_of(sandbox, python(PID))).parent()
    running = asyncio.create_task(child_of(sandbox, python(PID), b"0.2"))
    await asyncio.sleep(0)
    parent.kill()
    assert (await running).parent() != parent


@with_sandbox()
async def test_error_from_fetching_the_code_propagates(sandbox):
    def code():
        yield b"def "
        raise Unavailable("The blob is gone.")

    with pytest.raises(Unavailable):
        await sandbox.run(dataclasses.replace(python(PID), code=code), [b""])


@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [
        ("raise RuntimeError('Unable to find libseccomp')", "Unable to find libseccomp"),
        (
            "from unittest.mock import Mock\nload = Mock(side_effect=OSError(22, 'Invalid argument'))\n"
            "def __getattr__(name): return Mock(return_value=Mock(load=load))",
            "needs a kernel with seccomp",
        ),
    ],
    ids=["no library", "no kernel support"],
)
def test_nothing_runs_without_seccomp(tmp_path, monkeypatch, stand_in, cause):
    (tmp_path / "pyseccomp.py").write_text(stand_in)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    @with_sandbox()
    async def attempt(sandbox):
        with pytest.raises(SandboxError, match=cause):
            await sandbox.run(python(f"open('{tmp_path}/ran', 'w')"), [b""])

    attempt()
    assert not (tmp_path / "ran").exists()


def test_parent_and_children_die_with_neod():
    script = f"""
import asyncio
from agent_neo.jobs.sandbox.pool import Sandbox
from tests.jobs.sandbox.programs import python
async def main():
    sandbox = Sandbox()
    await sandbox.run(python({PID!r}), [b""])
    await sandbox.run(python({PID!r}, owner="bob"), [b""])
    asyncio.get_running_loop().call_soon(lambda: print(flush=True))
    await sandbox.run(python({PID!r}), [b"999"])
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=REPO) as neod:
        neod.stdout.readline()
        family = psutil.Process(neod.pid).children(recursive=True)
        neod.kill()
    assert len(family) == 3
    asyncio.run(until(lambda: all(map(is_gone, family))))
