"""Records the board's sensors. What cannot be written for now waits in memory, with its own time."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from agent_neo.feature import Feature, Services
from agent_neo.hardware.sensors.screened import Screened
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Ref, Stamp
from agent_neo.runtime.errors import DiskTrouble, NeoError
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, READINGS_UNSAVED_MAX
from agent_neo.runtime.scheduler import Chore

log = logging.getLogger(__name__)


class Reading(Body, frozen=True, gc=False):
    kind = "sensor.reading"
    stream = "journal"
    authors = ("node",)

    sensor: str
    value: float
    suspect: str | None = None  # why it is not to be trusted: "range" or "stuck"


class Readings:
    def __init__(self, services: Services, sensors: Mapping[str, Screened], every_s: float) -> None:
        self._services = services
        self._sensors = sensors
        self._every_s = every_s
        self._unsaved: deque[tuple[Reading, Stamp]] = deque(maxlen=READINGS_UNSAVED_MAX)
        self._shed = 0
        self._saving: asyncio.Future[Ref] | None = None
        self._logged_faults: dict[str, str] = {}

    def feature(self) -> Feature:
        chores = [Chore("Reading the sensors", self._every_s, self._read)] if self._sensors else []
        return Feature(chores=chores, faults=self._faults, close=self._close)

    async def _read(self) -> None:
        stamp = self._services.ledger.stamp()
        patience_s = self._every_s / 2  # a slow sensor must not cost the others their next turn
        # In a thread, since a 1-Wire probe takes most of a second to answer.
        values = await asyncio.to_thread(lambda: [one.take(patience_s) for one in self._sensors.values()])
        self._log_new_faults()
        for (name, sensor), value in zip(self._sensors.items(), values, strict=True):
            if value is not None:
                self._shed += len(self._unsaved) == READINGS_UNSAVED_MAX
                self._unsaved.append((Reading(name, value, sensor.suspect), stamp))
        with suppress(DiskTrouble):
            await self._save()

    async def _save(self) -> None:
        while self._unsaved and not self._services.ledger.trouble:
            await self._save_batch()
        if self._shed and not self._unsaved:
            self._services.ledger.report([f"{self._shed:,} readings were lost while none could be recorded."])
            self._shed = 0

    async def _save_batch(self) -> None:
        readings, stamps = zip(*islice(self._unsaved, BATCH_RECORDS_MAX), strict=True)

        def forget(saving: asyncio.Future[Ref]) -> None:
            self._saving = None
            if not saving.exception():
                for _ in readings:
                    self._unsaved.popleft()

        self._saving = self._services.writer.append(*readings, stamps=stamps)
        self._saving.add_done_callback(forget)
        await asyncio.shield(self._saving)  # the commit goes ahead even if the node is stopping

    async def _close(self) -> None:
        if self._saving:
            await asyncio.wait([self._saving])
        try:
            while self._unsaved:  # the disk may have recovered since it was last tried
                await self._save_batch()
        except NeoError as error:
            lost = len(self._unsaved) + self._shed
            log.error("Stopping with %d unrecorded readings, which are lost. %s", lost, error)

    def _log_new_faults(self) -> None:
        for name, sensor in self._sensors.items():
            if (fault := sensor.fault or sensor.doubt) and fault != self._logged_faults.get(name):
                self._logged_faults[name] = fault
                log.warning("%s", fault)

    def _faults(self) -> Iterator[str]:
        if self._shed:
            yield f"It holds {READINGS_UNSAVED_MAX:,} readings in memory, and is losing older ones."
