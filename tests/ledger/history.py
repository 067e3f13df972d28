"""Records signed as their authors would sign them, to be delivered to a ledger in any order."""

import hashlib
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Enrolled, Revoked
from agent_neo.ledger.record import LogId, Record, Ref, empty_head, sign_batch
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid


def key(name):
    return Key(hashlib.sha256(name.encode()).digest())


def did(name):
    return key(name).did


class Note(Body, frozen=True):
    kind = "test.note"
    stream = "fleet"
    authors = ("host", "node")

    text: str


class Notes:
    """A fold that remembers the order in which it was fed."""

    kinds = (Note,)

    def reset(self):
        self.texts = []

    def apply(self, entry):
        self.texts.append(entry.body.text)


class History:
    """Ada founded the fleet and enrolled Bob. Each has a host and a node."""

    def __init__(self):
        self.batches = []
        self.heads = {}
        self.enroll("ada", ada="owner", bob="owner", laptop="host", ridge="node")
        self.enroll("bob", desktop="host", barn="node")

    def write(self, author, *bodies, after=(), time_ms=0):
        records = [Record(body.kind, time_ms, tuple(after), encode(body)) for body in bodies]
        return self.write_records(author, *records, stream=bodies[0].stream)

    def write_records(self, author, *records, stream="fleet"):
        log = LogId(did(author), stream, "0" * 16)
        batch = sign_batch(key(author), self.heads.get(log) or empty_head(did("ada"), log), records)
        self.heads[log] = batch.head
        self.batches.append(batch)
        return Ref(log, batch.last_seq)

    def enroll(self, sponsor, **roles):
        self.write(sponsor, *(Enrolled.of(key(n), role, n, did(sponsor)) for n, role in roles.items()))

    def revocation(self, name, *machines):
        """Accepts what `name` and its `machines` have written so far."""
        falling = {did(member) for member in (name, *machines)}
        return Revoked(did(name), tuple(head for log, head in self.heads.items() if log.author in falling))

    def shuffled(self, random):
        return random.sample(self.batches, len(self.batches))

    @contextmanager
    def replica(self, *folds, batches=None):
        with (
            mock.patch.multiple("os", fsync=_no_sync, fdatasync=_no_sync, create=True),
            tempfile.TemporaryDirectory() as folder,
            closing(Ledger(Path(folder), did("ada"), SystemClock())) as ledger,
        ):
            ledger.attach(*folds)
            deliver(ledger, self.batches if batches is None else batches)
            yield ledger

    def fold(self, fold, batches=None):
        with self.replica(fold, batches=batches):
            return fold

    def membership(self, batches=None):
        with self.replica(batches=batches) as ledger:
            return ledger.membership


def _no_sync(descriptor):
    """Syncing would be most of the time that a property test takes."""


def deliver(ledger, batches):
    """Offers refused batches again, as peers do, until no more are taken."""
    refused = []
    for batch in batches:
        try:
            with ledger.transaction() as transaction:
                transaction.receive(batch)
        except Invalid:
            refused.append(batch)
    if 0 < len(refused) < len(batches):
        deliver(ledger, refused)
