"""Keeps a node's ledger within its quota, by dropping old journal records that are safe elsewhere."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress

from agent_neo.feature import Feature, Services
from agent_neo.housekeeping.settings import LEDGER_QUOTA_MB
from agent_neo.ledger.record import LogId, Ref
from agent_neo.ledger.spans import ALL, NONE, Spans
from agent_neo.ledger.storage.scribe import Scribe
from agent_neo.mesh.extents import Extent
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.errors import DiskTrouble
from agent_neo.runtime.guarded import PAGE_BYTES
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MIB, RING_PAGES_MAX
from agent_neo.runtime.scheduler import Chore

log = logging.getLogger(__name__)

CHECK_EVERY_S = 4.0
RING_MB = RING_PAGES_MAX * PAGE_BYTES / MIB


class Collected(Message, frozen=True):
    """A host has these records on its own disk."""

    kind = "ledger.collected"

    extents: list[Extent]


def confirm_collection(host: Services) -> None:
    """Tells each node which of its journal records the host holds, where they are the very same."""
    store, catch_up = host.ledger.store, host.mesh.catch_up
    for peer, partner in list(catch_up.partners.items()):
        extents = []
        for id, spans in partner.holds.items():
            theirs = partner.head_hashes.get(id, b"")
            ours = store.hash_at(id, spans.last) if id.stream == "journal" and theirs else None
            if ours == theirs:
                extents.append(Extent.of(id, spans & store.held(id).spans))
            elif ours:
                catch_up.doubt(peer, Ref(id, spans.last))
        if extents:
            host.mesh.send(peer, Collected(extents))


class Retention:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._store = services.ledger.store
        self._futile: dict[str, object] = {}
        self._warnings: list[str] = []

    def feature(self) -> Feature:
        return Feature(
            signals={Collected: self._on_collected},
            chores=[Chore("The ledger's quota", CHECK_EVERY_S, self._make_room)],
            faults=lambda: self._warnings,
        )

    def _on_collected(self, host: Peer, message: Collected) -> None:
        if self._services.mesh.is_host(host):
            for extent in message.extents:
                self._store.notes.add(
                    "collected", extent.log, extent.spans & self._store.held(extent.log).spans
                )

    async def _make_room(self) -> None:
        for tier in (self._collected, self._with_its_author):
            if max(self._over_quota_bytes(), self._short_bytes()) > 0:
                await self._drop(tier.__name__, dict(self._spare(tier)))
        self._warnings = list(self._explain())

    async def _drop(self, tier: str, spare: dict[LogId, Spans]) -> None:
        excess_bytes = max(self._over_quota_bytes(), self._short_bytes())

        def prepare(scribe: Scribe) -> Callable[[], dict[LogId, Spans]]:
            checkpoint = self._services.ledger.checkpoints.prepare(all_folds=True)

            def drop() -> dict[LogId, Spans]:
                checkpoint()  # the folds can no longer be rebuilt from what goes
                return scribe.drop(spare, excess_bytes)

            return drop

        if spare and self._futile.get(tier) != spare:
            with suppress(DiskTrouble):
                dropped = await self._services.writer.upkeep(prepare)
                if count := sum(spans.count for spans in dropped.values()):
                    log.info("Dropped %d old records that are held elsewhere", count)
                else:
                    self._futile[tier] = spare

    def _spare(self, safe: Callable[[LogId], Spans]) -> Iterator[tuple[LogId, Spans]]:
        """Never a fleet log, the proof of a fork, a log's head, or what a feature still needs."""
        needed, forks = self._services.needed(), self._services.ledger.standing.forks
        for id, held in self._store.archive.logs.items():
            if id.stream == "journal" and forks.family(id) == [id]:
                keep_from = min([self._store.held(id).seq, *(ref.seq for ref in needed if ref.log == id)])
                if spans := (held.spans & safe(id)).up_to(keep_from - 1):
                    yield id, spans

    def _collected(self, id: LogId) -> Spans:
        return self._store.notes.get("collected", id)

    def _with_its_author(self, id: LogId) -> Spans:
        """An author out of reach may have lost its card, and then ours is the only copy."""
        author = self._services.mesh.catch_up.partners.get(id.author)
        return author.holds.get(id, NONE) if author else NONE

    def _over_quota_bytes(self) -> int:
        return self._store.size_bytes - int(self._services.mesh.setting(LEDGER_QUOTA_MB) * MIB)

    def _short_bytes(self) -> int:
        return DISK_RESERVE_BYTES - shutil.disk_usage(self._store.folder).free

    def _explain(self) -> Iterator[str]:
        if self._over_quota_bytes() > 0:
            quota_mb = self._services.mesh.setting(LEDGER_QUOTA_MB)
            yield f"Its ledger is over its quota of {quota_mb:g} MB, {self._advice(quota_mb)}"
        if self._short_bytes() > 0:
            yield f"Its disk has under {DISK_RESERVE_BYTES // MIB} MiB free. Recording stops when it is full."

    def _advice(self, quota_mb: float) -> str:
        if quota_mb <= RING_MB:
            return f"which cannot be met: its ring alone grows to {RING_MB:g} MB. Raise ledger_quota_mb."
        if any(self._spare(lambda id: ALL - self._collected(id))):
            return (
                "and drops nothing that may be the only copy. "
                "Run `neoctl ledger collect`, or raise ledger_quota_mb."
            )
        size_mb = self._store.size_bytes / MIB
        return f"and collecting would free none of its {size_mb:.1f} MB. Raise ledger_quota_mb."
