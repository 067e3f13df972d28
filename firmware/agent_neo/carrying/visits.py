"""A node's side of carrying: it tells a visiting host what it lacks, and takes the blobs that it is left."""

import asyncio
import shutil
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from agent_neo.carrying.cargo import Cid, Cids, note_needs, noted_needs, whole_size
from agent_neo.carrying.handoff import answer_if_asked
from agent_neo.feature import Feature, Services
from agent_neo.mesh.extents import Extent, Extents
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import CARGO_BLOBS_MAX, DISK_RESERVE_BYTES, MIB
from agent_neo.runtime.scheduler import Chore

LOOK_EVERY_S = 4.0
FORGET_NEEDS_AFTER_S = 600.0  # pins come and go with each job, and every note wears the card
STILL_BUSY_AFTER_S = 5.0

Sizes = Annotated[dict[Cid, Annotated[int, Meta(ge=0)]], Meta(max_length=2 * CARGO_BLOBS_MAX)]


class RecordsOffered(Message, frozen=True):
    kind = "carry.records_offered"

    extents: Extents


class RecordsLacking(Message, frozen=True):
    """Those of the offer that are not on its card, and that it has not dropped on purpose."""

    kind = "carry.records_lacking"

    extents: Extents
    trouble: str | None


class BlobsSought(Message, frozen=True):
    kind = "carry.blobs_sought"

    cids: Cids


class BlobsHeld(Message, frozen=True):
    kind = "carry.blobs_held"

    needed: Cids
    whole: Sizes  # of those, and of the ones sought


class BlobsLeft(Message, frozen=True):
    """Said again until the node is done, which shows that both ends are still there."""

    kind = "carry.blobs_left"

    sizes: Sizes


class BlobsTaken(Message, frozen=True):
    kind = "carry.blobs_taken"

    is_busy: bool
    stored: Cids
    trouble: str | None


class Visits:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._noted = set(noted_needs(services.ledger.folder))
        self._noted_s = services.clock.now_s()
        self._taking: dict[Peer, asyncio.Task[None]] = {}
        self._trouble: str | None = None

    def feature(self) -> Feature:
        return Feature(
            signals={
                RecordsOffered: self._on_records_offered,
                BlobsSought: self._on_blobs_sought,
                BlobsLeft: self._on_blobs_left,
            },
            chores=[
                Chore("Noting the blobs needed", LOOK_EVERY_S, self._note_needs),
                Chore("Importing a carried file", LOOK_EVERY_S, lambda: answer_if_asked(self._services)),
            ],
            close=self._note_needs,
        )

    def _on_records_offered(self, host: Peer, offer: RecordsOffered) -> None:
        ledger, mesh = self._services.ledger, self._services.mesh
        store, lacking = ledger.store, []
        for extent in offer.extents:
            if spans := extent.spans - store.held(extent.log).spans - store.notes.get("dropped", extent.log):
                lacking.append(Extent.of(extent.log, spans))
        mesh.catch_up.compare_with(host)  # it passed over the logs of authors that it had yet to hear of
        mesh.send(host, RecordsLacking(lacking, ledger.trouble))

    def _on_blobs_sought(self, host: Peer, sought: BlobsSought) -> None:
        async def answer() -> None:
            needed = self._needs()
            self._services.mesh.send(host, BlobsHeld(needed, await self._sizes([*needed, *sought.cids])))

        self._services.scheduler.spawn("Listing blobs for a visit", answer())

    def _on_blobs_left(self, host: Peer, left: BlobsLeft) -> None:
        services = self._services

        async def answer(taking: asyncio.Task[None]) -> None:
            await asyncio.wait([taking], timeout=STILL_BUSY_AFTER_S)
            is_busy = not taking.done()
            stored = [] if is_busy else list(await self._sizes(list(left.sizes)))
            services.mesh.send(host, BlobsTaken(is_busy, stored, self._trouble))

        if services.mesh.is_host(host):
            if host not in self._taking:
                self._taking[host] = services.scheduler.spawn("Taking blobs", self._take(host, left.sizes))
            services.scheduler.spawn("Taking blobs", answer(self._taking[host]))

    async def _take(self, host: Peer, sizes: dict[str, int]) -> None:
        services, self._trouble = self._services, None
        try:
            for cid, size_bytes in sizes.items():
                if await self._sizes([cid]):
                    continue
                if shutil.disk_usage(services.ledger.folder).free - size_bytes < DISK_RESERVE_BYTES:
                    self._trouble = f"its disk must keep {DISK_RESERVE_BYTES // MIB} MiB free"
                    continue
                try:
                    await services.mesh.transfer.fetch(cid, [host])
                except NeoError as error:
                    self._trouble = str(error).rstrip(".")
        finally:
            del self._taking[host]

    async def _sizes(self, cids: list[str]) -> dict[str, int]:
        sizes = await asyncio.to_thread(lambda: {cid: whole_size(self._services.blobs, cid) for cid in cids})
        return {cid: size_bytes for cid, size_bytes in sizes.items() if size_bytes is not None}

    def _needs(self) -> list[str]:
        return list(dict.fromkeys(self._services.pinned()))[:CARGO_BLOBS_MAX]

    async def _note_needs(self) -> None:
        needs, now_s = self._needs(), self._services.clock.now_s()
        is_stale = self._noted != set(needs) and now_s - self._noted_s > FORGET_NEEDS_AFTER_S
        if is_stale or not self._noted.issuperset(needs):
            with suppress(OSError):  # a full card is reported elsewhere
                await asyncio.to_thread(note_needs, self._services.ledger.folder, needs)
                self._noted, self._noted_s = set(needs), now_s
