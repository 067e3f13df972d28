"""What the brain is told about a job, and the numbers its network sees. Needs no numpy."""

import hashlib
import math
import struct
from typing import NamedTuple

from msgspec import Struct

from agent_neo.runtime.limits import KIB, MIB

FINGERPRINT_BITS = 32

#: Features share one int8 grid, so a single wild value would blur all the others.
FEATURE_MAX = 4.0


class Situation(Struct, frozen=True, array_like=True):
    """A job, and the state of the node that is about to run it."""

    skill: str  # CID
    is_model: bool
    skill_bytes: int
    input_bytes: int  # the mean over the inputs
    cpu_seconds: float
    memory_mb: int
    battery_pct: float | None
    temp_c: float | None
    cpu_busy_pct: float
    memory_free_bytes: int


class Lesson(Struct, frozen=True, array_like=True):
    """A batch that ran here. Inputs that failed through the file's own fault are in neither count."""

    job: str
    situation: Situation
    succeeded: int
    failed: int

    @property
    def outcomes(self) -> int:
        return self.succeeded + self.failed


class Work(NamedTuple):
    """What was asked for, whatever the state of the node."""

    skill: str
    size_class: int  # one more each time the inputs double
    cpu_seconds: float
    memory_mb: int


def work_of(situation: Situation) -> Work:
    size_class = size_of(situation).bit_length()
    return Work(situation.skill, size_class, situation.cpu_seconds, situation.memory_mb)


def size_of(situation: Situation) -> int:
    """The input size, padded so that files of a few bytes all count as alike."""
    return situation.input_bytes + 256


def vector(situation: Situation) -> list[float]:
    return [min(max(value, -FEATURE_MAX), FEATURE_MAX) for value, _ in _features(situation)]


def jitter(situation: Situation) -> list[float]:
    """How far each feature wanders by chance. Without it, training would blame failures on a degree."""
    return [wander for _, wander in _features(situation)]


def as_npy(situation: Situation) -> bytes:
    """The vector as a `.npy` file: float32, of shape [1, N]."""
    features = vector(situation)
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': (1, {len(features)}), }}"
    header = header.ljust(117) + "\n"  # the data starts on a multiple of 64 bytes
    return b"\x93NUMPY\x01\x00" + struct.pack(
        f"<H{len(header)}s{len(features)}f", len(header), header.encode(), *features
    )


def _features(situation: Situation) -> list[tuple[float, float]]:
    """Each feature, near zero for an ordinary job on an ordinary day, and its jitter."""
    return [
        *((bit, 0) for bit in _fingerprint(situation.skill)),
        (float(situation.is_model), 0),
        (_magnitude(situation.skill_bytes, 64 * KIB), 0),
        (_magnitude(size_of(situation), 64 * KIB), 0.05),
        (_magnitude(situation.cpu_seconds, 10), 0),
        (_magnitude(situation.memory_mb, 256), 0),
        (_magnitude(situation.memory_free_bytes, 256 * MIB), 0.15),
        *_reading(situation.battery_pct, usual=50, wander=50),
        *_reading(situation.temp_c, usual=50, wander=8),
        *_reading(situation.cpu_busy_pct, usual=0, wander=25),
    ]


def _fingerprint(skill: str) -> list[float]:
    """Spread over every bit, where hashing to one slot would soon put two skills in the same one."""
    bits = int.from_bytes(hashlib.sha256(skill.encode()).digest())
    return [(bits >> place & 1) - 0.5 for place in range(FINGERPRINT_BITS)]


def _magnitude(amount: float, usual: float) -> float:
    return math.log(amount / usual, 8) if amount / usual > 0 else -FEATURE_MAX


def _reading(value: float | None, *, usual: float, wander: float) -> list[tuple[float, float]]:
    """A percentage or temperature, and a flag for its absence."""
    if value is None or not math.isfinite(value):
        return [(0, wander / 100), (1, 0)]
    return [((value - usual) / 100, wander / 100), (0, 0)]
