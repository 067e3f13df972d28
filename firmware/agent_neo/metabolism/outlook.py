"""How long the disk will last. No I/O and no clock."""

from itertools import pairwise

from agent_neo.metabolism.schedule import DAY_S
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MIB

SAMPLE_EVERY_S = 3 * 3600
SAMPLES_KEPT = 56
_CLEARED_BYTES = 256 * MIB  # more than the node's own tidying frees: a person has made room


def note_disk(samples: list[tuple[float, int]], time_s: float, free_bytes: int) -> None:
    if samples and not 0 <= time_s - samples[-1][0] < 30 * DAY_S:  # the clock has jumped
        samples.clear()
    if not samples or time_s - samples[-1][0] >= SAMPLE_EVERY_S:
        samples[:] = [*samples, (time_s, free_bytes)][-SAMPLES_KEPT:]


def disk_days(samples: list[tuple[float, int]], free_bytes: int) -> float | None:
    """None until it has been watched for a day, since duties come in bursts, or if it is not filling."""
    if not samples or (span_s := samples[-1][0] - samples[0][0]) < DAY_S:
        return None
    drops = (before - after for (_, before), (_, after) in pairwise(samples))
    taken_bytes = sum(drop for drop in drops if drop > -_CLEARED_BYTES)
    if taken_bytes <= 0:
        return None
    return max(free_bytes - DISK_RESERVE_BYTES, 0) / taken_bytes * span_s / DAY_S
