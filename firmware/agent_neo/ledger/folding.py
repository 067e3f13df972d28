"""Feeds records to a fold: only those that count, each once, and after those it depends on."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from agent_neo.ledger.kinds import Body, KindTable
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId, Record, Ref
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.standing import Reader, Standing
from agent_neo.ledger.storage.store import Store
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.version import RELEASE_NAME

log = logging.getLogger(__name__)


APPLYING_COST = 50  # in records passed over


@dataclass(frozen=True, slots=True)
class Entry[B: Body]:
    ref: Ref
    author: Member
    time_ms: int
    body: B


class Fold(Protocol):
    """State derived from records. It must come out the same for every order of the same entries."""

    @property
    def kinds(self) -> tuple[type[Body], ...]: ...

    def reset(self) -> None: ...

    def apply(self, entry: Entry[Any]) -> None: ...


@runtime_checkable
class JournalFold(Protocol):
    """Journals grow for years, so a fold over them can be saved, and need not read them at every start."""

    journal_of: str | None  # the only author whose journal it follows, if not all

    def save(self) -> bytes: ...

    def load(self, saved: bytes) -> None: ...


class _Cursor(Struct, frozen=True, array_like=True):
    """What has been fed of a log, and as whose."""

    spans: Spans
    role: str
    owner: str


class Checkpoint(Struct, frozen=True):
    release: str  # another release may fold the same records differently
    journal_of: str | None
    cursors: list[tuple[LogId, _Cursor]]
    waiting: list[tuple[Ref, Record]]
    state: bytes


class Folding:
    def __init__(self, fold: Fold, table: KindTable, standing: Standing, store: Store) -> None:
        self.fold = fold
        #: The work that the next start would have to do again, in records.
        self.unsaved = 0
        self._table = table
        self._standing = standing
        self._store = store
        self._kinds = {kind.kind for kind in fold.kinds}
        self._streams = {"fleet"} | {kind.stream for kind in fold.kinds}
        self._journal_of = fold.journal_of if isinstance(fold, JournalFold) else None
        self._cursors: dict[LogId, _Cursor] = {}
        self._waiting: dict[Ref, Record] = {}
        self._blocked_by: dict[Ref, list[Ref]] = defaultdict(list)
        fold.reset()

    def checkpoint(self) -> Checkpoint:
        assert isinstance(self.fold, JournalFold)
        self.unsaved = 0
        cursors, waiting = list(self._cursors.items()), list(self._waiting.items())
        return Checkpoint(RELEASE_NAME, self._journal_of, cursors, waiting, self.fold.save())

    def resume(self, saved: Checkpoint) -> None:
        assert isinstance(self.fold, JournalFold)
        store = self._store
        is_ahead = any(
            c.spans - store.held(id).spans - store.notes.get("dropped", id) for id, c in saved.cursors
        )
        if (saved.release, saved.journal_of) == (RELEASE_NAME, self._journal_of) and not is_ahead:
            try:
                self.fold.load(saved.state)
            except Invalid:
                self._reset()
            else:
                self._cursors, self._waiting = dict(saved.cursors), dict(saved.waiting)

    def reconsider(self) -> None:
        """After a change of standing. Starts afresh if a record that was fed no longer counts as it did."""
        members = self._standing.membership.members
        for id, cursor in self._cursors.items():
            author = members.get(id.author)
            terms = (author.role, author.owner) if author else None
            if terms != (cursor.role, cursor.owner) or cursor.spans.last > self._standing.counted(id):
                return self._reset()
        self._blocked_by.clear()
        return self._release(list(self._waiting))

    def advance(self, id: LogId, read: Reader) -> None:
        if id.stream not in self._streams or (
            id.stream == "journal" and self._journal_of not in (None, id.author)
        ):
            return
        fed, held = self._fed(id), self._store.held(id)
        counted = self._standing.counted(id)
        fresh = (held.spans if counted >= held.seq else held.spans.up_to(int(counted))) - fed
        if not fresh.ranges:
            return
        author = self._standing.membership.members[id.author]
        # In advance, since a record depends only on earlier ones of its own log.
        self._cursors[id] = _Cursor(fed | fresh, author.role, author.owner)
        for batch in read(id, fresh, self._kinds):
            for ref, record in batch:
                if record.kind in self._kinds and ref.seq in fresh:
                    self._waiting[ref] = record
                    self._release([ref])
        if (left := self._store.held(id)) is not held:  # reading has found damage
            self._cursors[id] = _Cursor(fed | (fresh & left.spans), author.role, author.owner)
        self.unsaved += fresh.count
        if self._blocked_by:
            self._unblock(id.trunk)

    def _unblock(self, trunk: LogId) -> None:
        for needed in [ref for ref in self._blocked_by if ref.log.trunk == trunk and self._settled(ref)]:
            self._release(self._blocked_by.pop(needed, []))

    def _reset(self) -> None:
        self.fold.reset()
        for known in (self._cursors, self._waiting, self._blocked_by):
            known.clear()

    def _fed(self, id: LogId) -> Spans:
        return self._cursors[id].spans if id in self._cursors else NONE

    def _release(self, candidates: list[Ref]) -> None:
        while candidates:
            ref = candidates.pop()
            blocker = next((needed for needed in self._waiting[ref].after if not self._settled(needed)), None)
            if blocker:
                self._blocked_by[blocker].append(ref)
            else:
                self._apply(ref, self._waiting.pop(ref))
                candidates += self._blocked_by.pop(ref, ())

    def _settled(self, ref: Ref) -> bool:
        """Applied already, or never coming."""
        membership = self._standing.membership
        if membership.is_revoked(ref.log.author) and not membership.counts(ref):
            return True
        is_fed = any(ref.seq in self._fed(id) for id in self._standing.forks.family(ref.log))
        return (is_fed and ref not in self._waiting) or ref.seq in self._store.notes.get("dropped", ref.log)

    def _apply(self, ref: Ref, record: Record) -> None:
        author = self._standing.membership.members[ref.log.author]
        self.unsaved += APPLYING_COST
        if body := self._table.body_of(record, ref.log.stream, author.role):
            try:
                self.fold.apply(Entry(ref, author, record.time_ms, body))
            except Exception:
                # One bad record must not stop the other folds, or the node, at every boot.
                log.exception("%s could not apply %s %s", type(self.fold).__name__, record.kind, ref)
