"""Brings records to the peers that should have them. The clock and the network are passed in.

Peers tell each other what they hold, and whoever lacks something pulls it. The same exchange spreads a
new record, heals a month apart and refills what damage took. Each log is pulled from one peer at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated

from msgspec import Meta, Struct

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId, Ref
from agent_neo.ledger.spans import NONE, Seq, Spans
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, PULL_BYTES, SPANS_TOLD_MAX

COMPARE_EVERY_S = 60.0
PULL_TIMEOUT_S = 60.0
PEER_SILENCE_S = 3 * COMPARE_EVERY_S
_BATCH_OVERHEAD_BYTES = 256


class Extent(Struct, frozen=True, array_like=True):
    """Some records of one log."""

    log: LogId
    ranges: Annotated[tuple[tuple[Seq, Seq], ...], Meta(max_length=SPANS_TOLD_MAX)]
    hash: bytes = b""  # at the last of them, if it is the head

    @classmethod
    def of(cls, log: LogId, spans: Spans, hash: bytes = b"") -> "Extent":
        return cls(log, spans.ranges[-SPANS_TOLD_MAX:], hash)

    @property
    def spans(self) -> Spans:
        return Spans.joining(self.ranges)


class Heads(Message, frozen=True):
    kind = "ledger.heads"
    from_newcomers = True

    held: list[Extent]


class Pull(Message, frozen=True):
    kind = "ledger.pull"
    from_newcomers = True

    id: int
    wanted: list[Extent]


class Batches(Message, frozen=True):
    kind = "ledger.batches"
    from_newcomers = True  # how a node enrolled out of reach brings its own enrolment

    pull: int
    batches: list[Batch]


@dataclass
class Partner:
    heard_s: float
    told_s: float
    has_answered: bool = False
    holds: dict[LogId, Spans] = field(default_factory=dict)
    head_hashes: dict[LogId, bytes] = field(default_factory=dict)
    promising: set[LogId] = field(default_factory=set)  # the logs of which it may have something for us
    in_doubt: dict[LogId, Spans] = field(default_factory=dict)  # held, but pulled again to find a fork
    pulling: dict[LogId, Spans] = field(default_factory=dict)
    pull_id: int = 0
    pulled_s: float = 0.0


class CatchUp:
    def __init__(
        self,
        ledger: Ledger,
        clock: Clock,
        send: Callable[[Peer, Message], None],
        offers: Callable[[Peer, LogId], bool],
        takes: Callable[[LogId], bool],
    ) -> None:
        self.partners: dict[Peer, Partner] = {}
        self._ledger = ledger
        self._store = ledger.store
        self._clock = clock
        self._send = send
        self._offers = offers
        self._takes = takes
        self._untold: set[LogId] = set()
        self._pull_ids = count(1)

    def meet(self, peer: Peer) -> None:
        now_s = self._clock.now_s()
        self.partners[peer] = Partner(heard_s=now_s, told_s=now_s)
        self._tell_all(peer)

    def part(self, peer: Peer) -> None:
        if self.partners.pop(peer, None):
            self._pull()

    def compare_again(self) -> None:
        for peer, partner in self.partners.items():
            partner.promising = set(partner.holds)
            self._tell_all(peer)
        self._pull()

    def compare_with(self, peer: Peer) -> None:
        if peer in self.partners:
            self._tell_all(peer)

    def grew(self, logs: set[LogId]) -> None:
        """Fleet records go out at once. Journals wait for the tick, so that a busy one is pulled in bulk."""
        self._tell_news({log for log in logs if log.stream == "fleet"})
        self._untold.update(log for log in logs if log.stream == "journal")

    def tick(self) -> bool:
        """Whether it gave up waiting for anything."""
        now_s, gave_up = self._clock.now_s(), False
        self._tell_news(self._untold)
        self._untold = set()
        for peer, partner in list(self.partners.items()):
            if now_s - partner.heard_s > PEER_SILENCE_S:
                self.part(peer)
                gave_up = True
            elif partner.pulling and now_s - partner.pulled_s > PULL_TIMEOUT_S:
                self.pull_ended(peer, Batches(partner.pull_id, []))
                gave_up = True
            elif now_s - partner.told_s > COMPARE_EVERY_S:
                self._tell_all(peer)
        return gave_up

    def on_heads(self, peer: Peer, message: Heads) -> None:
        if peer not in self.partners:
            self.meet(peer)
        partner = self.partners[peer]
        partner.heard_s, partner.has_answered = self._clock.now_s(), True
        for extent in message.held:
            log, spans, ours = extent.log, extent.spans, self._store.held(extent.log)
            partner.holds[log], partner.head_hashes[log] = spans, extent.hash
            partner.promising.add(log)
            self._ledger.note_claim(log, spans.last)
            if spans.last == ours.seq and extent.hash not in (b"", ours.hash):
                self.doubt(peer, Ref(log, ours.seq))
        self._pull()

    def doubt(self, peer: Peer, differing: Ref) -> None:
        """Looks for the place where the peer's copy parts from ours, further back each time."""
        if partner := self.partners.get(peer):
            log, seq = differing.log, differing.seq
            reach = max(BATCH_RECORDS_MAX, 2 * (self._store.held(log.trunk).seq - seq))
            partner.in_doubt[log] = Spans.of(seq - reach, seq) & partner.holds.get(log, NONE)
            partner.promising.add(log)
            self._pull()

    def on_pull(self, peer: Peer, message: Pull) -> None:
        batches, size_bytes = [], 0
        for batch in self._wanted_batches(peer, message.wanted):
            batches.append(batch)
            size_bytes += batch.size_bytes + _BATCH_OVERHEAD_BYTES
            if size_bytes >= PULL_BYTES:
                break
        self._send(peer, Batches(message.id, batches))

    def to_store(self, peer: Peer, message: Batches) -> list[tuple[Batch, bool]]:
        """What to store of a peer's answer. Call `pull_ended` once that is done."""
        holds = self.partners[peer].holds if peer in self.partners else {}
        taken = (batch for batch in message.batches if self._takes(batch.log))
        return [(batch, batch.first_seq - 1 in holds.get(batch.log, NONE)) for batch in taken]

    def pull_ended(self, peer: Peer, answer: Batches, differing: Ref | None = None) -> None:
        partner = self.partners.get(peer)
        if partner and partner.pulling and partner.pull_id == answer.pull:
            for batch in answer.batches:
                if batch.log in partner.in_doubt:
                    partner.in_doubt[batch.log] -= batch.spans
            # Answers come in the order asked. If the first log did not move, this peer cannot help with it.
            log, asked = next(iter(partner.pulling.items()))
            if not asked - self.wanted_from(partner, log):
                partner.promising.discard(log)
                partner.in_doubt.pop(log, None)
            partner.pulling = {}
            if differing:
                self.doubt(peer, differing)
        self._pull()

    def has_answered(self, peer: Peer) -> bool:
        return self.partners[peer].has_answered

    def is_behind(self, peer: Peer) -> bool:
        """Whether `peer` has records that we want and lack."""
        return bool(self._lacking(self.partners[peer]))

    def has_delivered_to(self, peer: Peer) -> bool:
        """Whether `peer` has said that it holds all our fleet records."""
        theirs = self.partners[peer].holds if peer in self.partners else {}
        ours = (log for log in self._store.logs if log.stream == "fleet")
        return all(theirs.get(log, NONE).last >= self._offered(peer, log).last for log in ours)

    def wanted_from(self, partner: Partner, log: LogId) -> Spans:
        lacking = partner.holds[log] - self._store.held(log).spans - self._store.notes.get("dropped", log)
        wanted = lacking | partner.in_doubt[log] if log in partner.in_doubt else lacking
        return self._acceptable(log, wanted) if wanted and self._takes(log) else NONE

    def _lacking(self, partner: Partner) -> dict[LogId, Spans]:
        found = {log: spans for log in partner.promising if (spans := self.wanted_from(partner, log))}
        partner.promising = set(found)
        return found

    def _pull(self) -> None:
        under_way = {log for partner in self.partners.values() for log in partner.pulling}
        for peer, partner in self.partners.items():
            if not partner.pulling:
                lacking = self._lacking(partner)
                # Fleet logs first: a revocation must not queue behind a month of readings.
                if logs := sorted(lacking.keys() - under_way, key=lambda log: (log.stream, log)):
                    under_way.update(logs)
                    partner.pulling = {log: lacking[log] for log in logs}
                    partner.pull_id, partner.pulled_s = next(self._pull_ids), self._clock.now_s()
                    self._send(peer, Pull(partner.pull_id, [Extent.of(log, lacking[log]) for log in logs]))

    def _wanted_batches(self, peer: Peer, wanted: list[Extent]) -> Iterator[Batch]:
        for extent in wanted:
            yield from self._store.batches(extent.log, extent.spans & self._offered(peer, extent.log))

    def _acceptable(self, log: LogId, spans: Spans) -> Spans:
        return spans.up_to(int(min(self._ledger.standing.acceptable(log), spans.last)))

    def _offered(self, peer: Peer, log: LogId) -> Spans:
        return self._acceptable(log, self._store.held(log).spans) if self._offers(peer, log) else NONE

    def _extents(self, peer: Peer, logs: Iterable[LogId]) -> list[Extent]:
        offered = ((log, self._offered(peer, log), self._store.held(log)) for log in logs)
        return [Extent.of(log, s, held.hash if s.last == held.seq else b"") for log, s, held in offered if s]

    def _tell_all(self, peer: Peer) -> None:
        self.partners[peer].told_s = self._clock.now_s()
        self._send(peer, Heads(self._extents(peer, self._store.logs)))

    def _tell_news(self, logs: set[LogId]) -> None:
        for peer in self.partners if logs else ():
            if extents := self._extents(peer, logs):
                self._send(peer, Heads(extents))
