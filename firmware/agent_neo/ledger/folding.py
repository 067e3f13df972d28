"""Feeds records to the folds: only those that count, each once, and after those it depends on."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from agent_neo.ledger.kinds import Body, KindTable
from agent_neo.ledger.membership import Member, Membership
from agent_neo.ledger.record import Batch, LogId, Record, Ref

log = logging.getLogger(__name__)

B_co = TypeVar("B_co", bound=Body, covariant=True)


@dataclass(frozen=True, slots=True)
class Entry(Generic[B_co]):
    ref: Ref
    author: Member
    time_ms: int
    body: B_co


class Fold(Protocol):
    """State derived from records. It must come out the same for every order of the same entries."""

    @property
    def kinds(self) -> tuple[type[Body], ...]: ...

    def reset(self) -> None: ...

    def apply(self, entry: Entry[Any]) -> None: ...


class Folding:
    """One pass over the ledger under one membership. A revocation starts a new pass."""

    def __init__(self, folds: list[Fold], table: KindTable, membership: Membership) -> None:
        self.membership = membership
        self.streams = {"fleet"} | {kind.stream for fold in folds for kind in fold.kinds}
        self._table = table
        self._folds_of: dict[str, list[Fold]] = defaultdict(list)
        self._fed: dict[LogId, int] = {}
        self._waiting: dict[Ref, Record] = {}
        self._blocked_by: dict[Ref, list[Ref]] = defaultdict(list)
        for fold in folds:
            fold.reset()
            for kind in fold.kinds:
                self._folds_of[kind.kind].append(fold)

    def feed(self, batch: Batch) -> None:
        if batch.log.stream not in self.streams:
            return
        for ref, record in batch:
            if self.membership.counts(ref):
                self._fed[ref.log] = max(ref.seq, self._fed.get(ref.log, 0))
                self._waiting[ref] = record
                self._release(ref)

    def _release(self, first: Ref) -> None:
        candidates = [first]
        while candidates:
            ref = candidates.pop()
            blocker = next((needed for needed in self._waiting[ref].after if not self._settled(needed)), None)
            if blocker:
                self._blocked_by[blocker].append(ref)
            else:
                self._apply(ref, self._waiting.pop(ref))
                candidates += self._blocked_by.pop(ref, ())

    def _settled(self, ref: Ref) -> bool:
        """Applied already, or void and so never coming."""
        if self.membership.is_revoked(ref.log.author) and not self.membership.counts(ref):
            return True
        return ref.seq <= self._fed.get(ref.log, 0) and ref not in self._waiting

    def _apply(self, ref: Ref, record: Record) -> None:
        author = self.membership.members[ref.log.author]
        folds = self._folds_of.get(record.kind, ())
        if folds and (body := self._table.body_of(record, ref.log.stream, author.role)):
            for fold in folds:
                try:
                    fold.apply(Entry(ref, author, record.time_ms, body))
                except Exception:
                    # One bad record must not stop the other folds, or the node, at every boot.
                    log.exception("%s could not apply %s %s", type(fold).__name__, record.kind, ref)
