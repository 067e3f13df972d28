"""A Zenoh router with sample recovery, in the application's own process."""

import sys
from pathlib import Path

import zenoh
from zenoh import ext

from benchmarks.mesh.grid import Grid
from benchmarks.mesh.mailbox import NodeEnd

CACHED_SAMPLES = 20_000
HEARTBEAT_S = 30.0  # only after news; it reveals the loss of a last sample


def _configuration(folder: Path, grid: Grid, me: int) -> zenoh.Config:
    """A short id, as every sample carries it. A new one each boot, or new samples would pass for copies."""
    with (folder / "boots").open("ab") as boots:
        number = boots.tell() * len(grid.nodes) + me + 1
        boots.write(b".")
    configuration = zenoh.Config.from_file(folder / "zenoh.json")
    configuration.insert_json5("id", f'"{number:x}"')
    return configuration


def main(folder: Path, grid: Grid, me: int) -> None:
    mailbox, block = NodeEnd(folder), zenoh.CongestionControl.BLOCK
    with zenoh.open(_configuration(folder, grid, me)) as session:
        subscriber = ext.declare_advanced_subscriber(
            session,
            "m/*",
            lambda sample: mailbox.received(sample.payload.to_bytes()),
            allowed_origin=zenoh.Locality.REMOTE,
            history=ext.HistoryConfig(detect_late_publishers=True),
            recovery=ext.RecoveryConfig(periodic_queries=None, heartbeat=True),
        )
        publisher = ext.declare_advanced_publisher(
            session,
            f"m/{me}",
            congestion_control=block,
            cache=ext.CacheConfig(CACHED_SAMPLES, replies_config=ext.RepliesConfig(congestion_control=block)),
            sample_miss_detection=ext.MissDetectionConfig(heartbeat=None, sporadic_heartbeat=HEARTBEAT_S),
            publisher_detection=True,
        )
        with subscriber, publisher:
            mailbox.obey(lambda payloads: list(map(publisher.put, payloads)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Grid.parse(sys.argv[2]), int(sys.argv[3]))
