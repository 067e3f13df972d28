"""Pushes new records as soon as they are durable: fleet logs down the tree, and journals to their keepers."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from itertools import pairwise
from typing import Annotated

from msgspec import Meta

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, Head, LogId, batch_after, empty_head
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.mesh.catchup import CatchUp, Partner, Peers
from agent_neo.mesh.extents import FirstSeq, Heads
from agent_neo.mesh.links import Links
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.offering import Offering
from agent_neo.mesh.signal import Lane, Message, Peer, Tag, is_guest, tag_of
from agent_neo.mesh.tree import PUSH_PATIENCE_S, Graft, Tree
from agent_neo.runtime.errors import DiskTrouble, Malformed, NeoError
from agent_neo.runtime.limits import PUSH_BYTES_MAX, PUSH_RECORDS_MAX
from agent_neo.runtime.scheduler import Scheduler

JOURNAL_AFTER_S = 1.0  # so that a busy journal goes in bulk
METERED_JOURNAL_AFTER_S = 3600.0


class Push(Message, frozen=True, array_like=True):
    """A batch, less the hashes: whoever has the record before can work them out."""

    kind = "ledger.push"

    log: LogId | Tag
    first_seq: FirstSeq
    records: Annotated[list[bytes], Meta(min_length=1, max_length=PUSH_RECORDS_MAX)]
    signature: bytes
    shapes: bool = False  # it comes straight down the tree from its author

    @classmethod
    def of(cls, batch: Batch, shapes: bool = False) -> Push:
        log = batch.log if batch.first_seq == 1 else tag_of(batch.log)
        return cls(log, batch.first_seq, list(batch.records), batch.signature, shapes)


class Spreading:
    def __init__(
        self,
        me: Peer,
        ledger: Ledger,
        offering: Offering,
        catch_up: CatchUp,
        tree: Tree,
        links: Links,
        scheduler: Scheduler,
        peers: Peers,
    ) -> None:
        self._me = me
        self._ledger = ledger
        self._store = ledger.store
        self._offering = offering
        self._catch_up = catch_up
        self._tree = tree
        self._links = links
        self._peers = peers
        self._spread = {log: held.spans for log, held in ledger.store.logs.items()}
        self._unsaved: dict[LogId, Head] = {}  # pushed to us, and on its way to the card
        self._shaping: set[LogId] = set()
        self._journals: dict[LogId, Spans] = {}  # as they were before they grew
        self._metered_journals: dict[Peer, set[LogId]] = defaultdict(set)
        self._journalling = scheduler.alarm("Sending journals", self._spread_journals)
        self._metered_journalling = scheduler.alarm("Sending journals", self._tell_metered)

    def grew(self, logs: set[LogId]) -> None:
        for log in sorted(logs):
            before, self._spread[log] = self._spread.get(log, NONE), self._store.held(log).spans
            if log.stream == "fleet":
                self._spread_fleet_log(log, before)
            else:
                self._journals.setdefault(log, before)
                self._journalling.within(JOURNAL_AFTER_S)

    def version_of(self, tag: Tag) -> int:
        log = self._offering.logs.get(tag)
        return self._head(log).seq if log else 0

    def resend(self, peer: Peer, tags: Iterable[Tag]) -> None:
        self._catch_up.tell(peer, filter(None, map(self._offering.logs.get, tags)))

    def on_push(self, peer: Peer, push: Push) -> None:
        log = push.log if isinstance(push.log, LogId) else self._offering.logs.get(push.log)
        tag = push.log if isinstance(push.log, bytes) else tag_of(push.log)
        partner, last_seq = self._catch_up.partners.get(peer), push.first_seq + len(push.records) - 1
        if log is None:
            return self._peers.send(peer, Graft([tag], joins=False))
        if not partner or not self._peers.takes(log) or last_seq > self._ledger.standing.acceptable(log):
            return None
        head = self._head(log)
        if last_seq <= head.seq:
            self._note_held(partner, log, Spans.of(push.first_seq, last_seq))
            return self._tree.duplicate(peer, tag, last_seq, shapes=push.shapes)
        if push.first_seq > head.seq + 1:
            return self._peers.send(peer, Graft([tag], joins=False))
        self._note_held(partner, log, Spans.of(push.first_seq, last_seq))
        self._ledger.note_claim(log, last_seq)
        if push.shapes and log.stream == "fleet":
            self._shaping.add(log)
            self._tree.first_copy(peer, tag, last_seq)
        return self._save(
            peer, batch_after(head, push.records[head.seq + 1 - push.first_seq :], push.signature)
        )

    def _save(self, peer: Peer, batch: Batch) -> None:
        log, is_alone = batch.log, batch.log not in self._unsaved
        self._unsaved[log] = batch.head
        self._offering.logs.setdefault(tag_of(log), log)

        def stored(error: NeoError | None) -> None:
            if error or self._unsaved.get(log) == batch.head:
                self._unsaved.pop(log, None)
            if isinstance(error, DiskTrouble):
                self._peers.send(peer, Heads([], cannot_store=True))
            elif error:  # its copy may have forked from ours, which comparing will show
                self._peers.send(peer, Graft([tag_of(log)], joins=False))
            if log not in self._store.logs and log not in self._unsaved:
                self._offering.logs.pop(tag_of(log), None)
            if isinstance(error, Malformed) and is_alone:  # else it may only have followed another's forgery
                self._peers.blame(peer, error)

        self._peers.store(peer, [(batch, True)], stored)

    def _head(self, log: LogId) -> Head:
        held, unsaved = self._store.held(log), self._unsaved.get(log)
        if unsaved and unsaved.seq > held.seq:
            return unsaved
        return (
            Head(log, held.seq, held.hash) if held.seq else empty_head(self._ledger.membership.founder, log)
        )

    def _note_held(self, partner: Partner, log: LogId, spans: Spans) -> None:
        partner.holds[log] = partner.holds.get(log, NONE) | spans
        partner.head_hashes.pop(log, None)

    def _pushable(self, log: LogId, before: Spans) -> Batch | None:
        """What follows on from `before`, under one signature. None if it is much, or not all."""
        now = self._offering.held(log)
        fresh = Spans.of(before.last + 1, now.last)
        if log.branch or not 0 < now.last - before.last <= PUSH_RECORDS_MAX or before | fresh != now:
            return None
        batches, room_bytes = [], PUSH_BYTES_MAX
        for batch in self._store.batches(log, fresh):
            batches.append(batch)
            if (room_bytes := room_bytes - batch.size_bytes) < 0 or batch.last_seq > now.last:
                return None
        if not batches or any(one.hash != other.previous_hash for one, other in pairwise(batches)):
            return None
        records = [record for batch in batches for record in batch.records]
        first, last = batches[0], batches[-1]
        return Batch(log, first.first_seq, first.previous_hash, tuple(records), last.hash, last.signature)

    def _spread_fleet_log(self, log: LogId, before: Spans) -> None:
        held, batch, partners = self._offering.held(log), self._pushable(log, before), self._catch_up.partners
        shapes = log in self._shaping or log.author == self._me
        self._shaping.discard(log)
        if log.author == self._me:
            self._tree.first_copy(self._me, tag_of(log), held.last)
        # A host waits to hear that we have its records, even though it has them itself.
        told = [peer for peer in self._links.by_peer if is_guest(peer)]
        if held.last > before.last:
            is_urgent = batch is not None and self._ledger.table.is_urgent(batch)
            lane, patience_s = (Lane.URGENT, 0.0) if is_urgent else (Lane.PROMPT, PUSH_PATIENCE_S)
            having = [peer for peer, one in partners.items() if held.last in one.holds.get(log, NONE)]
            chosen = self._tree.spread(tag_of(log), held.last, having, floods=is_urgent or is_guest(self._me))
            if batch:
                push = Push.of(batch, shapes and not is_urgent)
                for peer in chosen:
                    self._peers.send(peer, push, lane, 0.0 if is_guest(self._me) else patience_s)
            else:
                told += chosen
        else:
            told = list(self._links.by_peer)
        for peer in told:
            self._catch_up.tell(peer, [log])

    def _spread_journals(self) -> None:
        journals, self._journals = self._journals, {}
        told = defaultdict[Peer, list[LogId]](list)
        for log, before in journals.items():
            held, pushable = self._offering.held(log), cache(partial(self._pushable, log, before))
            for peer, partner in self._catch_up.partners.items():
                is_news = partner.takes_journals and held - before - partner.holds.get(log, NONE)
                if not is_news or not self._offering.offers(peer, log):
                    continue
                if self._peers.carries(peer) != Carries.ALL:
                    self._metered_journals[peer].add(log)
                    self._metered_journalling.within(METERED_JOURNAL_AFTER_S)
                    continue
                link = None if is_guest(peer) else self._links.by_peer.get(peer)
                if link and not link.is_congested and (batch := pushable()):
                    self._peers.send(peer, Push.of(batch))
                else:
                    told[peer].append(log)
        for peer, logs in told.items():
            self._catch_up.tell(peer, logs)

    def _tell_metered(self) -> None:
        journals, self._metered_journals = self._metered_journals, defaultdict(set)
        for peer, logs in journals.items():
            self._catch_up.tell(peer, sorted(logs))
