"""The machine of a simulated board. It needs no root, and switches nothing off but the file `sim/power`."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

from agent_neo.hardware.board import WakeSection
from agent_neo.hardware.machine import Process
from agent_neo.hardware.simulated import sim_dir
from agent_neo.hardware.sysfs import read_optional
from agent_neo.hardware.wake.alarm import Alarm
from agent_neo.hardware.wake.rtc import Rtc
from agent_neo.hardware.wake.simulated_rtc import SimulatedRtc
from agent_neo.helper.calls import RunningDuties, ask
from agent_neo.helper.wire import Launch, Prepare, as_line, parse_request
from agent_neo.runtime.durable import make_folder, write_file
from agent_neo.runtime.errors import NeoError

SHUTDOWN_S = 1
_LOOK_EVERY_S = 0.1


class SimulatedMachine:
    def __init__(self, wake: WakeSection | None, state_dir: Path) -> None:
        self.can_wake = wake is not None and wake.driver == "rtc"
        self._state_dir = state_dir.absolute()
        self._power_file = sim_dir(state_dir) / "power"
        self._rtc = SimulatedRtc(state_dir)
        self._duties = RunningDuties()
        self._is_off = asyncio.Event()
        self._halted_at_s = 0

    def switch_on(self) -> None:
        self._is_off.clear()
        with suppress(NeoError):  # a node starts on a full disk too
            self._switch("on")

    async def folder_of(self, duty: str) -> Path:
        parse_request(as_line(Prepare(duty)))  # takes the names that the helper takes
        folder = self._state_dir / "duties" / duty
        try:
            await asyncio.to_thread(make_folder, folder)
        except OSError as error:
            raise NeoError(f"{folder} cannot be made: {error.strerror}. Check the disk.") from None
        return folder

    async def launch(self, duty: str, command: Sequence[str], environment: Mapping[str, str]) -> Process:
        folder = await self.folder_of(duty)
        try:
            streams = await asyncio.open_unix_connection(sock=_start_shepherd(folder))
        except OSError as error:
            raise NeoError(f"No process can be started for `{duty}`: {error.strerror}.") from None
        await ask(streams, Launch(duty, list(command), dict(environment)))
        return self._duties.follow(streams)

    async def clock_s(self) -> float:
        return await asyncio.to_thread(self._alarm().clock_s)

    async def arm(self, in_s: float) -> float:
        return await asyncio.to_thread(self._alarm().arm, in_s)

    async def disarm(self) -> None:
        await asyncio.to_thread(self._alarm().disarm)

    async def halt(self) -> None:
        self._halted_at_s = self._rtc.now_s()
        self._switch("off")
        self._is_off.set()

    async def until_off(self) -> None:
        await self._is_off.wait()

    async def until_on(self) -> None:
        await self._duties.stop()
        while self._is_off.is_set() and read_optional(self._power_file) != "on" and not self._has_rung():
            await asyncio.sleep(_LOOK_EVERY_S)
        self.switch_on()

    async def close(self) -> None:
        await self._duties.stop()

    def _has_rung(self) -> bool:
        """As on a real board, an alarm that rang before the halt starts nothing."""
        return self.can_wake and self._halted_at_s < (self._rtc.alarm_s() or 0) <= self._rtc.now_s()

    def _alarm(self) -> Alarm:
        if not self.can_wake:
            raise NeoError(
                'This simulated board has no RTC. Put `driver = "rtc"` under [wake] in board.toml.'
            )
        return Alarm(Rtc("the simulated RTC", self._rtc), SHUTDOWN_S)

    def _switch(self, state: str) -> None:
        try:
            if read_optional(self._power_file) != state:
                write_file(self._power_file, f"{state}\n".encode())
        except OSError as error:
            raise NeoError(f"{self._power_file} cannot be written: {error.strerror}.") from None


def _start_shepherd(folder: Path) -> socket.socket:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        shepherd = subprocess.Popen(
            [sys.executable, "-P", "-m", "agent_neo.helper.simulated_shepherd", str(folder)],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # a signal to the node's whole group must leave it to tidy up
        )
        # Not asyncio's subprocess, which kills its child when the loop closes, and would orphan the duty.
        Thread(target=shepherd.wait, name="shepherd", daemon=True).start()
        return ours.dup()
