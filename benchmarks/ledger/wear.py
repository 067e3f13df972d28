"""Bytes written to the device for each record, and bytes kept, over whole laps of the ring."""

from dataclasses import dataclass, field

from agent_neo.runtime.limits import RING_PAGES_MAX
from benchmarks.ledger.comparing import Store, compared, faults_in
from benchmarks.ledger.device import Device, Devices
from benchmarks.ledger.ours import NeoStore
from benchmarks.ledger.peers import PEERS
from benchmarks.ledger.readings import DataSet, Feed
from benchmarks.report import Row

WRITTEN_GOALS = {1: 2.0, 10: 2.0, 100: 4.0}
RESTING_GOAL = 10.0
WARM_COMMITS = RING_PAGES_MAX  # SQLite's write-ahead log stops growing at 1,000 pages


@dataclass
class Wear:
    case: str
    size: int
    records: int = 0
    written: dict[str, float] = field(default_factory=dict)  # bytes a record, by store
    resting: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def written_row(self) -> Row:
        return compared(f"Written a record: {self.case}", "B", self.written, WRITTEN_GOALS[self.size])

    def resting_row(self) -> Row:
        return compared(f"At rest a record: {self.case}", "B", self.resting, RESTING_GOAL)


def measure_wear(devices: Devices, data: DataSet, size: int, laps: int) -> Wear:
    """Ours goes first, and sets how many commits each peer makes."""
    wear = Wear(f"{data.name}, {size} a commit", size)

    def finish(store: Store, device: Device, before: int | None) -> None:
        if (written := device.written_since(before)) is not None:
            wear.written[store.name] = written / (measured * size)
        store.close()
        wear.resting[store.name] = store.resting_bytes() / wear.records
        wear.faults += faults_in(store, data, wear.records)

    with devices.fresh() as device:
        ours, feed, warm, measured = NeoStore.create(device.folder), Feed(data), 0, 0
        while warm < WARM_COMMITS or not ours.is_ring_grown:
            warm += _run_lap(ours, feed, size)
        before = device.written_bytes()
        for _ in range(laps):
            measured += _run_lap(ours, feed, size)
        wear.records = (warm + measured) * size
        finish(ours, device, before)
    for kind in PEERS:
        with devices.fresh() as device:
            peer, feed = kind(device.folder / "peer"), Feed(data)
            for _ in range(warm):
                peer.append(feed.commit(size))
            before = device.written_bytes()
            for _ in range(measured):
                peer.append(feed.commit(size))
            finish(peer, device, before)
    return wear


def _run_lap(ours: NeoStore, feed: Feed, size: int) -> int:
    """Up to and including the commit that seals it. Returns how many commits that took."""
    lap, commits = ours.lap, 0
    while ours.lap == lap:
        ours.append(feed.commit(size))
        commits += 1
    return commits
