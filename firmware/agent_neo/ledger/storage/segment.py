"""A segment: the records of some laps of the ring, joined into long runs and packed into columns.

A run keeps only its last signature, which covers the rest through the chain.
"""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

from msgspec import Struct

from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage import columns
from agent_neo.ledger.storage.index import NOTHING, Held
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.guarded import GuardedFile, guard
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, RUN_BYTES

_LENGTHS = struct.Struct("<II")  # of the summary and the directory

Summary = dict[LogId, Held]


class Name(NamedTuple):
    first_lap: int
    last_lap: int
    generation: int  # a rewrite supersedes each segment of a lower generation within its laps

    @classmethod
    def parse(cls, text: str) -> Name | None:
        found = re.fullmatch(r"([0-9]{8})-([0-9]{8})-([0-9]+)\.seg", text)
        return cls(*map(int, found.groups())) if found else None

    def __str__(self) -> str:
        return f"{self.first_lap:08}-{self.last_lap:08}-{self.generation}.seg"


class Run(Struct, frozen=True, array_like=True):
    log: LogId
    first_seq: int
    last_seq: int
    hash: bytes
    kinds: tuple[str, ...]
    earliest_ms: int
    latest_ms: int
    has_unset_clock: bool
    is_short: bool  # and so worth joining to its neighbours
    length: int

    @property
    def spans(self) -> Spans:
        return Spans.of(self.first_seq, self.last_seq)


class Sealed(NamedTuple):
    run: Run
    data: bytes

    def opened(self) -> Batch:
        run = self.run
        try:
            previous_hash, signature, packed = decode(self.data, tuple[bytes, bytes, bytes])
            return Batch(
                run.log, run.first_seq, previous_hash, tuple(columns.unpack(packed)), run.hash, signature
            )
        except Invalid as error:
            raise Damaged(str(error)) from None


@dataclass
class _Joining:
    batches: list[Batch]
    count: int
    size_bytes: int

    def takes(self, batch: Batch, size_bytes: int) -> bool:
        return (
            batch.previous_hash == self.batches[-1].hash
            and self.count + len(batch.records) <= BATCH_RECORDS_MAX
            and self.size_bytes + size_bytes <= RUN_BYTES
        )

    def sealed(self) -> Sealed:
        first, last = self.batches[0], self.batches[-1]
        packed = columns.pack(list(chain.from_iterable(batch.records for batch in self.batches)))
        data = encode((first.previous_hash, last.signature, packed.data))
        is_short = 2 * self.count < BATCH_RECORDS_MAX and 2 * self.size_bytes < RUN_BYTES
        facts = (packed.kinds, packed.earliest_ms, packed.latest_ms, packed.has_unset_clock, is_short)
        return Sealed(Run(last.log, first.first_seq, last.last_seq, last.hash, *facts, len(data)), data)


def seal(batches: Iterable[Batch]) -> Iterator[Sealed]:
    joining: dict[LogId, _Joining] = {}
    for batch in batches:
        run, size_bytes = joining.get(batch.log), batch.size_bytes
        if run and run.takes(batch, size_bytes):
            run.batches.append(batch)
            run.count += len(batch.records)
            run.size_bytes += size_bytes
        else:
            if run:
                yield run.sealed()
            joining[batch.log] = _Joining([batch], len(batch.records), size_bytes)
    yield from (run.sealed() for run in joining.values())


def segment_bytes(sealed: Iterable[Sealed]) -> bytes:
    ordered = sorted(sealed, key=lambda one: (one.run.log, one.run.first_seq))
    runs = [one.run for one in ordered]
    summary, directory = encode(list(summarise(runs).items())), zlib.compress(encode(runs))
    lengths = _LENGTHS.pack(len(summary), len(directory))
    return guard(b"".join([lengths, summary, directory, *(one.data for one in ordered)]))


def summarise(runs: Sequence[Run]) -> Summary:
    summary: Summary = {}
    for run in runs:
        summary[run.log] = summary.get(run.log, NOTHING) | Held(run.spans, run.last_seq, run.hash)
    return summary


def read_summary(file: GuardedFile) -> Summary:
    length, _ = _LENGTHS.unpack(file.read(0, _LENGTHS.size))
    return dict(decode(file.read(_LENGTHS.size, length), list[tuple[LogId, Held]]))


def read_directory(file: GuardedFile) -> list[tuple[Run, int]]:
    """Each run, and the offset of its data."""
    summary_length, length = _LENGTHS.unpack(file.read(0, _LENGTHS.size))
    start = _LENGTHS.size + summary_length
    runs = decode(zlib.decompress(file.read(start, length)), list[Run])
    return list(zip(runs, accumulate((run.length for run in runs), initial=start + length), strict=False))
