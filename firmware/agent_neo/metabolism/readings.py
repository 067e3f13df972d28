"""Records the board's sensors. What cannot be written for now waits in memory, with its own time."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from agent_neo.feature import Feature, Services
from agent_neo.hardware.interfaces import Sensor
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Stamp
from agent_neo.runtime.errors import DiskTrouble
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, READINGS_UNSAVED_MAX
from agent_neo.runtime.scheduler import Chore


class Reading(Body, frozen=True, gc=False):
    kind = "sensor.reading"
    stream = "journal"
    authors = ("node",)

    sensor: str
    value: float


class Readings:
    def __init__(self, services: Services, sensors: Mapping[str, Sensor[float]], every_s: float) -> None:
        self._services = services
        self._sensors = sensors
        self._every_s = every_s
        self._unsaved: deque[tuple[Reading, Stamp]] = deque(maxlen=READINGS_UNSAVED_MAX)
        self._shed = 0

    def feature(self) -> Feature:
        chores = [Chore("Reading the sensors", self._every_s, self._read)] if self._sensors else []
        return Feature(chores=chores, faults=self._faults)

    async def _read(self) -> None:
        stamp = self._services.ledger.stamp()
        # In a thread, since a 1-Wire probe takes most of a second to answer.
        values = await asyncio.to_thread(lambda: [sensor.read() for sensor in self._sensors.values()])
        for name, value in zip(self._sensors, values, strict=True):
            if value is not None:
                self._shed += len(self._unsaved) == READINGS_UNSAVED_MAX
                self._unsaved.append((Reading(name, value), stamp))
        with suppress(DiskTrouble):
            await self._save()

    async def _save(self) -> None:
        while self._unsaved and not self._services.ledger.trouble:
            readings, stamps = zip(*islice(self._unsaved, BATCH_RECORDS_MAX), strict=True)
            await self._services.writer.append(*readings, stamps=stamps)
            for _ in readings:
                self._unsaved.popleft()
        if self._shed and not self._unsaved:
            self._services.ledger.report([f"{self._shed:,} readings were lost while none could be recorded."])
            self._shed = 0

    def _faults(self) -> Iterator[str]:
        if self._shed:
            yield f"It holds {READINGS_UNSAVED_MAX:,} readings in memory, and is losing older ones."
