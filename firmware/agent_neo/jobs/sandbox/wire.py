"""How neod, the warm parent and a child talk.

A *round* is one request on the child's socket, answered by outcomes in the shared outbox and then
by the bell. Outcomes cost no system call, wake nobody, and outlive a child that crashes.
A child's first round carries its `Setup` and confines it; its second carries the labels and loads
the skill; every later one carries inputs.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, Final

from msgspec import Struct

from agent_neo.jobs.skill import Fault, Limits, Skill
from agent_neo.runtime.limits import ERROR_CHARS_MAX, KIB, OUTPUT_BYTES_MAX, RECEIPT_OUTPUT_BYTES

BELL: Final = b"\x07neo"
OUT_OF_MEMORY_STATUS: Final = 112  # an exit status, because a reply would need memory

FORKED: Final = struct.Struct("i")  # pid
REAPED: Final = struct.Struct("idq")  # exit code, CPU seconds, peak bytes

_REQUEST: Final = struct.Struct("dII")  # deadline, room for outputs, inputs; then sizes; then bytes
_WORD: Final = struct.Struct("I")

OUTCOME_BYTES_MAX: Final = OUTPUT_BYTES_MAX + 4 * KIB
OUTBOX_BYTES: Final = RECEIPT_OUTPUT_BYTES + OUTCOME_BYTES_MAX + 2 * _WORD.size


class Setup(Struct, frozen=True):
    skill: Skill
    limits: Limits


class Failure(Exception):
    """Why one input, or the loading of a skill, came to nothing."""

    def __init__(self, fault: Fault, cause: str) -> None:
        self.fault: Fault = fault
        self.cause = one_line(cause)


def one_line(text: str) -> str:
    """Short, and safe to print on a terminal."""
    line = " ".join(text[: 2 * ERROR_CHARS_MAX].split())
    if not line.isprintable():
        line = "".join(filter(str.isprintable, line))
    return line if len(line) <= ERROR_CHARS_MAX else line[: ERROR_CHARS_MAX - 3] + "..."


def request_header(inputs: Sequence[bytes], deadline: float, room_bytes: int) -> bytes:
    sizes = struct.pack(f"{len(inputs)}I", *map(len, inputs))
    return _REQUEST.pack(deadline, room_bytes, len(inputs)) + sizes


def read_request(channel: BinaryIO) -> tuple[list[bytes], float, int]:
    deadline, room_bytes, count = _REQUEST.unpack(channel.read(_REQUEST.size))
    sizes = struct.unpack(f"{count}I", channel.read(count * _WORD.size))
    return [channel.read(size) for size in sizes], deadline, room_bytes


class Outbox:
    """Shared memory: a count, then that many frames, each after its length."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, OUTBOX_BYTES)
        # One aligned store, so that a child killed at any instant leaves a true count.
        self._count = memoryview(self._memory).cast("I")
        self.used_bytes = 0

    @property
    def count(self) -> int:
        return self._count[0]

    def clear(self) -> None:
        self._count[0] = self.used_bytes = 0

    def append(self, frame: bytes) -> None:
        start = _WORD.size + self.used_bytes
        self._memory[start : start + _WORD.size + len(frame)] = _WORD.pack(len(frame)) + frame
        self.used_bytes += _WORD.size + len(frame)
        self._count[0] += 1

    def frames(self, count: int, room_bytes: int) -> Iterator[bytes]:
        """Copies of the first frames, up to the one that fills the room. The writer is not trusted."""
        self.used_bytes = 0
        for _ in range(count):
            if self.used_bytes > room_bytes:
                return
            start = 2 * _WORD.size + self.used_bytes
            size = min(_WORD.unpack_from(self._memory, start - _WORD.size)[0], OUTCOME_BYTES_MAX)
            self.used_bytes += _WORD.size + size
            yield self._memory[start : start + size]

    def close(self) -> None:
        self._count.release()
        self._memory.close()
