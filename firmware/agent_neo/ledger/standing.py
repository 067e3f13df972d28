"""Which records may be taken, and which count: membership and forks, kept up to date as the ledger grows."""

from collections.abc import Callable, Collection, Iterable, Iterator

from agent_neo.ledger.forks import Cleared, Forks
from agent_neo.ledger.kinds import KindTable
from agent_neo.ledger.membership import Enrolled, Membership, Revoked
from agent_neo.ledger.record import Batch, Head, LogId, Ref
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.storage.store import Store

KINDS = (Enrolled, Revoked, Cleared)
_NAMES = tuple(kind.kind for kind in KINDS)

Reader = Callable[[LogId, Spans, Collection[str]], Iterable[Batch]]


class Standing:
    def __init__(self, founder: str, store: Store, table: KindTable) -> None:
        self._store = store
        self._table = table
        self._read: dict[LogId, Spans] = {}
        self._changes: dict[Ref, Enrolled | Revoked] = {}
        self._clearings: dict[Ref, Cleared] = {}
        self._branches: set[LogId] = set()
        self.membership = Membership(founder, {}, self._holds)
        self.forks = Forks(store, self.membership, set())

    def acceptable(self, log: LogId) -> float:
        return min(self.membership.last_acceptable(log), self.forks.end(log))

    def counted(self, log: LogId) -> float:
        """Folds see the records of `log` up to this one."""
        return 0 if log in self.forks.open else min(self.membership.last_counted(log), self.forks.end(log))

    def review(self, grown: Iterable[LogId], read: Reader) -> bool:
        """Returns whether anything may have changed."""
        has_changed = False
        for log in grown:
            has_changed |= log in self.membership.cutoffs or (bool(log.branch) and log not in self._branches)
            if log.branch:
                self._branches.add(log)
            if log.stream == "fleet":
                for batch in read(log, self._store.held(log).spans - self._read.get(log, NONE), _NAMES):
                    has_changed |= self._note(batch)
                self._read[log] = self._store.held(log).spans
        if has_changed:
            self.membership = Membership(self.membership.founder, self._changes, self._holds)
            self.forks = Forks(self._store, self.membership, set(self._cleared()))
        return has_changed

    def _note(self, batch: Batch) -> bool:
        before = len(self._changes) + len(self._clearings)
        for ref, record in batch:
            # Whether the author really is an owner is for `Membership` to decide.
            match self._table.body_of(record, "fleet", "owner") if record.kind in _NAMES else None:
                case Enrolled() as body if body.consents_to(ref.log.author):
                    self._changes[ref] = body
                case Revoked() as revoked:
                    self._changes[ref] = revoked
                case Cleared() as cleared:
                    self._clearings[ref] = cleared
        return len(self._changes) + len(self._clearings) > before

    def _cleared(self) -> Iterator[LogId]:
        members, founder = self.membership.members, self.membership.founder
        for ref, cleared in self._clearings.items():
            for log in cleared.branches if self.membership.counts(ref) else ():
                if log.author in members and ref.log.author in (founder, members[log.author].owner):
                    yield log

    def _holds(self, head: Head) -> bool:
        store = self._store
        if head.log.stream == "fleet" and store.gaps(head.log).up_to(head.seq):
            return False  # the hash vouches for nothing before a gap
        return store.hash_at(head.log, head.seq) == head.hash or head.seq in store.notes.get(
            "dropped", head.log
        )
