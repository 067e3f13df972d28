"""Records, the hash chain that orders them, and the batches that carry one signature each."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import accumulate
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, structs

from agent_neo.identity.keys import Key, verify
from agent_neo.ledger.spans import SEQ_MAX, Seq, Spans
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, RECORD_BYTES_MAX, RECORD_DEPENDENCIES_MAX

Stream = Literal["fleet", "journal"]


class LogId(Struct, frozen=True, array_like=True, order=True, cache_hash=True, forbid_unknown_fields=True):
    author: Annotated[str, Meta(max_length=64)]
    stream: Stream
    epoch: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    #: One side of a fork: where it starts, and its hash there. Readers add this; no author signs it.
    branch: Annotated[str, Meta(pattern=r"\A([1-9][0-9]{0,17}-[0-9a-f]{32})?\Z")] = ""

    @property
    def trunk(self) -> LogId:
        return LogId(self.author, self.stream, self.epoch) if self.branch else self

    @property
    def first_seq(self) -> int:
        return int(self.branch.partition("-")[0] or 1)

    def branching(self, seq: int, hash: bytes) -> LogId:
        return structs.replace(self, branch=f"{seq}-{hash.hex()[:32]}")


class Ref(Struct, frozen=True, array_like=True, order=True, forbid_unknown_fields=True):
    """A record's place. The first record of a log is 1."""

    log: LogId
    seq: Seq


class Head(Struct, frozen=True, array_like=True):
    log: LogId
    seq: Seq
    hash: bytes


class Stamp(NamedTuple):
    time_ms: int
    unset_clock: int = 0


class Record(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    kind: Annotated[str, Meta(max_length=64)]
    time_ms: int  # the author's own clock; no fold may rely on it
    after: Annotated[tuple[Ref, ...], Meta(max_length=RECORD_DEPENDENCIES_MAX)]
    body: bytes
    unset_clock: int = 0  # names the spell in which that clock had not been set, so it can be corrected


class Batch(Struct, frozen=True, array_like=True):
    """Consecutive records of one log. It names the hash before them, so it verifies alone.

    The signature covers all earlier records too, so batches can be joined, and cut at the front.
    """

    log: LogId
    first_seq: Annotated[int, Meta(ge=1, le=SEQ_MAX - BATCH_RECORDS_MAX)]
    previous_hash: bytes
    records: Annotated[tuple[bytes, ...], Meta(min_length=1, max_length=BATCH_RECORDS_MAX)]
    hash: bytes
    signature: bytes

    @property
    def last_seq(self) -> int:
        return self.first_seq + len(self.records) - 1

    @property
    def spans(self) -> Spans:
        return Spans.of(self.first_seq, self.last_seq)

    @property
    def head(self) -> Head:
        return Head(self.log, self.last_seq, self.hash)

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.records))

    def hash_at(self, seq: int) -> bytes:
        return _chain(self.previous_hash, self.records[: seq - self.first_seq + 1])

    def hashes(self) -> Iterator[tuple[int, bytes]]:
        """The chain's hash at each position, from the one before the first record."""
        chain = accumulate(self.records, lambda hash, data: _chain(hash, [data]), initial=self.previous_hash)
        return enumerate(chain, self.first_seq - 1)

    def starting_at(self, seq: int) -> Batch:
        if seq <= self.first_seq:
            return self
        records = self.records[seq - self.first_seq :]
        return Batch(self.log, seq, self.hash_at(seq - 1), records, self.hash, self.signature)

    def filed_under(self, log: LogId) -> Batch:
        return structs.replace(self, log=log)

    def may_hold(self, kinds: Iterable[str]) -> bool:
        """A quick look for the kinds' names, which spares decoding batches of readings."""
        return any(map(b"".join(self.records).__contains__, map(str.encode, kinds)))

    def __iter__(self) -> Iterator[tuple[Ref, Record]]:
        for seq, data in enumerate(self.records, self.first_seq):
            yield Ref(self.log, seq), decode(data, Record)


def empty_head(founder: str, log: LogId) -> Head:
    """Starting the chain from the fleet's name keeps a log from being replayed into another fleet."""
    return Head(log, 0, sha256(encode((founder, log.trunk))).digest())


def _chain(digest: bytes, records: Sequence[bytes]) -> bytes:
    for record in records:
        digest = sha256(digest + record).digest()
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


def batch_after(head: Head, records: Sequence[bytes], signature: bytes) -> Batch:
    """Not yet verified."""
    return Batch(head.log, head.seq + 1, head.hash, tuple(records), _chain(head.hash, records), signature)


def verify_batch(batch: Batch) -> None:
    _check_size(batch)
    log = batch.log
    if len(batch.previous_hash) != len(batch.hash) or batch.hash_at(batch.last_seq) != batch.hash:
        raise Invalid("the records do not match their hash")
    verify(log.author, "batch", encode(Head(log.trunk, batch.last_seq, batch.hash)), batch.signature)
    starts_branch = log.branch and batch.first_seq <= log.first_seq
    if starts_branch and log != log.branching(batch.first_seq, batch.hash_at(batch.first_seq)):
        raise Invalid("the records are not those of the branch that they name")
    for data in batch.records:
        decode(data, Record)
