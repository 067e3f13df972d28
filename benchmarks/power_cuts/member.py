"""A node's storage, driven through the real code, with an account of all that it has promised."""

import hashlib
import logging
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

from agent_neo.blobs.store import BlobStore
from agent_neo.identity import keystore
from agent_neo.identity.certificates import machine_certificate, root_certificate
from agent_neo.identity.credentials import Credentials
from agent_neo.identity.keys import Key
from agent_neo.ledger.epoch import Epoch
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Enrolled
from agent_neo.ledger.record import Batch, Head, LogId, Record, Ref, Stamp, empty_head, sign_batch
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage import archive, scribe
from agent_neo.ledger.storage.audit import is_sound_on_card
from agent_neo.runtime import limits
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.guarded import save_state


@cache
def key(name: str) -> Key:
    return Key(hashlib.sha256(name.encode()).digest())


OWNER, NODE = key("ada"), key("ridge")
PEERS = ("barn", "gate", "well")


class Reading(Body, frozen=True):
    kind = "test.reading"
    stream = "journal"
    authors = ("node",)

    value: bytes


class Tally:
    """A fold that shows a record fed twice, or never."""

    kinds = (Reading,)

    def reset(self) -> None:
        self.fed: list[Ref] = []

    def apply(self, entry: Entry[Any]) -> None:
        self.fed.append(entry.ref)


class SavedTally(Tally):
    journal_of: str | None = None

    def save(self) -> bytes:
        return encode(self.fed)

    def load(self, saved: bytes) -> None:
        self.fed = decode(saved, list[Ref])


@dataclass(frozen=True)
class Promises:
    acknowledged: Mapping[Ref, bytes] = field(default_factory=dict)
    written: frozenset[tuple[Ref, bytes]] = frozenset()  # acknowledged or not
    pruned: frozenset[Ref] = frozenset()  # from when the prune began
    destroyed: frozenset[Ref] = frozenset()  # by damage that was done on purpose
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    blob_under_way: bytes | None = None
    has_identity: bool = False
    passphrases: tuple[str | None, ...] = (None,)  # one opens the owner's key; None if there may be no key


@cache
def enrolment(peers: Sequence[str] = PEERS) -> Batch:
    bodies = [Enrolled.of(key(name), "node", name, OWNER.did) for name in ("ridge", *peers)]
    return _signed(OWNER, empty_head(OWNER.did, LogId(OWNER.did, "fleet", "0" * 16)), bodies)


@cache
def certificates() -> tuple[bytes, bytes]:
    return machine_certificate(OWNER, NODE.did), root_certificate(OWNER)


def records_in(batches: Iterable[Batch]) -> dict[Ref, bytes]:
    return {Ref(b.log, seq): data for b in batches for seq, data in enumerate(b.records, b.first_seq)}


def records_of(ledger: Ledger) -> dict[Ref, bytes]:
    return records_in(batch for log in sorted(ledger.store.logs) for batch in ledger.store.batches(log))


def refs_in(spans: Mapping[LogId, Spans]) -> frozenset[Ref]:
    ranges = ((log, first, last) for log in spans for first, last in spans[log].ranges)
    return frozenset(Ref(log, seq) for log, first, last in ranges for seq in range(first, last + 1))


class Member:
    def __init__(self, root: Path, random: Random, promises: Promises | None = None) -> None:
        self.folder = root / "node"
        self.owner_key_file = root / "owner" / "owner-key.json"
        self.random = random
        self.promises = promises or Promises()
        self.phase = "starting"
        self.signed_twice: list[Ref] = []
        self.blobs = BlobStore(self.folder)
        self._heads: dict[str, Head] = {}

    def start(self, **options: Any) -> None:
        self.ledger = Ledger(self.folder, OWNER.did, SystemClock(), **options)
        self.ledger.stamp = lambda: Stamp(0)
        self.tally, self.settings = SavedTally(), Settings()
        self.ledger.attach(self.tally, self.settings)

    def promise(self, **changes: Any) -> None:
        self.promises = replace(self.promises, **changes)

    def acknowledge(self, records: Mapping[Ref, bytes]) -> None:
        self.promise(acknowledged={**self.promises.acknowledged, **records})

    def readings(self, count: int = 1, size_bytes: int = 8) -> list[Reading]:
        return [Reading(self.random.randbytes(size_bytes)) for _ in range(count)]

    def from_peer(self, name: str, count: int = 1, size_bytes: int = 8) -> Batch:
        head = self._heads.get(name) or empty_head(OWNER.did, LogId(key(name).did, "journal", "0" * 16))
        batch = _signed(key(name), head, self.readings(count, size_bytes))
        self._heads[name] = batch.head
        return batch

    def append(self, count: int = 1, size_bytes: int = 8) -> Batch:
        return self.commit(self.readings(count, size_bytes))[0]

    def receive(self, *batches: Batch) -> None:
        self.commit((), batches)

    def commit(self, own: Sequence[Body], received: Iterable[Batch] = ()) -> list[Batch]:
        with self.ledger.transaction() as transaction:
            for batch in received:
                transaction.receive(batch)
            if own:
                transaction.append(NODE, *own)
            records, promised = records_in(transaction.batches), self.promises
            self.signed_twice += [
                r for r, data in records.items() if promised.acknowledged.get(r, data) != data
            ]
            self.promise(written=promised.written | frozenset(records.items()))
        self.acknowledge(records)
        return transaction.batches

    def seal(self) -> None:
        with self.ledger.writing() as writer:
            writer.seal()

    def audit(self) -> None:
        """As a node does in the background, after each start."""
        sealed = self.ledger.store.archive
        sealed.suspects |= {
            name for name in sealed.segments if not is_sound_on_card(sealed.folder / str(name))
        }
        self.ledger.mend()

    def checkpoint(self) -> None:
        with self.ledger.writing():
            self.ledger.checkpoints.prepare(all_folds=True)()

    def prune(self, spare: Mapping[LogId, Spans]) -> dict[LogId, Spans]:
        self.checkpoint()  # as retention does: the folds cannot be rebuilt from what goes
        self.promise(pruned=self.promises.pruned | refs_in(spare))
        with self.ledger.writing() as writer:
            return writer.drop(spare, limits.MIB)

    def save_identity(self) -> None:
        Credentials(self.folder, OWNER.did, "node", NODE).save(*certificates())
        self.promise(has_identity=True)

    def save_owner_key(self, passphrase: str) -> None:
        self.promise(passphrases=(*self.promises.passphrases, passphrase))
        keystore.save_owner_key(self.owner_key_file, OWNER, passphrase)
        self.promise(passphrases=(passphrase,))

    def put_blob(self, data: bytes) -> str:
        self.promise(blob_under_way=data)
        cid = self.blobs.put(data)
        self.promise(blobs={**self.promises.blobs, cid: data}, blob_under_way=None)
        return cid


@contextmanager
def in_miniature(seed: int = 0) -> Iterator[Path]:
    """Shrinks the store, so that a few commits do what years would. Yields a scratch folder."""
    random = Random(seed)
    patches: list[tuple[object, str, object]] = [
        (scribe, "FIRST_RING_PAGES", 4),
        (limits, "RING_PAGES_MAX", 16),
        (scribe, "MERGE_SEGMENTS", 3),
        (archive, "CATALOG_EVERY", 2),
        (keystore, "_SCRYPT_COST", 2),
        (Epoch, "_place", _same_place),
        (secrets, "token_hex", lambda size: random.randbytes(size).hex()),
        (logging.getLogger(Ledger.__module__), "disabled", True),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="neo-cuts-", dir=in_memory)))


def _same_place(epoch: Epoch) -> str:
    """Each image is a copy, which would rightly get a new epoch, and so could never sign twice."""
    if not epoch._anchor.exists():
        save_state(epoch._anchor, "")
    return "the same card"


def _signed(author: Key, head: Head, bodies: Iterable[Body]) -> Batch:
    return sign_batch(author, head, [Record(body.kind, 0, (), encode(body)) for body in bodies])
