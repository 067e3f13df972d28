"""Durable appends a second. The stores take short turns, so that a slow spell of the disk hits them all."""

import time
from collections import deque
from collections.abc import Sequence
from statistics import median

from benchmarks.ledger.comparing import Findings, Store, compared, faults_in
from benchmarks.ledger.device import Device
from benchmarks.ledger.ours import NeoStore
from benchmarks.ledger.peers import PEERS
from benchmarks.ledger.readings import Commit, DataSet, Feed

TURN_COMMITS = 64
# Enough that SQLite's write-ahead log reaches its full 1,000 pages, in few syncs.
WARM_RECORDS, WARM_SIZE = 100_000, 1_000


def measure_speed(
    device: Device, data: DataSet, sizes: Sequence[int], laps: int, title: str, goal: float | None
) -> Findings:
    ours, feed, findings = NeoStore.create(device.folder), Feed(data), Findings()
    peers = deque[Store](kind(device.folder / kind.__name__) for kind in PEERS)
    stores = [ours, *peers]
    for commit in feed.commits(WARM_RECORDS, WARM_SIZE):
        for store in stores:
            store.append(commit)
    ours.start_afresh()
    for size in sizes:
        rounds = [_race_one_lap(ours, peers, feed, size) for _ in range(laps)]
        rates = {store.name: median(one[store.name] for one in rounds) for store in stores}
        measure = f"{title}: {data.name}, {size} a commit"
        findings.rows.append(compared(measure, "/s", rates, goal, more_is_better=True))
    for store in stores:
        store.close()
        findings.faults += faults_in(store, data, feed.dealt)
    return findings


def _race_one_lap(ours: NeoStore, peers: deque[Store], feed: Feed, size: int) -> dict[str, float]:
    """Records a second, by store. Ours includes the sealing that ends the lap."""
    lap, dealt = ours.lap, feed.dealt
    spent_s = {store.name: 0.0 for store in (ours, *peers)}

    def append(store: Store, commit: Commit) -> None:
        began_s = time.perf_counter()
        store.append(commit)
        spent_s[store.name] += time.perf_counter() - began_s

    while ours.lap == lap:
        turn: list[Commit] = []
        while ours.lap == lap and len(turn) < TURN_COMMITS:
            turn.append(feed.commit(size))
            append(ours, turn[-1])
        for peer in peers:
            for commit in turn:
                append(peer, commit)
        peers.rotate()
    return {name: (feed.dealt - dealt) / time_s for name, time_s in spent_s.items()}
