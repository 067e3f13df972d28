"""Collects the batches of one commit: our own new records, and those that peers sent."""

from collections.abc import Callable, Sequence

from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import (
    Batch,
    Head,
    LogId,
    Record,
    Ref,
    Stamp,
    Stream,
    empty_head,
    sign_batch,
    verify_batch,
)
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.standing import Standing
from agent_neo.ledger.storage.store import Store
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid, NeoError
from agent_neo.runtime.limits import RECORD_BYTES_MAX


class Diverged(Invalid):
    """A peer's copy of a log parts from ours, somewhere before the batch that it sent."""

    def __init__(self, sent_as: LogId, seq: int) -> None:
        super().__init__(f"the log of {sent_as.author} differs from ours by record {seq}")
        self.ref = Ref(sent_as, seq)


class Transaction:
    def __init__(
        self,
        store: Store,
        standing: Standing,
        own_log: Callable[[str, Stream], LogId],
        stamp: Callable[[], Stamp],
    ) -> None:
        self.batches: list[Batch] = []
        self.has_skipped = False
        self.is_durable = False
        self._store = store
        self._standing = standing
        self._own_log = own_log
        self._stamp = stamp
        self._latest: dict[LogId, Head] = {}
        self._put_off: set[LogId] = set()

    def append(self, key: Key, *bodies: Body, after: Sequence[Ref] = (), stamps: Sequence[Stamp] = ()) -> Ref:
        """Sign `bodies` as one batch, dated now unless each has a stamp. Returns the place of the last."""
        membership = self._standing.membership
        author = membership.active(key.did)
        if author is None:
            raise NeoError(f"{membership.name_of(key.did)} is not a member of this fleet. Enroll anew.")
        log, needs = self._own_log(key.did, bodies[0].stream), tuple(after)
        kinds = {type(body) for body in bodies}
        assert all(kind.is_allowed(log.stream, author.role) for kind in kinds)
        records = [
            Record(body.kind, time_ms, needs, encode(body), unset_clock)
            for body, (time_ms, unset_clock) in zip(
                bodies, stamps or [self._stamp()] * len(bodies), strict=True
            )
        ]
        self._add(sign_batch(key, self._head(log), records))
        return Ref(log, self._latest[log].seq)

    def receive(self, sent: Batch, *, sender_has_earlier: bool = False) -> None:
        """Take a peer's batch. One that is already held is ignored; one that cannot be right raises."""
        batch = sent.filed_under(self._home_of(sent))
        log, store, held = batch.log, self._store, self._store.held(batch.log).spans
        if batch.first_seq > self._standing.acceptable(log):
            raise Invalid(f"{log.author} is revoked or not a member, or its log has forked")
        if log in self._put_off or (log in self._latest and batch.first_seq <= self._latest[log].seq):
            # What is new in it, and whatever follows, will be asked for again.
            return self._put_off.add(log)
        if store.hash_at(log, batch.last_seq) == batch.hash and not batch.spans - held:
            return None
        verify_batch(sent)
        head = self._head(log)
        if batch.first_seq == head.seq + 1 and (
            batch.previous_hash == head.hash or (log.branch and not head.hash)
        ):
            return self._add(batch)
        if (seq := self._first_difference(batch)) is not None:
            return self._fork(batch, seq, sent.log if sender_has_earlier else None)
        if log != sent.log and sent.first_seq > sent.log.first_seq and batch.first_seq - 1 not in held:
            raise Invalid(f"the records of {log.author} follow no branch that is held here")
        if skipped := Spans.of(head.seq + 1, batch.first_seq - 1):
            store.notes.add("skipped", log, skipped)
            self.has_skipped = True
        return self._add(batch.starting_at((batch.spans - held).next_from(0) or 0))

    def move_strays(self) -> None:
        """Copies some of what was held from before a fork was known to its branch."""
        size_bytes = 0
        for batch in self._standing.forks.strays():
            self.batches.append(batch)
            if (size_bytes := size_bytes + batch.size_bytes) >= RECORD_BYTES_MAX:
                break

    def _home_of(self, batch: Batch) -> LogId:
        """A peer's word that a log has forked is not enough, so we compare its branch with what we hold."""
        forks = self._standing.forks
        if forks.is_known(batch.log):
            return batch.log
        homes = [log for log in forks.family(batch.log) if log.first_seq <= batch.first_seq <= forks.end(log)]
        for log in homes:
            if len(homes) == 1 or self._store.hash_at(log, batch.first_seq - 1) == batch.previous_hash:
                return log
        raise Invalid(f"the records of {batch.log.author} follow no branch that is held here")

    def _first_difference(self, batch: Batch) -> int | None:
        log, theirs = batch.log, dict(batch.hashes())
        around = Spans.of(batch.first_seq - 1, batch.last_seq + 1)
        pending = [one for one in self.batches if one.log == log and one.spans & around]
        ours = [pair for one in (*self._store.batches(log, around), *pending) for pair in one.hashes()]
        if not log.branch:
            ours.append((0, empty_head(self._standing.membership.founder, log).hash))
        return min((seq for seq, hash in ours if theirs.get(seq, hash) != hash), default=None)

    def _fork(self, theirs: Batch, seq: int, look_back_in: LogId | None) -> None:
        log, held = theirs.log, self._store.held(theirs.log).spans
        if seq < theirs.first_seq and seq in held and look_back_in:
            raise Diverged(look_back_in, seq)
        start = (held & theirs.spans).next_from(seq)
        ours = self._store.batch_at(log, start) if start else None
        if not (seq and start and ours) or not self._standing.membership.active(log.author):
            raise Invalid(f"record {theirs.first_seq} by {log.author} does not follow those held")
        for side in (ours, theirs):
            branch = log.branching(start, side.hash_at(start))
            if branch not in self._latest and not self._store.held(branch).spans:
                self._add(side.starting_at(start).filed_under(branch))
        # Whatever else of this log came with it belongs to the branch, and will be asked for as such.
        self._put_off.add(log)

    def _head(self, log: LogId) -> Head:
        held = self._store.held(log)
        if (latest := self._latest.get(log)) and latest.seq > held.seq:
            return latest
        if held.seq or log.branch:
            return Head(log, held.seq or log.first_seq - 1, held.hash)
        return empty_head(self._standing.membership.founder, log)

    def _add(self, batch: Batch) -> None:
        self.batches.append(batch)
        self._latest[batch.log] = batch.head
