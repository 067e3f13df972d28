"""One machine's replica: every log it holds, and the folds over them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from agent_neo.ledger.epoch import current_epoch, open_epoch
from agent_neo.ledger.flash import Commit, Damage, LedgerFile
from agent_neo.ledger.folding import Fold, Folding
from agent_neo.ledger.index import Index
from agent_neo.ledger.kinds import Body, KindTable
from agent_neo.ledger.membership import Enrolled, Membership, Revoked
from agent_neo.ledger.record import Batch, Head, LogId, Record, Ref
from agent_neo.ledger.transaction import Transaction
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import NeoError

log = logging.getLogger(__name__)

RECORDS_FILE = Path("ledger", "records.neo")
DAMAGED_FOLDER = Path("ledger", "damaged")


class Ledger:
    """`lock` must keep out every other process that writes to this folder."""

    def __init__(
        self,
        folder: Path,
        founder: str,
        clock: Clock,
        *,
        lock: AbstractContextManager[Any] | None = None,
        writable: bool = True,
    ) -> None:
        self.index = Index(founder)
        self.table = KindTable()
        self.table.add([Enrolled, Revoked])
        self.membership = Membership(founder, {}, self.index.holds)
        #: Called after each commit, with the logs that grew.
        self.listeners: list[Callable[[set[LogId]], None]] = []
        self._folder = folder
        self._clock = clock
        self._lock = lock or nullcontext()
        self._writable = writable
        self._folds: list[Fold] = []
        self._folding: Folding | None = None
        self._membership_changes: dict[Ref, Enrolled | Revoked] = {}
        self._end = 0
        self._epoch: str | None = None
        self._written: Commit | None = None
        self._in_transaction = False
        with self._lock:
            self._file = LedgerFile(folder / RECORDS_FILE, writable=writable)
            self._catch_up()

    def close(self) -> None:
        self._file.close()

    def attach(self, *folds: Fold, kinds: Iterable[type[Body]] = ()) -> None:
        """Bring `folds` up to date, and keep them so. `kinds` are known but not folded."""
        self.table.add([*kinds, *(kind for fold in folds for kind in fold.kinds)])
        self._folds += folds
        self._refold()

    def batches(self, log: LogId, after: int = 0) -> Iterator[Batch]:
        offset, commit = -1, []
        for place in self.index.places(log, after):
            if place.offset != offset:
                offset, commit = place.offset, list(self._file.read(place.offset))
            yield commit[place.position]

    def record(self, ref: Ref) -> Record:
        batch = next(self.batches(ref.log, after=ref.seq - 1))
        return decode(batch.records[ref.seq - batch.first_seq], Record)

    def accepted_heads(self) -> list[Head]:
        """How far each log is both held and not void."""
        cutoffs = self.membership.cutoffs
        heads = (
            min(head, cutoffs.get(log, head), key=lambda h: h.seq) for log, head in self.index.heads.items()
        )
        return [head for head in heads if head.seq <= self.membership.last_acceptable(head.log)]

    def refresh(self) -> None:
        """Take in what other processes have written to this folder."""
        if not self._in_transaction:
            with self._lock:
                self._catch_up()

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Everything added inside becomes one commit: durable first, then folded, then announced."""
        assert not self._in_transaction
        with self._lock:
            self._catch_up()
            transaction = Transaction(self.index, self.membership, self._own_epoch, self._clock.wall_ms())
            self._in_transaction = True
            try:
                yield transaction
                self.flush(transaction)
            finally:
                self._in_transaction = False
                written, self._written = self._written, None
            if written:
                self._take_in([written])

    def flush(self, transaction: Transaction) -> None:
        """The slow step of a transaction, on its own so that it can run off the event loop."""
        if transaction.batches and not self._written:
            self._written = self._file.append(self._end, transaction.batches)

    def copy_fleet_logs(self, source: "Ledger") -> None:
        """How a member learns the fleet before it has any link."""
        # A round for the founder, one for the owners it names, and one for the machines that they name.
        for _ in range(3):
            with self.transaction() as transaction:
                for head in source.accepted_heads():
                    if head.log.stream == "fleet" and head.seq <= self.membership.last_acceptable(head.log):
                        for batch in source.batches(head.log, after=self.index.head(head.log).seq):
                            if batch.last_seq <= head.seq:
                                transaction.receive(batch)

    def _own_epoch(self) -> str:
        self._epoch = self._epoch or current_epoch(self._file.path)
        return self._epoch

    def _catch_up(self) -> None:
        end = self._end
        self._take_in(self._file.scan(end))
        if self._end != end:
            self._epoch = None  # the process that wrote may have opened another

    def _take_in(self, found: Iterable[Commit | Damage]) -> None:
        grown: set[LogId] = set()
        refold = False
        for item in found:
            if isinstance(item, Damage):
                self._set_aside(item)
            else:
                for position, batch in enumerate(item.batches):
                    fills_gap = any(self.index.places(batch.log, after=batch.last_seq))
                    self.index.add(batch, item.start, position)
                    refold = self._note_membership(batch) or fills_gap or refold
                    if self._folding and not refold:
                        self._folding.feed(batch)
                    grown.add(batch.log)
            self._end = item.end
        if refold:
            self.membership = Membership(self.membership.founder, self._membership_changes, self.index.holds)
            if self._folding:
                self._refold()
        if grown:
            for listener in self.listeners:
                listener(grown)

    def _note_membership(self, batch: Batch) -> bool:
        """Whether `batch` may change which records count."""
        changed = batch.log in self.membership.cutoffs
        if batch.log.stream == "fleet":
            for ref, record in batch:
                if record.kind in (Enrolled.kind, Revoked.kind):
                    # Whether the author really is an owner is for `Membership` to decide.
                    body = self.table.body_of(record, "fleet", "owner")
                    if isinstance(body, Revoked) or (
                        isinstance(body, Enrolled) and body.consents_to(ref.log.author)
                    ):
                        self._membership_changes[ref] = body
                        changed = True
        return changed

    def _refold(self) -> None:
        self._folding = Folding(self._folds, self.table, self.membership)
        for log_id in sorted(self.index):
            if log_id.stream in self._folding.streams:
                for batch in self.batches(log_id):
                    self._folding.feed(batch)

    def _set_aside(self, damage: Damage) -> None:
        if not self._writable:
            return
        copy = self._folder / DAMAGED_FOLDER / f"{damage.start}-{damage.end}-{self._clock.wall_ms()}.bin"
        try:
            # First, since what was lost may be our own latest record, which peers already hold.
            open_epoch(self._file.path)
            self._file.set_aside(damage, copy)
        except OSError as error:
            raise NeoError(f"{self._file.path} is damaged and cannot be mended: {error.strerror}.") from None
        log.warning(
            "Bytes %d to %d of %s were damaged, and are now in %s. Peers will resend what they hold of them.",
            *(damage.start, damage.end, self._file.path, copy),
        )
