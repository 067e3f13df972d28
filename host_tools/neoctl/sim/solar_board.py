"""A board with a panel, a battery and a wake device, on the virtual clock. Its duties only take time."""

import asyncio
import math
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agent_neo.hardware.board import Board
from agent_neo.hardware.interfaces import LedState
from agent_neo.hardware.machine import Exit
from agent_neo.metabolism.conditions import Conditions
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import MIB

STEP_S = 60.0
RESTART_PCT = 10.0  # after a brown-out, as a charge controller would
RTC_RESET_S = 946_684_800  # the year 2000
_ROOMY_BYTES = 8192 * MIB


class _Command:
    def __init__(self, length_s: float) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[Exit] = loop.create_future()
        self.began_s, self.ended_s = loop.time(), math.inf
        if length_s < math.inf:
            loop.call_later(length_s, self._end, 0)

    async def wait(self) -> Exit:
        return await asyncio.shield(self._ended)

    def stop(self) -> None:
        self._end(-signal.SIGTERM)

    def _end(self, status: int) -> None:
        if not self._ended.done():
            self.ended_s = self._loop.time()
            self._ended.set_result(Exit(status, ""))


class SolarBoard:
    """`sleep N` takes N seconds, and any other command runs until it is stopped."""

    can_wake = True
    every_s = STEP_S

    def __init__(self, board: Board, folder: Path, charging_w: Callable[[], float]) -> None:
        assert board.battery_wh
        self.board = board
        self.charging_w = charging_w
        self.pct = 100.0
        self.on_mains = self.is_gauge_lost = False
        self.faults: list[str] = []
        self.led: LedState | None = None
        self.commands: list[_Command] = []
        self.rtc_failure: str | None = None
        self._now_s = asyncio.get_running_loop().time
        self._battery_wh = board.battery_wh
        self._folder = folder
        self._drawn_s = self._now_s()
        self._draw_w = board.halted_w
        self._rtc_origin_s = RTC_RESET_S - self._now_s()
        self._alarm_s: float | None = None
        self._is_halted = False
        self._switched = asyncio.Event()

    # What the node sees.

    def read(self) -> Conditions:
        self._settle()
        room = _ROOMY_BYTES
        pct = None if self.is_gauge_lost else round(self.pct)
        return Conditions(pct, False, 20.0, 0.0, room, room, room, self.on_mains, self.is_gauge_lost)

    def show(self, state: LedState) -> None:
        self.led = state

    async def folder_of(self, duty: str) -> Path:
        (folder := self._folder / "duties" / duty).mkdir(parents=True, exist_ok=True)
        return folder

    async def launch(self, duty: str, command: Sequence[str], environment: Mapping[str, str]) -> _Command:
        self.commands.append(_Command(float(command[1]) if command[0] == "sleep" else math.inf))
        return self.commands[-1]

    async def clock_s(self) -> float:
        return math.floor(self._rtc_origin_s + self._now_s())

    async def arm(self, in_s: float) -> float:
        if self.rtc_failure:
            raise NeoError(self.rtc_failure)
        self._alarm_s = self._now_s() + in_s
        return in_s

    async def disarm(self) -> None:
        self._alarm_s = None

    async def halt(self) -> None:
        self._is_halted = True
        self._switched.set()

    async def until_off(self) -> None:
        """Halted, or flat."""
        self._set_draw(self.board.idle_w)
        while not self._is_halted and (self.pct > 0 or self.on_mains):
            await self._wait(STEP_S)
        for command in self.commands[-8:]:
            command.stop()
        self._set_draw(self.board.halted_w)

    async def until_on(self) -> None:
        """And booted."""
        while not self.on_mains and not self._may_start():
            await self._wait(min(STEP_S, (self._alarm_s or math.inf) - self._now_s()))
        self._is_halted, self._alarm_s = False, None
        self._set_draw((self.board.idle_w + self.board.busy_w) / 2)
        await asyncio.sleep(self.board.boot_s)
        self._settle()

    # What befalls it.

    def plug_in(self) -> None:
        self.on_mains = True
        self._switched.set()

    def _may_start(self) -> bool:
        if self.pct <= 0:
            self._is_halted, self._alarm_s, self._rtc_origin_s = False, None, RTC_RESET_S - self._now_s()
        if self._is_halted:
            return self._alarm_s is not None and self._alarm_s <= self._now_s() + 1e-3
        return self.pct >= RESTART_PCT

    async def _wait(self, wait_s: float) -> None:
        timer = asyncio.get_running_loop().call_later(wait_s, self._switched.set)
        await self._switched.wait()
        timer.cancel()
        self._switched.clear()
        self._settle()

    def _set_draw(self, draw_w: float) -> None:
        self._settle()
        self._draw_w = draw_w

    def _settle(self) -> None:
        passed_s, self._drawn_s = self._now_s() - self._drawn_s, self._now_s()
        gained_wh = (self.charging_w() - self._draw_w * (not self.on_mains)) * passed_s / 3600
        self.pct = min(max(self.pct + 100 * gained_wh / self._battery_wh, 0), 100)
