import asyncio
import random

import pytest

from agent_neo.blobs.cid import block_cid
from agent_neo.blobs.store import BlobStore
from agent_neo.mesh import transfer
from agent_neo.mesh.transfer import Block, Transfer
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import BLOCK_BYTES, BLOCKS_IN_FLIGHT_MAX

DATA = random.Random(1).randbytes(9 * BLOCK_BYTES + 1)


class Peers:
    """One store's blobs, served by peers that behave as they are named."""

    def __init__(self, folder):
        self.source, self.store = BlobStore(folder / "source"), BlobStore(folder / "store")
        self.transfer = Transfer(self.store, self._send, lambda peer: peer not in self.gone, len)
        self.asked = []
        self.gone = set()
        self.answers_left = float("inf")

    def fetch(self, cid, *peers):
        asyncio.run(asyncio.wait_for(self.transfer.fetch(cid, peers), 5))
        return self.store.read(cid)

    def _send(self, peer, want):
        self.asked.append((peer, want.cid))
        asyncio.get_running_loop().call_soon(self._answer, peer, want)

    def _answer(self, peer, want):
        self.answers_left -= 1
        if self.answers_left < 0:
            self.gone.add(peer)
            self.transfer.give_up_on_unreachable()
        elif peer == "honest":
            server = Transfer(self.source, lambda _, block: self.transfer.on_block(peer, block), bool, len)
            server.on_want("asker", want)
        elif peer != "silent":
            self.transfer.on_block(peer, Block(want.cid, {"liar": b"wrong", "empty": None}[peer]))


@pytest.fixture
def peers(tmp_path):
    return Peers(tmp_path)


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES, BLOCK_BYTES + 1, len(DATA)])
def test_blob_arrives_whole_and_no_block_is_asked_for_twice(peers, size):
    cid = peers.source.put(DATA[:size])
    assert peers.fetch(cid, "honest") == peers.fetch(cid, "honest") == DATA[:size]
    assert sorted(asked for _, asked in peers.asked) == sorted({cid, *peers.source.blocks_of(cid)})


def test_blob_of_identical_blocks_arrives_whole(peers):
    silence = bytes(9 * BLOCK_BYTES)
    assert peers.fetch(peers.source.put(silence), "honest") == silence


def test_broken_fetch_resumes_with_only_the_missing_blocks(peers):
    cid, peers.answers_left = peers.source.put(DATA), 7
    with pytest.raises(Unavailable):
        peers.fetch(cid, "honest")
    missing = [block for block in peers.source.blocks_of(cid) if peers.store.block(block) is None]
    assert 0 < len(missing) < 10
    peers.asked, peers.gone, peers.answers_left = [], set(), 100
    assert peers.fetch(cid, "honest") == DATA
    assert sorted(asked for _, asked in peers.asked) == sorted(missing)


def test_block_damaged_on_disk_is_fetched_again(peers, tmp_path):
    cid = peers.source.put(DATA)
    peers.store.put(DATA)
    damaged = peers.store.blocks_of(cid)[3]
    next((tmp_path / "store").rglob(damaged)).write_bytes(b"rot")
    assert peers.fetch(cid, "honest") == DATA
    assert peers.asked == [("honest", damaged)]


@pytest.mark.parametrize("first", ["liar", "empty", "silent"])
def test_block_that_one_peer_gets_wrong_comes_from_the_next(peers, first, monkeypatch):
    monkeypatch.setattr(transfer, "BLOCK_TIMEOUT_S", 0.1)
    assert peers.fetch(peers.source.put(DATA), first, "honest") == DATA
    assert [peer for peer, _ in peers.asked].count(first) == 1  # not a timeout for every block


def test_wrong_block_is_never_stored(peers, tmp_path):
    with pytest.raises(Unavailable, match="no peer in reach has"):
        peers.fetch(peers.source.put(b"right"), "liar")
    assert not list((tmp_path / "store").rglob("baf*"))


def test_only_a_few_blocks_are_in_flight(peers):
    cid = peers.source.put(DATA)
    peers.store.put_block(cid, peers.source.block(cid))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(peers.transfer.fetch(cid, ["silent"]), 0.1))
    assert len(peers.asked) == BLOCKS_IN_FLIGHT_MAX


def test_readers_of_one_block_share_a_request_which_outlives_one_of_them_and_writes_nothing(peers):
    async def scenario():
        first, second = (asyncio.create_task(peers.transfer.read(cid, ["silent"])) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        peers.transfer.on_block("unasked", Block(cid, None))
        peers.transfer.on_block("silent", Block(cid, b"small"))
        return await second

    cid = block_cid(b"small")
    assert asyncio.run(scenario()) == b"small"
    assert peers.asked == [("silent", cid)]
    assert peers.store.block(cid) is None


@pytest.mark.parametrize("name", ["", "../key.pem", "bafkrei"])
def test_name_that_is_no_cid_is_refused_without_asking(peers, name):
    with pytest.raises(Invalid):
        peers.fetch(name, "honest")
    assert peers.asked == []
