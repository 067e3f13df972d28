"""Repairs whatever gossip has missed. The clock and the network are passed in.

Peers compare what they hold, and whoever lacks something pulls it. The same exchange heals a month apart,
refills what damage took and finds forks. Each log is pulled from one peer at a time.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId, Ref
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.transaction import Diverged
from agent_neo.mesh.digest import bucket_of
from agent_neo.mesh.extents import Compare, Differ, Extent, Heads, Pull, Runs, unpack_runs
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.offering import Offering
from agent_neo.mesh.signal import Lane, Message, Peer, did_of_peer, tag_of
from agent_neo.runtime.errors import DiskTrouble, Excessive, Invalid, Malformed, NeoError
from agent_neo.runtime.limits import BATCH_RECORDS_MAX, LOGS_MAX
from agent_neo.runtime.scheduler import Scheduler

PULL_TIMEOUT_S = 60.0
SILENT_COMPARISONS_MAX = 3


class Peers(Protocol):
    takes_journals: bool

    def send(self, to: Peer, message: Message, lane: Lane | None = None, patience_s: float = 0.0) -> None: ...
    def carries(self, peer: Peer) -> Carries: ...
    def compare_every_s(self, peer: Peer) -> float: ...
    def bulk_heard_from(self, peer: Peer) -> int: ...
    def takes(self, log: LogId) -> bool: ...
    def store(
        self, peer: Peer, batches: list[tuple[Batch, bool]], done: Callable[[NeoError | None], None]
    ) -> None: ...
    def blame(self, peer: Peer, error: Invalid) -> None: ...
    def changed(self) -> None: ...


@dataclass
class Partner:
    compared_s: float = 0.0
    unanswered: int = 0  # comparisons since it last made one
    has_answered: bool = False
    takes_journals: bool = True
    cannot_store: bool = False
    holds: dict[LogId, Spans] = field(default_factory=dict)
    head_hashes: dict[LogId, bytes] = field(default_factory=dict)
    promising: set[LogId] = field(default_factory=set)  # the logs of which it may have something for us
    in_doubt: dict[LogId, Spans] = field(default_factory=dict)  # held, but pulled again to find a fork
    withheld: dict[LogId, Spans] = field(default_factory=dict)
    differing: tuple[int, int, dict[LogId, Spans]] | None = None  # the question, its buckets, what we held
    pulling: dict[LogId, Spans] = field(default_factory=dict)
    pull_id: int = 0  # 0 once the answer has come
    pull_due_s: float = 0.0
    bulk_heard: int = 0


class CatchUp:
    def __init__(self, ledger: Ledger, offering: Offering, scheduler: Scheduler, peers: Peers) -> None:
        self.partners: dict[Peer, Partner] = {}
        self._ledger = ledger
        self._store = ledger.store
        self._offering = offering
        self._clock = scheduler.clock
        self._peers = peers
        self._ids = count(1)
        self._checking = scheduler.alarm("Catching up", self._check)

    def meet(self, peer: Peer) -> None:
        self.partners[peer] = Partner()
        self.compare_with(peer)

    def part(self, peer: Peer) -> None:
        if self.partners.pop(peer, None):
            self._pull()

    def compare_again(self) -> None:
        for peer, partner in self.partners.items():
            partner.promising, partner.withheld = set(partner.holds), {}
            self.compare_with(peer, both_ways=True)
        self._pull()

    def compare_with(self, peer: Peer, *, both_ways: bool = False) -> None:
        if partner := self.partners.get(peer):
            partner.has_answered &= not both_ways
            partner.compared_s = self._clock.now_s()
            self._checking.within(self._peers.compare_every_s(peer))
            journals = self._offering.journals(peer) if partner.takes_journals else []
            compare = Compare(self._digest_for(peer), journals, self._peers.takes_journals, both_ways)
            self._peers.send(peer, compare)

    def tell(self, peer: Peer, logs: Iterable[LogId], lane: Lane | None = None) -> None:
        if extents := self._offering.extents(peer, logs):
            self._peers.send(peer, Heads(extents, bool(self._ledger.trouble)), lane)

    def on_compare(self, peer: Peer, compare: Compare) -> None:
        if compare.wants_yours:
            self.compare_with(peer)
        partner = self._partner(peer)
        partner.takes_journals, partner.unanswered = compare.takes_journals, 0
        partner.has_answered = compare.fleet_digest == self._offering.fleet_digest.total
        if partner.has_answered:
            partner.holds |= self._offering.fleet
            partner.differing = None
        else:
            differ = Differ(next(self._ids), self._offering.fleet_digest.sums())
            partner.differing = (differ.id, len(differ.sums), self._offering.fleet.copy())
            self._peers.send(peer, differ)
        self._note(peer, compare.journals)

    def on_differ(self, peer: Peer, differ: Differ) -> None:
        buckets, tags = self._offering.fleet_digest.differing(differ.sums)
        extents = self._offering.extents(peer, map(self._offering.logs.__getitem__, tags))
        self._peers.send(peer, Heads(extents, bool(self._ledger.trouble), differ.id, buckets or None))

    def on_heads(self, peer: Peer, heads: Heads) -> None:
        partner = self._partner(peer)
        partner.cannot_store = heads.cannot_store
        if partner.differing and partner.differing[0] == heads.answers:
            (_, count, ours), buckets = partner.differing, set(heads.buckets or ())
            for log, spans in ours.items():
                if bucket_of(tag_of(log), count) not in buckets:
                    partner.holds[log] = partner.holds.get(log, NONE) | spans
            partner.differing, partner.has_answered = None, True
        self._note(peer, heads.held)

    def doubt(self, peer: Peer, differing: Ref) -> None:
        """Looks for the place where the peer's copy parts from ours, further back each time."""
        if partner := self.partners.get(peer):
            log, seq = differing.log, differing.seq
            reach = max(BATCH_RECORDS_MAX, 2 * (self._store.held(log.trunk).seq - seq))
            partner.in_doubt[log] = Spans.of(seq - reach, seq) & partner.holds.get(log, NONE)
            partner.promising.add(log)
            self._pull()

    def on_pull(self, peer: Peer, pull: Pull) -> None:
        carries = self._peers.carries(peer)
        # A revocation must not queue behind a blob.
        is_bulk = carries == Carries.ALL and any(extent.log.stream == "journal" for extent in pull.wanted)
        self._peers.send(peer, self._offering.answer(peer, pull, carries), Lane.BULK if is_bulk else None)

    def on_runs(self, peer: Peer, answer: Runs) -> None:
        partner = self.partners.get(peer)
        if not partner or not partner.pull_id or partner.pull_id != answer.pull:
            return
        batches = [batch for batch in unpack_runs(answer.runs) if self._peers.takes(batch.log)]
        partner.pull_id = 0
        for extent in answer.withheld:
            if extent.log in partner.pulling:
                partner.withheld[extent.log] = partner.withheld.get(extent.log, NONE) | extent.spans

        def stored(error: NeoError | None) -> None:
            for batch in batches:
                if batch.log in partner.in_doubt:
                    partner.in_doubt[batch.log] -= batch.spans
            self._end_pull(partner)
            if isinstance(error, Diverged):
                self.doubt(peer, error.ref)
            elif isinstance(error, DiskTrouble):
                self._peers.send(peer, Heads([], cannot_store=True))
            elif isinstance(error, Malformed):
                self._peers.blame(peer, error)
            self._pull()
            self._peers.changed()

        self._peers.store(
            peer, [(b, b.first_seq - 1 in partner.holds.get(b.log, NONE)) for b in batches], stored
        )

    def has_answered(self, peer: Peer) -> bool:
        return self.partners[peer].has_answered

    def is_behind(self, peer: Peer) -> bool:
        """Whether `peer` has records that we want and lack."""
        return bool(self._lacking(self.partners[peer]))

    def has_delivered_to(self, peer: Peer) -> bool:
        """Whether `peer` has said that it holds all our fleet records."""
        theirs = self.partners[peer].holds if peer in self.partners else {}
        return all(theirs.get(log, NONE).last >= spans.last for log, spans in self._offering.fleet.items())

    def has_heard_from(self, peer: Peer) -> bool:
        return peer in self.partners and bool(self.partners[peer].holds)

    def cannot_store(self, peer: Peer) -> bool:
        return peer in self.partners and self.partners[peer].cannot_store

    def _partner(self, peer: Peer) -> Partner:
        if peer not in self.partners:
            self.meet(peer)
        return self.partners[peer]

    def _digest_for(self, peer: Peer) -> int:
        return self._offering.fleet_digest.total if self._ledger.membership.active(did_of_peer(peer)) else 0

    def _note(self, peer: Peer, extents: list[Extent]) -> None:
        partner, members = self.partners[peer], self._ledger.membership.members
        for extent in extents:
            log, spans, ours = extent.log, extent.spans, self._store.held(extent.log)
            if log.author not in members:
                continue  # we compare again once its enrolment has come
            if len(partner.holds) >= LOGS_MAX and log not in partner.holds:
                raise Excessive(f"it claims over {LOGS_MAX:,} logs")
            partner.holds[log], partner.head_hashes[log] = spans, extent.hash
            partner.promising.add(log)
            self._ledger.note_claim(log, spans.last)
            if spans.last == ours.seq and extent.hash not in (b"", ours.hash):
                self.doubt(peer, Ref(log, ours.seq))
        self._pull()
        self._peers.changed()

    def _wanted_from(self, partner: Partner, log: LogId) -> Spans:
        lacking = partner.holds[log] - self._store.held(log).spans - self._store.notes.get("dropped", log)
        wanted = lacking | partner.in_doubt[log] if log in partner.in_doubt else lacking
        if not wanted or not self._peers.takes(log):
            return NONE
        return self._offering.acceptable(log, wanted - partner.withheld.get(log, NONE))

    def _lacking(self, partner: Partner) -> dict[LogId, Spans]:
        found = {log: spans for log in partner.promising if (spans := self._wanted_from(partner, log))}
        partner.promising = set(found)
        return found

    def _pull(self) -> None:
        under_way = {log for partner in self.partners.values() for log in partner.pulling}
        for peer, partner in self.partners.items():
            if partner.promising and not partner.pulling:
                lacking = self._lacking(partner)
                logs = sorted(lacking.keys() - under_way)
                # Fleet logs first and alone: they must not wait for a month of readings.
                if logs := [log for log in logs if log.stream == "fleet"] or logs:
                    under_way.update(logs)
                    partner.pulling, partner.pull_id = {log: lacking[log] for log in logs}, next(self._ids)
                    self._wait_for_answer(peer, partner)
                    self._peers.send(
                        peer, Pull(partner.pull_id, [Extent.of(log, lacking[log]) for log in logs])
                    )

    def _wait_for_answer(self, peer: Peer, partner: Partner) -> None:
        partner.pull_due_s = self._clock.now_s() + PULL_TIMEOUT_S
        partner.bulk_heard = self._peers.bulk_heard_from(peer)
        self._checking.within(PULL_TIMEOUT_S)

    def _end_pull(self, partner: Partner) -> None:
        # Answers come in the order asked. If the first log did not move, this peer cannot help with it.
        log, asked = next(iter(partner.pulling.items()))
        if not asked - self._wanted_from(partner, log):
            partner.promising.discard(log)
            partner.in_doubt.pop(log, None)
        partner.pulling, partner.pull_id = {}, 0

    def _check(self) -> None:
        now_s = self._clock.now_s()
        for peer, partner in list(self.partners.items()):
            if partner.pull_id and now_s >= partner.pull_due_s:
                if self._peers.bulk_heard_from(peer) == partner.bulk_heard:
                    self._end_pull(partner)
                    self._peers.changed()
                else:  # the link is only slow
                    self._wait_for_answer(peer, partner)
            elif partner.pull_id:
                self._checking.within(partner.pull_due_s - now_s)
            if (wait_s := partner.compared_s + self._peers.compare_every_s(peer) - now_s) > 0:
                self._checking.within(wait_s)
            elif partner.unanswered >= SILENT_COMPARISONS_MAX:
                del self.partners[peer]
                self._peers.changed()
            else:
                partner.unanswered += 1
                self.compare_with(peer)
        self._pull()
