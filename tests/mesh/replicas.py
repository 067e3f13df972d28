"""Real ledgers that catch up with each other through a queue, in place of a network."""

import tempfile
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest import mock

from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import LogId, Record, empty_head, sign_batch
from agent_neo.ledger.transaction import Diverged
from agent_neo.mesh.catchup import Batches, CatchUp, Heads, Pull
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from tests.ledger.history import History, deliver, did, key

JOURNAL = LogId(did("ridge"), "journal", "0" * 16)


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

        def send(to, message):
            network.queue.append((name, to, decode(encode(message), type(message))))

        self.catch_up = CatchUp(self.ledger, SystemClock(), send, lambda peer, log: True, lambda log: True)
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
        if isinstance(message, Heads):
            return self.catch_up.on_heads(sender, message)
        if isinstance(message, Pull):
            return self.catch_up.on_pull(sender, message)
        differing = None
        with self.ledger.transaction() as transaction, suppress(Invalid):
            try:
                for batch, has_earlier in self.catch_up.to_store(sender, message):
                    transaction.receive(batch, sender_has_earlier=has_earlier)
            except Diverged as diverged:
                differing = diverged.ref
        while any(self.ledger.standing.forks.strays()):
            with self.ledger.transaction() as transaction:
                transaction.move_strays()
        return self.catch_up.pull_ended(sender, message, differing)

    def _changed(self, logs):
        if self._revision != self.ledger.revision:
            self._revision = self.ledger.revision
            self.catch_up.compare_again()
        self.catch_up.grew(logs)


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
                for replica in self.replicas.values():
                    replica.catch_up.tick()
                if not self.queue:
                    return
            sender, to, message = self.queue.popleft()
            if isinstance(message, Batches):
                self.records_sent += sum(len(batch.records) for batch in message.batches)
            self.replicas[to].hear(sender, message)
        raise AssertionError("the replicas never fell quiet")
