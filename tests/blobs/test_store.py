import math
import os
from random import Random
from unittest.mock import Mock

import pytest

from agent_neo.blobs.store import BlobStore
from agent_neo.runtime.errors import BadInput, NeoError, Unavailable
from agent_neo.runtime.limits import BLOCK_BYTES

LARGE = Random(1).randbytes(2 * BLOCK_BYTES + 1)


@pytest.fixture
def store(tmp_path):
    return BlobStore(tmp_path)


@pytest.fixture
def put_at(store, tmp_path):
    def put(data, used_s):
        cid = store.put(data)
        os.utime(next(tmp_path.rglob(cid)), (used_s, used_s))
        return cid

    return put


@pytest.mark.parametrize(
    ("size", "blocks"), [(0, 0), (1, 1), (BLOCK_BYTES, 1), (BLOCK_BYTES + 1, 2), (len(LARGE), 3)]
)
def test_blob_comes_back_whole_after_a_restart(store, tmp_path, size, blocks):
    cid = store.put(LARGE[:size])
    assert len(store.blocks_of(cid)) == blocks
    assert BlobStore(tmp_path).read(cid) == LARGE[:size]


@pytest.mark.parametrize("which", range(4))
def test_damaged_block_is_never_returned_and_a_fresh_copy_mends_it(store, tmp_path, which):
    cid = store.put(LARGE)
    damaged = [cid, *store.blocks_of(cid)][which]
    path = next(tmp_path.rglob(damaged))
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert store.block(damaged) is None
    with pytest.raises(Unavailable, match=damaged):
        store.read(cid)
    assert store.read(store.put(LARGE)) == LARGE


def test_blob_over_the_limit_is_refused(store, monkeypatch):
    monkeypatch.setattr("agent_neo.blobs.store.BLOB_BYTES_MAX", 2 * BLOCK_BYTES)
    store.put(LARGE[:-1])
    with pytest.raises(BadInput, match="at most"):
        store.put(LARGE)


def test_eviction_spares_every_block_of_a_pinned_blob(store):
    pinned, overlapping = store.put(LARGE), store.put(LARGE[:BLOCK_BYTES] + b"tail")
    tail = store.blocks_of(overlapping)[1]
    store.evict([pinned, "baguqeera" + "a" * 52], 0, math.inf)  # the second has not arrived yet
    assert store.read(pinned) == LARGE
    assert [store.block(overlapping), store.block(tail)] == [None, None]


def test_eviction_takes_the_least_recently_used_down_to_the_quota(store, put_at):
    reused, old, new = put_at(b"1111", 1), put_at(b"2222", 2), put_at(b"3333", 3)
    store.touch(reused)
    store.evict([], 8, math.inf)
    assert [store.block(cid) for cid in (reused, old, new)] == [b"1111", None, b"3333"]


def test_eviction_spares_what_was_used_lately(store, put_at):
    old, new = put_at(b"old", 1), put_at(b"new", 3)
    store.evict([], 0, unused_since_ms=2000)
    assert [store.block(old), store.block(new)] == [None, b"new"]


def test_block_whose_name_could_not_be_synced_is_written_again(store, monkeypatch):
    store.put(b"first")
    with monkeypatch.context() as patch:
        patch.setattr("agent_neo.runtime.durable.sync_folder", Mock(side_effect=OSError(5, "I/O error")))
        with pytest.raises(NeoError, match="I/O error"):
            store.put(b"second")
    assert len(store.files()) == 1
