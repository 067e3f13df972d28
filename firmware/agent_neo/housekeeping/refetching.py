"""Sets damaged blocks aside, asks peers for good copies, and says what became of each."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_neo.feature import Services
from agent_neo.runtime.errors import NeoError

PEERS_ASKED = 8


class Refetching:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._blobs = services.blobs
        self._lost: set[str] = set()  # needed, and not to be had so far
        self._immovable: dict[str, str | None] = {}  # damaged and still in place, with the cause
        self._turn = asyncio.Lock()

    def faults(self) -> Iterator[str]:
        for cid in sorted(self._lost):
            yield f"The block {cid} was damaged. It is needed, and held by no peer in reach."
        for cid, cause in self._immovable.items():
            yield f"The block {cid} is damaged, and cannot be set aside: {cause}. Check the disk."

    async def refetch(self, *, recall_earlier: bool = False) -> None:
        """With `recall_earlier`, also the needed blocks that were lost before this process started."""
        async with self._turn:
            copies = await self._set_aside()
            if recall_earlier:
                self._lost |= self._needed(self._blobs.lost())
            wanted = self._lost | copies.keys()
            fetched = {cid for cid in wanted if await self._fetch(cid)}
            self._lost = self._needed(wanted - fetched)
            incidents = [f"The block {cid} was fetched again from a peer." for cid in fetched - copies.keys()]
            for cid, copy in copies.items():
                if cid in fetched:
                    outcome = "It was fetched again from a peer"
                elif cid in self._lost:
                    outcome = "It is needed, and no peer in reach had it"
                else:
                    outcome = "It was only a cache that nothing needs, and no peer in reach had it"
                incidents.append(f"The block {cid} was damaged. {outcome}. The old bytes are in {copy}.")
            self._services.ledger.report(incidents)

    async def accept_loss(self) -> list[str]:
        async with self._turn:
            lost, self._lost = sorted(self._lost), set()
            for cid in lost:
                with suppress(OSError):  # then the next repair reports it again
                    await asyncio.to_thread(self._blobs.give_up, cid)
        return [f"The owner accepted the loss of the block {cid}." for cid in lost]

    async def _set_aside(self) -> dict[str, Path]:
        copies, immovable = {}, {}
        for cid in list(self._blobs.damaged):
            try:
                if copy := await asyncio.to_thread(self._blobs.set_aside, cid):
                    copies[cid] = copy
            except OSError as error:
                immovable[cid] = error.strerror
        self._immovable = immovable
        return copies

    async def _fetch(self, cid: str) -> bool:
        mesh = self._services.mesh
        with suppress(NeoError):
            await mesh.transfer.fetch(cid, mesh.own_peers()[:PEERS_ASKED])
        return self._blobs.block(cid) is not None  # a list of blocks may come without all that it names

    def _needed(self, cids: set[str]) -> set[str]:
        return cids & self._blobs.needed_by(self._services.pinned()) if cids else cids
