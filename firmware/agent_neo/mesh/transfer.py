"""Fetches blobs from peers, block by block. What has arrived is kept, so a broken fetch resumes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from agent_neo.blobs.cid import is_cid, is_single_block, matches
from agent_neo.blobs.store import BlobStore
from agent_neo.mesh.signal import Lane, Message, Peer
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import BLOCK_BYTES, BLOCKS_IN_FLIGHT_MAX

BLOCK_TIMEOUT_S = 60.0


class Want(Message, frozen=True):
    kind = "blob.want"

    cid: Annotated[str, Meta(max_length=80)]
    metered_bytes: Annotated[int, Meta(ge=0)] = 0  # if it may spend the allowance: all that is yet to come
    of_release: bool = False


class Block(Message, frozen=True):
    kind = "blob.block"
    lane = Lane.BULK

    cid: str
    data: bytes | None  # None: not here


class MeteredBlock(Block, frozen=True):
    lane = Lane.PROMPT  # a metered link carries no bulk


@dataclass
class _Errand:
    peers: list[Peer]
    metered_bytes: int = 0
    of_release: bool = False


class Transfer:
    def __init__(
        self,
        store: BlobStore,
        send: Callable[[Peer, Message], None],
        reaches: Callable[[Peer], bool],
        progress: Callable[[Peer], int],
    ) -> None:
        #: Whether the allowance of a metered link to this neighbour has room for so many bytes.
        self.affords: Callable[[Peer, int], bool] = lambda peer, size_bytes: False
        #: Gives the blocks of releases, which any member may have.
        self.release_block: Callable[[str], bytes | None] = lambda cid: None
        self._progress = progress
        self._store = store
        self._send = send
        self._reaches = reaches
        self._asked: dict[tuple[Peer, str], tuple[asyncio.Future[bytes | None], int]] = {}

    async def fetch(
        self, cid: str, peers: Sequence[Peer], *, metered_bytes: int = 0, of_release: bool = False
    ) -> None:
        """Make the blob whole in the store, asking `peers` in turn for each block that is missing.

        Given its size as `metered_bytes`, it may cross a metered link, if both ends' allowances have room.
        """
        errand = _Errand(list(peers), metered_bytes, of_release)
        await self._keep(cid, errand)
        if is_single_block(cid):
            return
        blocks = self._store.blocks_of(cid)
        missing = iter(enumerate(blocks))

        async def fetch_some() -> None:
            for place, block in missing:
                errand.metered_bytes = min(metered_bytes, (len(blocks) - place) * BLOCK_BYTES)
                await self._keep(block, errand)

        lanes = [
            asyncio.create_task(fetch_some()) for _ in range(1 if metered_bytes else BLOCKS_IN_FLIGHT_MAX)
        ]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                lane.cancel()

    async def read(self, cid: str, peers: Sequence[Peer]) -> bytes:
        """The blob's bytes. One of a single block is not stored, which spares the card."""
        if is_single_block(cid):
            return self._store.block(cid) or await self._ask_around(cid, _Errand(list(peers)))
        await self.fetch(cid, peers)
        return await asyncio.to_thread(self._store.read, cid)

    def on_want(self, peer: Peer, message: Want, *, is_ours: bool = True) -> None:
        is_metered, data = message.metered_bytes and not self._reaches(peer), None
        if not is_metered or self.affords(peer, message.metered_bytes):
            data = self._store.block(message.cid) if is_ours else None
            data = self.release_block(message.cid) if data is None and message.of_release else data
        self._send(peer, (MeteredBlock if is_metered else Block)(message.cid, data))

    def on_block(self, peer: Peer, message: Block) -> None:
        if asked := self._asked.pop((peer, message.cid), None):
            asked[0].set_result(message.data)

    def give_up_on_unreachable(self) -> None:
        for (peer, cid), (_, metered_bytes) in list(self._asked.items()):
            if not self._can_ask(peer, min(metered_bytes, 1)):
                self.on_block(peer, Block(cid, None))

    def _can_ask(self, peer: Peer, metered_bytes: int) -> bool:
        return self._reaches(peer) or (metered_bytes > 0 and self.affords(peer, metered_bytes))

    async def _keep(self, cid: str, errand: _Errand) -> None:
        await asyncio.sleep(0)  # checking a thousand blocks that are already here must not hold the loop
        if not self._store.touch(cid):
            await asyncio.to_thread(self._store.put_block, cid, await self._ask_around(cid, errand))

    async def _ask_around(self, cid: str, errand: _Errand) -> bytes:
        """A peer that fails goes to the back of the list, so a silent one does not delay every block."""
        if not is_cid(cid):
            raise Invalid(f"{cid[:80]!r} is not a CID")
        for peer in tuple(errand.peers):
            if self._can_ask(peer, errand.metered_bytes):
                data = await self._ask(peer, Want(cid, errand.metered_bytes, errand.of_release))
                if data is not None and matches(cid, data):
                    return data
                errand.peers.remove(peer)
                errand.peers.append(peer)
        raise Unavailable(f"no peer in reach has the block {cid}")

    async def _ask(self, peer: Peer, want: Want) -> bytes | None:
        cid = want.cid
        answer, _ = self._asked.get((peer, cid), (None, 0))
        if answer is None:
            loop = asyncio.get_running_loop()
            answer = loop.create_future()
            self._asked[peer, cid] = answer, want.metered_bytes

            def expire(progress: int) -> None:
                if self._progress(peer) == progress:
                    self.on_block(peer, Block(cid, None))
                else:  # the link is only slow
                    timeouts[0] = loop.call_later(BLOCK_TIMEOUT_S, expire, self._progress(peer))

            timeouts = [loop.call_later(BLOCK_TIMEOUT_S, expire, self._progress(peer))]
            answer.add_done_callback(lambda _: timeouts[0].cancel())
            self._send(peer, want)
        return await asyncio.shield(answer)  # others may be waiting for the same block
