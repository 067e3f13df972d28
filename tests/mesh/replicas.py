"""Real ledgers that catch up with each other through a queue, in place of a network."""

import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import LogId, Record, empty_head, sign_batch
from agent_neo.mesh.catchup import CatchUp
from agent_neo.mesh.extents import Runs, unpack_runs
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.offering import Offering
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from tests.ledger.history import History, deliver, did, key

JOURNAL = LogId(did("ridge"), "journal", "0" * 16)
NO_TIMERS = mock.Mock(clock=SystemClock())


class Count(Body, frozen=True):
    kind = "test.count"
    stream = "journal"
    authors = ("node",)

    number: int


class Counts:
    kinds = (Count,)

    def reset(self):
        self.numbers = []

    def apply(self, entry):
        self.numbers.append(entry.body.number)


def signed(numbers, after=(), size=1):
    """Batches that go on from `after` in ridge's journal."""
    batches, numbers = list(after), list(numbers)
    for start in range(0, len(numbers), size):
        head = batches[-1].head if batches else empty_head(did("ada"), JOURNAL)
        records = [Record(Count.kind, 0, (), encode(Count(n))) for n in numbers[start : start + size]]
        batches.append(sign_batch(key("ridge"), head, records))
    return batches


class Replica:
    def __init__(self, name, folder, network):
        self.name, self.counts = name, Counts()
        self.ledger = Ledger(folder, did("ada"), SystemClock())
        self.ledger.attach(self.counts)
        deliver(self.ledger, network.history.batches)

        self.takes_journals, self._queue = True, network.queue
        self.offering = Offering(self.ledger, lambda peer, log: True)
        self.catch_up = CatchUp(self.ledger, self.offering, NO_TIMERS, self)
        self._revision = self.ledger.revision
        self.ledger.listeners.append(self._changed)

    def take(self, batches):
        with self.ledger.transaction() as transaction:
            for batch in batches:
                transaction.receive(batch)

    def seal(self):
        with self.ledger.writing() as scribe:
            scribe.seal()

    def readable(self):
        """Every number that an export would give."""
        store, forks = self.ledger.store, self.ledger.standing.forks
        return sorted(
            decode(record.body, Count).number
            for log in store.logs
            if log.stream == "journal"
            for batch in store.batches(log)
            for ref, record in batch
            if ref.seq not in forks.moved(log)
        )

    def hear(self, sender, message):
        getattr(self.catch_up, f"on_{type(message).__name__.lower()}")(sender, message)

    def _changed(self, logs):
        self.offering.review(self.ledger.store.logs)
        if self._revision != self.ledger.revision:
            self._revision = self.ledger.revision
            self.catch_up.compare_again()
        for peer in self.catch_up.partners:
            self.catch_up.tell(peer, logs)

    # What catching up asks of the mesh.

    def send(self, to, message, lane=None):
        self._queue.append((self.name, to, decode(encode(message), type(message))))

    def store(self, peer, batches, done):
        refusal = None
        with self.ledger.transaction() as transaction:
            try:
                for batch, has_earlier in batches:
                    transaction.receive(batch, sender_has_earlier=has_earlier)
            except Invalid as error:
                refusal = error
        while any(self.ledger.standing.forks.strays()):
            with self.ledger.transaction() as transaction:
                transaction.move_strays()
        done(refusal)

    def blame(self, peer, error):
        raise AssertionError(f"{peer} is sound, but was blamed for: {error}")

    def carries(self, peer):
        return Carries.ALL

    def takes(self, log):
        return True

    def changed(self):
        pass

    compare_every_s = bulk_heard_from = staticmethod(len)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        self.history, self.queue, self.replicas, self.records_sent = History(), deque(), {}, 0
        self.enter_context(mock.patch.multiple("os", fsync=int, fdatasync=int))
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def add(self, name, batches=()):
        self.replicas[name] = Replica(name, self.folder / name, self)
        self.replicas[name].take(batches)
        return self.replicas[name]

    def link(self, one, other):
        one.catch_up.meet(other.name)
        self.settle()

    def settle(self):
        for _ in range(5000):
            if not self.queue:
                return
            sender, to, message = self.queue.popleft()
            if isinstance(message, Runs):
                self.records_sent += sum(len(batch.records) for batch in unpack_runs(message.runs))
            self.replicas[to].hear(sender, message)
        raise AssertionError("the replicas never fell quiet")
