"""The time on a node's records. A Pi boots late by however long it was off, and may never be told.

Until it is told, the time runs on steadily from boot, whatever the system's clock does. So one offset,
recorded afterwards, corrects every record of that spell.
"""

import asyncio
import secrets
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

from agent_neo.feature import Feature, Services
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.records import ClockSet, TimeSource
from agent_neo.ledger.record import Stamp
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.scheduler import Chore

STEP_MS = 2000


class TimeIs(Message, frozen=True):
    kind = "clock.time_is"

    wall_ms: Annotated[int, Meta(ge=0, le=2**48)]


class Timekeeper:
    def __init__(self, services: Services, read_clock: Callable[[], ClockReading]) -> None:
        self._services = services
        self._read_clock = read_clock
        self._origin_ms = self._system_origin_ms = read_clock().wall_ms - self._elapsed_ms()
        self._spell = 1 + secrets.randbits(31)
        self._is_spell_used = False
        self._unsaved: ClockSet | None = None
        self._saving = asyncio.Lock()
        self._look()
        services.ledger.stamp = self.stamp

    @property
    def is_set(self) -> bool:
        """And the correction, if one is needed, is there to be collected."""
        return not self._spell and not self._unsaved

    def feature(self) -> Feature:
        return Feature(signals={TimeIs: self._on_time}, chores=[Chore("The clock", 2.0, self._tick)])

    def stamp(self) -> Stamp:
        self._look()
        self._is_spell_used = True
        return Stamp(self._origin_ms + self._elapsed_ms(), self._spell)

    def _elapsed_ms(self) -> int:
        return round(self._services.clock.now_s() * 1000)

    def _look(self) -> None:
        reading = self._read_clock()
        origin_ms = reading.wall_ms - self._elapsed_ms()
        if reading.is_set:
            self._learn(origin_ms, "network")
        elif abs(origin_ms - self._system_origin_ms) > STEP_MS and self._spell:
            self._learn(origin_ms, "step")
        self._system_origin_ms = origin_ms

    def _learn(self, origin_ms: int, source: TimeSource) -> None:
        if self._spell and (self._is_spell_used or source == "step"):
            self._unsaved = ClockSet(self._spell, origin_ms - self._origin_ms, source)
        if source != "step":
            self._origin_ms, self._spell = origin_ms, 0

    def _on_time(self, host: Peer, message: TimeIs) -> None:
        mesh = self._services.mesh
        if mesh.is_host(host) and not self._read_clock().is_set:
            self._learn(message.wall_ms - self._elapsed_ms(), "host")
            self._services.scheduler.spawn("The clock", self._answer(host))

    async def _answer(self, host: Peer) -> None:
        if self._unsaved:
            await self._tick()
            self._services.mesh.catch_up.compare_with(host)
        self._services.mesh.changed()

    async def _tick(self) -> None:
        self._look()
        async with self._saving:
            if (correction := self._unsaved) and not self._services.ledger.trouble:
                await self._services.writer.append(correction)
                self._unsaved = None if self._unsaved is correction else self._unsaved
