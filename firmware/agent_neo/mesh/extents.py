"""What peers say to each other while catching up."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct

from agent_neo.ledger.record import Batch, Head, LogId, batch_after
from agent_neo.ledger.spans import SEQ_MAX, Seq, Spans
from agent_neo.ledger.storage import columns
from agent_neo.ledger.storage.segment import seal
from agent_neo.mesh.digest import Sums
from agent_neo.mesh.signal import Message
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Excessive
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, LOGS_MAX, PULL_BYTES, RECORD_BYTES_MAX, SPANS_TOLD_MAX

FirstSeq = Annotated[int, Meta(ge=1, le=SEQ_MAX - BATCH_RECORDS_MAX)]


class Extent(Struct, frozen=True, array_like=True):
    """Some records of one log."""

    log: LogId
    ranges: Annotated[tuple[tuple[Seq, Seq], ...], Meta(max_length=SPANS_TOLD_MAX)]
    hash: bytes = b""  # at the last of them, if it is the head

    @classmethod
    def of(cls, log: LogId, spans: Spans, hash: bytes = b"") -> Extent:
        return cls(log, spans.ranges[-SPANS_TOLD_MAX:], hash)

    @property
    def spans(self) -> Spans:
        return Spans.joining(self.ranges)


Extents = Annotated[list[Extent], Meta(max_length=LOGS_MAX)]


class Run(Struct, frozen=True, array_like=True):
    """Batches joined under their last signature and packed into columns, as on the card."""

    log: LogId
    first_seq: FirstSeq
    previous_hash: bytes
    signature: bytes
    packed: bytes


class _Exchange(Message, frozen=True, array_like=True):
    from_newcomers = True  # how a node enrolled out of reach brings its own enrolment


class Compare(_Exchange, frozen=True):
    """Every member holds every fleet log, so a digest stands for them. Journals are few, and listed."""

    kind = "ledger.compare"

    fleet_digest: int
    journals: Extents
    takes_journals: bool
    wants_yours: bool  # what we were told before may have been of no use to us then


class Differ(_Exchange, frozen=True):
    kind = "ledger.differ"

    id: int
    sums: Sums


class Heads(_Exchange, frozen=True):
    kind = "ledger.heads"

    held: Extents
    cannot_store: bool = False
    answers: int = 0  # a `Differ`, of which all buckets agree but these
    buckets: Sums | None = None


class Pull(_Exchange, frozen=True):
    kind = "ledger.pull"

    id: int
    wanted: Extents


class Runs(_Exchange, frozen=True):
    kind = "ledger.runs"

    pull: int
    runs: Annotated[list[Run], Meta(max_length=LOGS_MAX)]
    withheld: Extents  # too large for a metered link


def pack_runs(batches: Iterable[Batch]) -> list[Run]:
    return [
        Run(run.log, run.first_seq, *decode(data, tuple[bytes, bytes, bytes])) for run, data in seal(batches)
    ]


def unpack_runs(runs: Iterable[Run]) -> Iterator[Batch]:
    room_bytes = PULL_BYTES + RECORD_BYTES_MAX
    for run in runs:
        records = columns.unpack(run.packed)
        if (room_bytes := room_bytes - sum(map(len, records)) - len(records)) < -BATCH_RECORDS_MAX:
            raise Excessive("it sent more records than were asked for")
        yield batch_after(Head(run.log, run.first_seq - 1, run.previous_hash), records, run.signature)
