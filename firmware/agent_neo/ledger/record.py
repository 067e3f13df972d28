"""Records, the hash chain that orders them, and the batches that carry one signature each."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent_neo.identity.keys import Key, verify
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, RECORD_BYTES_MAX, RECORD_DEPENDENCIES_MAX

Stream = Literal["fleet", "journal"]
Seq = Annotated[int, Meta(ge=0, le=2**62)]


class LogId(Struct, frozen=True, array_like=True, order=True, cache_hash=True):
    author: Annotated[str, Meta(max_length=64)]
    stream: Stream
    epoch: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Ref(Struct, frozen=True, array_like=True, order=True):
    """A record's place. The first record of a log is 1."""

    log: LogId
    seq: Seq


class Head(Struct, frozen=True, array_like=True):
    log: LogId
    seq: Seq
    hash: bytes


class Record(Struct, frozen=True, array_like=True):
    kind: Annotated[str, Meta(max_length=64)]
    time_ms: int  # the author's own clock; no fold may rely on it
    after: Annotated[tuple[Ref, ...], Meta(max_length=RECORD_DEPENDENCIES_MAX)]
    body: bytes


class Batch(Struct, frozen=True, array_like=True):
    """Consecutive records of one log. It names the hash before them, so it verifies alone."""

    log: LogId
    first_seq: Annotated[int, Meta(ge=1, le=2**62)]
    previous_hash: bytes
    records: Annotated[tuple[bytes, ...], Meta(min_length=1, max_length=BATCH_RECORDS_MAX)]
    hash: bytes
    signature: bytes

    @property
    def last_seq(self) -> int:
        return self.first_seq + len(self.records) - 1

    @property
    def head(self) -> Head:
        return Head(self.log, self.last_seq, self.hash)

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.records))

    def __iter__(self) -> Iterator[tuple[Ref, Record]]:
        for seq, data in enumerate(self.records, self.first_seq):
            yield Ref(self.log, seq), decode(data, Record)


def empty_head(founder: str, log: LogId) -> Head:
    """Starting the chain from the fleet's name keeps a log from being replayed into another fleet."""
    return Head(log, 0, hashlib.sha256(encode((founder, log))).digest())


def _chain(digest: bytes, records: Sequence[bytes]) -> bytes:
    for record in records:
        digest = hashlib.sha256(digest + record).digest()
    return digest


def _check_size(batch: Batch) -> None:
    if batch.size_bytes > RECORD_BYTES_MAX or len(batch.records) > BATCH_RECORDS_MAX:
        raise Invalid(f"a batch holds at most {BATCH_RECORDS_MAX} records and {RECORD_BYTES_MAX} bytes")


def sign_batch(key: Key, head: Head, records: Sequence[Record]) -> Batch:
    encoded = tuple(map(encode, records))
    new_head = Head(head.log, head.seq + len(encoded), _chain(head.hash, encoded))
    signature = key.sign("batch", encode(new_head))
    batch = Batch(head.log, head.seq + 1, head.hash, encoded, new_head.hash, signature)
    _check_size(batch)
    return batch


def verify_batch(batch: Batch) -> None:
    _check_size(batch)
    if (
        len(batch.previous_hash) != len(batch.hash)
        or _chain(batch.previous_hash, batch.records) != batch.hash
    ):
        raise Invalid("the records do not match their hash")
    verify(batch.log.author, "batch", encode(batch.head), batch.signature)
    for data in batch.records:
        decode(data, Record)
