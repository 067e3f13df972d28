"""Finds damage, sets it aside, has peers refill it, and says what is still wrong."""

import asyncio
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_neo.feature import Feature, Services
from agent_neo.housekeeping.records import Incident
from agent_neo.housekeeping.refetching import Refetching
from agent_neo.ledger.storage.audit import is_sound_on_card, state_files
from agent_neo.ledger.storage.segment import Name
from agent_neo.ledger.verify import describe_missing
from agent_neo.mesh import joining
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.errors import DiskTrouble
from agent_neo.runtime.limits import MIB
from agent_neo.runtime.scheduler import FAULT_SHOWN_S, Chore, Priority

TEND_EVERY_S = 4.0
AUDIT_STEP_BYTES = 1 * MIB
AUDIT_EVERY_S = 6 * 3600.0
CHECKPOINT_EVERY_S = 60.0


class Repair(Message, frozen=True):
    kind = "ledger.repair"

    accept_loss: bool = False


class Repaired(Message, frozen=True):
    kind = "ledger.repaired"

    incidents: list[str]
    missing: list[str]
    trouble: str | None


class Healing:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger
        self._unaudited: list[Path] = []
        self._audit_due_s = 0.0
        self._recent: list[tuple[float, str]] = []
        self._missing: list[str] = []
        self._blocks = Refetching(services)
        self._trouble: tuple[float, str] | None = None

    def feature(self) -> Feature:
        return Feature(
            signals={Repair: self._on_repair},
            chores=[
                Chore("Mending the ledger", TEND_EVERY_S, self._tend),
                Chore("Auditing the card", TEND_EVERY_S, self._audit_some, Priority.LEARNING),
                Chore("A checkpoint", CHECKPOINT_EVERY_S, self._checkpoint),
            ],
            faults=self._faults,
            stall=self._stall,
        )

    async def repair(self, accept_loss: bool) -> Repaired:
        """Audits everything now, and gives the peers in reach time to refill what was damaged."""
        ledger, store = self._ledger, self._ledger.store
        await self._audit(self._files())
        await self._blocks.refetch(recall_earlier=True)
        incidents = list(ledger.incidents)
        await self._tend()
        await joining.catch_up(self._services.mesh, None)
        if accept_loss:
            accepted = [f"The owner accepted a loss. {loss}." for loss in describe_missing(ledger)]
            for log, spans in store.missing().items():
                store.notes.add("forgiven", log, spans)
            await self._services.writer.upkeep(lambda _: store.notes.save)
            accepted += await self._blocks.accept_loss()
            ledger.report(accepted)
            incidents += accepted
        await self._tend()
        return Repaired(incidents, [*self._missing, *self._blocks.faults()], ledger.trouble)

    def _on_repair(self, host: Peer, message: Repair) -> None:
        async def answer() -> None:
            self._services.mesh.send(host, await self.repair(message.accept_loss))

        if self._services.mesh.is_host(host):
            self._services.scheduler.spawn("Repairing the ledger", answer())

    def _stall(self) -> str | None:
        """Notes it too, since an outage may be over before the next round of tending."""
        if trouble := self._ledger.trouble:
            self._trouble = self._trouble or (self._services.clock.now_s(), trouble)
        return trouble and f"it cannot record, because {trouble}"

    def _faults(self) -> Iterator[str]:
        yield from self._missing
        yield from self._blocks.faults()
        yield from (sentence for _, sentence in self._recent)

    async def _tend(self) -> None:
        ledger, now_s = self._ledger, self._services.clock.now_s()
        ledger.refresh()
        if ledger.store.needs_mending:
            await self._mend()
        await self._blocks.refetch()
        self._missing = [f"{loss}, and held by no peer in reach." for loss in describe_missing(ledger)]
        self._recent = [(when_s, text) for when_s, text in self._recent if now_s - when_s < FAULT_SHOWN_S]
        self._stall()
        with suppress(DiskTrouble):
            await self._record_incidents(now_s)

    async def _record_incidents(self, now_s: float) -> None:
        """Recording an outage is also how we find out that it is over."""
        outage, incidents = self._trouble, list(self._ledger.incidents)
        notes = [f"Nothing could be recorded for {now_s - outage[0]:.0f} s: {outage[1]}."] if outage else []
        if notes or incidents:
            await self._services.writer.append(*map(Incident, notes + incidents))
            self._ledger.incidents = [text for text in self._ledger.incidents if text not in incidents]
            self._recent += [(now_s, text) for text in notes + incidents]
            self._trouble = None

    async def _mend(self) -> None:
        async with self._services.writer.turn:
            with suppress(DiskTrouble):
                self._ledger.mend()

    async def _audit_some(self) -> None:
        now_s = self._services.clock.now_s()
        if not self._unaudited and now_s >= self._audit_due_s:
            self._unaudited, self._audit_due_s = self._files(), now_s + AUDIT_EVERY_S
            random.shuffle(self._unaudited)  # a node that is never up for long still covers them all
        step, size_bytes = [], 0
        while self._unaudited and size_bytes < AUDIT_STEP_BYTES:
            step.append(self._unaudited.pop())
            with suppress(OSError):
                size_bytes += step[-1].stat().st_size
        await self._audit(step)

    def _files(self) -> list[Path]:
        store = self._ledger.store
        segments = (store.archive.folder / str(name) for name in store.archive.segments)
        return [store.ring.path, *state_files(self._ledger.folder), *segments, *self._services.blobs.files()]

    async def _audit(self, paths: list[Path]) -> None:
        blobs, archive, is_sound = self._services.blobs, self._ledger.store.archive, True
        for path in paths:
            if path.parent == blobs.folder:
                await asyncio.to_thread(blobs.audit, path.name)
                continue
            async with self._services.writer.turn:
                name = Name.parse(path.name)
                is_current = name is None or name in archive.segments
                if is_current and not await asyncio.to_thread(is_sound_on_card, path):
                    archive.suspects.update(filter(None, [name]))
                    is_sound = False
        if not is_sound:
            await self._mend()

    async def _checkpoint(self) -> None:
        if self._ledger.checkpoints.are_due:
            with suppress(DiskTrouble):
                await self._services.writer.upkeep(lambda _: self._ledger.checkpoints.prepare())
