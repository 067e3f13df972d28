"""The lines of `neod check` about the machine: the helper, the wake alarm, duties and the watchdog."""

import shlex
from collections.abc import Awaitable
from datetime import UTC, datetime
from pathlib import Path

from agent_neo.hardware.board import Board
from agent_neo.hardware.machine import Launcher, Power
from agent_neo.hardware.sysfs import read_optional
from agent_neo.helper.client import RealMachine, is_installed
from agent_neo.helper.simulated_machine import SimulatedMachine
from agent_neo.runtime.errors import NeoError

Line = tuple[str, bool, str]  # a name, whether all is well, and the detail

_WATCHDOG = Path("/sys/class/watchdog/watchdog0")
_DUTY = "neod check"
_TRIAL_ALARM_S = 600
_LEAVE_A_FILE_AND_TRY_THE_KEY = 'umask 077 && echo > probe && if test -r "$0"; then echo readable; fi'


async def check_machine(
    board: Board, state_dir: Path, *, is_running: bool, watchdog: Path = _WATCHDOG
) -> list[Line]:
    if board.simulated:
        wake = await _line("wake", _try_alarm(SimulatedMachine(board.wake, state_dir), is_running))
        return [("helper", True, "a simulated board needs none; its duties can read the key"), wake]
    if board.wake is None and not is_installed(state_dir):
        mend = f"`sudo neod install --state {shlex.quote(str(state_dir))}`"
        return [("helper", True, f"not installed: no duties, halting or watchdog until {mend}")]

    machine = RealMachine(board.wake, state_dir)
    _, answers, _ = helper = await _line("helper", _try_helper(machine))
    if not answers:
        return [helper]
    return [
        helper,
        await _line("wake", _try_alarm(machine, is_running)),
        await _line("duties", _try_duty(machine, state_dir / "key.pem")),
        _watchdog(watchdog),
    ]


async def _line(name: str, attempt: Awaitable[str]) -> Line:
    try:
        return name, True, await attempt
    except NeoError as error:
        return name, False, str(error)


async def _try_helper(launcher: Launcher) -> str:
    return f"it answers; duties run in {(await launcher.folder_of(_DUTY)).parent}"


async def _try_alarm(power: Power, is_running: bool) -> str:
    if not power.can_wake:
        return "board.toml names no wake device, so the node never halts, even for a flat battery"
    clock = f"its clock reads {datetime.fromtimestamp(await power.clock_s(), UTC):%Y-%m-%d %H:%M} UTC"
    if is_running:
        return f"{clock}; the alarm is in use, so see `neoctl status` for its faults"
    await power.arm(_TRIAL_ALARM_S)
    await power.disarm()
    return f"an alarm was set, read back and cleared; {clock}"


async def _try_duty(launcher: Launcher, key: Path) -> str:
    probe = await launcher.folder_of(_DUTY) / "probe"
    duty = await launcher.launch(_DUTY, ["sh", "-c", _LEAVE_A_FILE_AND_TRY_THE_KEY, str(key)], {})
    status, output = await duty.wait()
    if status:
        raise NeoError(f"A duty cannot write to {probe.parent}: {output.strip()}. Check the disk.")
    try:
        probe.read_bytes()
        probe.unlink()
    except OSError as error:
        raise NeoError(f"The node cannot collect {probe}: {error.strerror}. Install it again.") from None
    if output:
        raise NeoError(f"Duties can read the key. Run: chmod 700 {shlex.quote(str(key.parent))}")
    return "they cannot read the key, and the node can collect their files"


def _watchdog(folder: Path) -> Line:
    """From sysfs, since opening the device itself would start it."""
    if not folder.exists():
        return "watchdog", True, "this machine has none, so nothing restarts a hung kernel"
    if (state := read_optional(folder / "state")) is None:
        return "watchdog", True, "this kernel does not say whether it is on; `sudo wdctl` does"
    if state != "active":
        mend = "Reboot. If it stays off, set RuntimeWatchdogSec to 15 or less; see docs/installing.md."
        return "watchdog", False, f"It is off, so nothing restarts a hung kernel. {mend}"
    return "watchdog", True, f"it resets a board that hangs for {read_optional(folder / 'timeout')} s"
