"""Fetches blobs from peers, block by block. What has arrived is kept, so a broken fetch resumes."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Annotated

from msgspec import Meta

from agent_neo.blobs.cid import is_cid, is_single_block, matches
from agent_neo.blobs.store import BlobStore
from agent_neo.mesh.signal import Lane, Message, Peer
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import BLOCKS_IN_FLIGHT_MAX

BLOCK_TIMEOUT_S = 60.0


class Want(Message, frozen=True):
    kind = "blob.want"

    cid: Annotated[str, Meta(max_length=80)]


class Block(Message, frozen=True):
    kind = "blob.block"
    lane = Lane.BULK

    cid: str
    data: bytes | None  # None: not here


class Transfer:
    def __init__(
        self,
        store: BlobStore,
        send: Callable[[Peer, Message], None],
        reaches: Callable[[Peer], bool],
        progress: Callable[[Peer], int],
    ) -> None:
        self._progress = progress
        self._store = store
        self._send = send
        self._reaches = reaches
        self._asked: dict[tuple[Peer, str], asyncio.Future[bytes | None]] = {}

    async def fetch(self, cid: str, peers: Sequence[Peer]) -> None:
        """Make the blob whole in the store, asking `peers` in turn for each block that is missing."""
        peers = list(peers)
        await self._keep(cid, peers)
        if is_single_block(cid):
            return
        missing = iter(self._store.blocks_of(cid))

        async def fetch_some() -> None:
            for block in missing:
                await self._keep(block, peers)

        lanes = [asyncio.create_task(fetch_some()) for _ in range(BLOCKS_IN_FLIGHT_MAX)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                lane.cancel()

    async def read(self, cid: str, peers: Sequence[Peer]) -> bytes:
        """The blob's bytes. One of a single block is not stored, which spares the card."""
        if is_single_block(cid):
            return self._store.block(cid) or await self._ask_around(cid, list(peers))
        await self.fetch(cid, peers)
        return await asyncio.to_thread(self._store.read, cid)

    def on_want(self, peer: Peer, message: Want) -> None:
        self._send(peer, Block(message.cid, self._store.block(message.cid)))

    def on_block(self, peer: Peer, message: Block) -> None:
        if answer := self._asked.pop((peer, message.cid), None):
            answer.set_result(message.data)

    def give_up_on_unreachable(self) -> None:
        for peer, cid in [asked for asked in self._asked if not self._reaches(asked[0])]:
            self._asked.pop((peer, cid)).set_result(None)

    async def _keep(self, cid: str, peers: list[Peer]) -> None:
        await asyncio.sleep(0)  # checking a thousand blocks that are already here must not hold the loop
        if not self._store.touch(cid):
            await asyncio.to_thread(self._store.put_block, cid, await self._ask_around(cid, peers))

    async def _ask_around(self, cid: str, peers: list[Peer]) -> bytes:
        """A peer that fails goes to the back of `peers`, so a silent one does not delay every block."""
        if not is_cid(cid):
            raise Invalid(f"{cid[:80]!r} is not a CID")
        for peer in filter(self._reaches, tuple(peers)):
            data = await self._ask(peer, cid)
            if data is not None and matches(cid, data):
                return data
            peers.remove(peer)
            peers.append(peer)
        raise Unavailable(f"no peer in reach has the block {cid}")

    async def _ask(self, peer: Peer, cid: str) -> bytes | None:
        answer = self._asked.get((peer, cid))
        if answer is None:
            loop = asyncio.get_running_loop()
            answer = self._asked[peer, cid] = loop.create_future()

            def expire(progress: int) -> None:
                if self._progress(peer) == progress:
                    self.on_block(peer, Block(cid, None))
                else:  # the link is only slow
                    timeouts[0] = loop.call_later(BLOCK_TIMEOUT_S, expire, self._progress(peer))

            timeouts = [loop.call_later(BLOCK_TIMEOUT_S, expire, self._progress(peer))]
            answer.add_done_callback(lambda _: timeouts[0].cancel())
            self._send(peer, Want(cid))
        return await asyncio.shield(answer)  # others may be waiting for the same block
