import asyncio
import subprocess
import sys
import time
from pathlib import Path

import pytest

from agent_neo.hardware.board import Board, WakeSection
from agent_neo.hardware.wake.simulated_rtc import YEAR_2000_S, SimulatedRtc
from agent_neo.helper.checks import check_machine
from agent_neo.helper.client import open_machine
from agent_neo.helper.shepherd import GRACE_S
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import OUTPUT_TAIL_BYTES
from tests.rig import eventually

BOARD = Board("simulated", 1, 2, simulated=True, wake=WakeSection("rtc"))
ESCAPES = (
    "(setsid sh -c 'echo $$ > new; mv new pid; exec sleep 60' &); until test -e pid; do sleep 0.01; done"
)


@pytest.fixture
def machine(tmp_path):
    return open_machine(BOARD, tmp_path)


def run(machine, script, **environment):
    async def to_its_end():
        return await (await machine.launch("dawn", ["sh", "-c", script], environment)).wait()

    return asyncio.run(to_its_end())


def run_and_stop(machine, script):
    """Stops it once it has made the file `pid`."""

    async def stopped():
        duty = await machine.launch("dawn", ["sh", "-c", script], {})
        await asyncio.to_thread(eventually, (await machine.folder_of("dawn") / "pid").exists)
        duty.stop()
        return await duty.wait()

    return asyncio.run(stopped())


def is_alive(state):
    return Path("/proc", (state / "duties/dawn/pid").read_text().strip()).exists()


async def is_soon(waiting, timeout_s):
    done, pending = await asyncio.wait([asyncio.ensure_future(waiting)], timeout=timeout_s)
    for task in pending:
        task.cancel()
    return bool(done)


def test_duty_runs_in_its_folder_with_a_clean_environment_and_no_input(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("NEO_PASSPHRASE", "secret")
    ended = run(machine, 'cat; pwd; echo "$NEO_PASSPHRASE/$GIVEN" >&2; exit 3', GIVEN="yes")
    assert ended == (3, f"{tmp_path}/duties/dawn\n/yes\n")


def test_only_the_end_of_a_flood_of_output_is_kept(machine):
    status, output = run(machine, r"head -c 20000000 /dev/zero | tr '\0' x; printf '\377end'")
    assert (status, len(output)) == (0, OUTPUT_TAIL_BYTES)
    assert output.endswith("x\ufffdend")


def test_child_that_left_the_session_ends_with_the_duty(machine, tmp_path):
    assert run(machine, ESCAPES).status == 0
    assert not is_alive(tmp_path)


def test_stopped_recorder_has_time_to_close_its_file(machine):
    script = "trap 'sleep 0.3; echo closed; exit 0' TERM; touch pid; sleep 60 & wait"
    assert run_and_stop(machine, script) == (0, "closed\n")


@pytest.mark.slow
def test_duty_that_ignores_the_request_is_killed_with_its_children(machine, tmp_path):
    began = time.monotonic()
    assert run_and_stop(machine, f"trap '' TERM; {ESCAPES}; sleep 60").status == -9
    assert GRACE_S <= time.monotonic() - began < 30
    assert not is_alive(tmp_path)


def test_duty_does_not_outlive_a_killed_node(tmp_path):
    node = f"""
import asyncio, pathlib
from agent_neo.helper.simulated_machine import SimulatedMachine
async def main():
    machine = SimulatedMachine(None, pathlib.Path({str(tmp_path)!r}))
    await (await machine.launch("dawn", ["sh", "-c", {ESCAPES + "; sleep 60"!r}], {{}})).wait()
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", node]) as process:
        eventually((tmp_path / "duties/dawn/pid").exists)
        assert is_alive(tmp_path)
        process.kill()
    eventually(lambda: not is_alive(tmp_path), 10)


def test_cancelled_wait_leaves_the_duty_running_until_the_machine_closes(machine):
    async def story():
        duty = await machine.launch("dawn", ["sleep", "60"], {})
        assert not await is_soon(duty.wait(), 0.1)
        assert not await is_soon(duty.wait(), 0.1)
        await machine.close()
        duty.stop()  # too late, and harmless
        return await duty.wait()

    assert asyncio.run(story()).status == -15


@pytest.mark.parametrize(
    ("duty", "command", "cause"),
    [
        ("dawn", ["no-such-recorder"], "`no-such-recorder` cannot be run: No such file"),
        ("dawn", [], "command"),
        ("../dawn", ["true"], "duty"),
    ],
)
def test_duty_that_cannot_start_says_why(machine, duty, command, cause):
    with pytest.raises(NeoError, match=cause):
        asyncio.run(machine.launch(duty, command, {}))


def test_halted_board_starts_at_its_alarm_though_its_clock_lost_the_time(machine, tmp_path):
    power = tmp_path / "sim/power"
    SimulatedRtc(tmp_path).lose_power()

    async def story():
        assert await machine.clock_s() == pytest.approx(YEAR_2000_S, abs=10)
        assert 50 < await machine.arm(60) <= 60
        assert not await is_soon(machine.until_off(), 0.01)
        await machine.halt()
        await machine.until_off()
        assert not await is_soon(machine.until_on(), 0.2)
        assert power.read_text() == "off\n"
        error = tmp_path / "sim/rtc/error_s"
        error.write_text(str(int(error.read_text()) + 60))
        assert await is_soon(machine.until_on(), 5)

    asyncio.run(story())
    assert power.read_text() == "on\n"


def test_alarm_that_rang_before_the_halt_leaves_the_board_off_until_someone_comes(machine, tmp_path):
    async def story():
        await machine.arm(60)
        (tmp_path / "sim/rtc/error_s").write_text("100")
        await machine.halt()
        await check_machine(BOARD, tmp_path, is_running=True)
        assert not await is_soon(machine.until_on(), 0.2)
        (tmp_path / "sim/power").write_text("on\n")
        assert await is_soon(machine.until_on(), 5)

    asyncio.run(story())


def test_check_tries_the_alarm_only_of_a_node_that_is_not_running(machine, tmp_path):
    def wake_line(is_running):
        return asyncio.run(check_machine(BOARD, tmp_path, is_running=is_running))[1]

    rtc = SimulatedRtc(tmp_path)
    asyncio.run(machine.arm(5000))
    alarm_s = rtc.alarm_s()
    assert wake_line(True)[1]
    assert rtc.alarm_s() == alarm_s
    assert "set, read back and cleared" in wake_line(False)[2]
    assert rtc.alarm_s() is None
    rtc.spoil_writes(wrong=99)
    assert wake_line(False)[:2] == ("wake", False)


def test_board_that_cannot_write_its_power_file_refuses_to_halt_and_is_still_on(tmp_path):
    (tmp_path / "sim").write_text("not a folder")
    machine = open_machine(BOARD, tmp_path)
    with pytest.raises(NeoError, match="cannot be written"):
        asyncio.run(machine.halt())
    assert asyncio.run(is_soon(machine.until_on(), 5))
