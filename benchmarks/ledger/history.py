"""Builds long histories quickly, in the largest commits that there can be."""

from dataclasses import dataclass
from pathlib import Path

from agent_neo.runtime.limits import BATCH_RECORDS_MAX, RING_PAGES_MAX
from benchmarks.ledger.ours import NeoStore
from benchmarks.ledger.peers import SqliteBatches
from benchmarks.ledger.readings import DataSet, Feed

# Starting reads the whole ring, so every history ends with it equally full: half, as on average.
RING_COMMITS, RING_COMMIT_SIZE = RING_PAGES_MAX // 2, 10


@dataclass(frozen=True)
class History:
    node: Path
    records: int
    ring_bytes: int
    total_bytes: int


def build_ledger(folder: Path, data: DataSet, records: int) -> History:
    store, feed, in_ring = NeoStore.create(folder), Feed(data), RING_COMMITS * RING_COMMIT_SIZE
    for commit in feed.commits(records - in_ring, BATCH_RECORDS_MAX):
        store.append(commit)
    store.start_afresh()
    for commit in feed.commits(in_ring, RING_COMMIT_SIZE):
        store.append(commit)
    store.close()
    return History(store.node.folder, records, store.ring_bytes(), store.ring_bytes() + store.resting_bytes())


def sqlite_bytes(folder: Path, data: DataSet, records: int) -> int:
    """In the layout that is the smaller for such commits."""
    store = SqliteBatches(folder)
    for commit in Feed(data).commits(records, BATCH_RECORDS_MAX):
        store.append(commit)
    store.close()
    size_bytes = store.resting_bytes()
    store.path.unlink()
    return size_bytes
