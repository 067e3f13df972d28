"""One machine's replica: every log it holds, and the folds over them."""

import errno
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from agent_neo.ledger import standing
from agent_neo.ledger.checkpoints import Checkpoints, fleet_count
from agent_neo.ledger.epoch import Epoch
from agent_neo.ledger.folding import Fold, Folding
from agent_neo.ledger.kinds import Body, KindTable
from agent_neo.ledger.membership import Membership
from agent_neo.ledger.record import Batch, Head, LogId, Record, Ref, Stamp, Stream
from agent_neo.ledger.storage.audit import LEDGER_FOLDER, mend_state_files
from agent_neo.ledger.storage.scribe import Scribe
from agent_neo.ledger.storage.store import Store
from agent_neo.ledger.transaction import Transaction
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import DiskTrouble, Invalid

log = logging.getLogger(__name__)

_TROUBLES = {errno.ENOSPC: "is full", errno.EDQUOT: "is full", errno.EROFS: "is read-only"}


class Ledger:
    """`lock` must keep out every other process that writes to this folder. A node has no others."""

    def __init__(
        self,
        folder: Path,
        founder: str,
        clock: Clock,
        *,
        lock: AbstractContextManager[Any] | None = None,
        writable: bool = True,
    ) -> None:
        self.folder = folder
        self.table = KindTable()
        self.table.add(standing.KINDS)
        #: Called after each commit, with the logs that changed.
        self.listeners: list[Callable[[set[LogId]], None]] = []
        #: Goes up when what is wanted from peers may have changed: membership, forks or damage.
        self.revision = 0
        #: Why nothing can be recorded just now.
        self.trouble: str | None = None
        #: A sentence for each repair, until someone takes it.
        self.incidents: list[str] = []
        self.stamp: Callable[[], Stamp] = lambda: Stamp(clock.wall_ms())
        self._is_shared = lock is not None
        self._lock = lock or nullcontext()
        self._writable = writable
        self._is_writing = False
        self._foldings: list[Folding] = []
        self._epoch = Epoch(folder / LEDGER_FOLDER)
        self._claims: dict[LogId, int] | None = {}
        self._losses = 0
        with self._lock:
            self.store = Store(folder / LEDGER_FOLDER, self._lock)
            self.standing = standing.Standing(founder, self.store, self.table)
            self.checkpoints = Checkpoints(self.store, self._foldings)
            self._scribe = Scribe(self.store, self._epoch.abandon)
            self._absorb()
            if writable:
                with suppress(DiskTrouble):  # a node must still start, and say what is wrong
                    self._recover()

    @property
    def membership(self) -> Membership:
        return self.standing.membership

    def close(self) -> None:
        if self._writable and not self.trouble:
            with suppress(DiskTrouble):
                if self.store.needs_mending:
                    self.mend()
                if self.checkpoints.are_due or not self.store.notes.is_saved:
                    with self.writing():
                        self.checkpoints.prepare()()

    def attach(self, *folds: Fold, kinds: Iterable[type[Body]] = ()) -> None:
        """Bring `folds` up to date, and keep them so. `kinds` are known but not folded."""
        self.table.add([*kinds, *(kind for fold in folds for kind in fold.kinds)])
        for fold in folds:
            folding = Folding(fold, self.table, self.standing, self.store)
            self._foldings.append(folding)
            self.checkpoints.resume(folding)
            self._advance(folding, self.store.logs, self._reader(()), is_in_doubt=True)
        self._absorb()

    def record(self, ref: Ref) -> Record | None:
        """None if it has been dropped or damaged."""
        batch = self.store.batch_at(ref.log, ref.seq)
        return decode(batch.records[ref.seq - batch.first_seq], Record) if batch else None

    def accepted_heads(self) -> Iterator[Head]:
        """How far each log is both held and not void."""
        for id, held in list(self.store.logs.items()):
            seq = int(min(held.seq, self.standing.acceptable(id)))
            if hash := self.store.hash_at(id, seq):
                yield Head(id, seq, hash)

    def note_claim(self, id: LogId, seq: int) -> None:
        """A peer holds `id` up to `seq`. If that is our own log, we must not sign those positions again."""
        if (
            self._claims is not None
            and seq > self.store.held(id).seq
            and id.author in self.membership.members
        ):
            self._claims[id] = max(seq, self._claims.get(id, 0))

    def refresh(self) -> None:
        """Take in what other processes have written to this folder, and what reading found damaged."""
        if not self._is_writing:
            with self._lock:
                self._follow()

    @contextmanager
    def writing(self) -> Iterator[Scribe]:
        """The sole right to change the ledger's files. What is slow may be done in a thread."""
        with self._lock, self._exclusively() as scribe:
            yield scribe

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Everything added inside becomes one commit: durable first, then folded, then announced."""
        with self._lock:
            self._follow()
            if not self.store.is_writable:
                self.mend()
            transaction = Transaction(self.store, self.standing, self._own_log, self.stamp)
            with self._exclusively(transaction):
                yield transaction
                self.flush(transaction)

    def flush(self, transaction: Transaction) -> None:
        """The slow step of a transaction, on its own so that it can run off the event loop."""
        if transaction.batches and not transaction.is_durable:
            if transaction.has_skipped:
                self.store.notes.save()  # first, or a power cut would make the gap look like damage
            # Reading may just have found the ring damaged, and a commit must not cover that up.
            (self._scribe.commit if self.store.is_writable else self._scribe.seal)(transaction.batches)
            transaction.is_durable = True
            if not self._epoch.is_in_doubt:  # peers' records may fit in the ring while ours lack an epoch
                self.trouble = None

    def mend(self) -> None:
        """Sets aside whatever is known to be damaged. Peers then resend what they hold of it."""
        with self.writing() as scribe:
            self.report(mend_state_files(self.folder))
            self.store.load()
            scribe.mend()
        self._take_spare()

    def take_fleet_logs(self, batches: Sequence[Batch]) -> None:
        """How a member learns the fleet when it has no link."""
        # A round for the founder, one for the owners it names, and one for the machines that they name.
        for _ in range(3):
            with self.transaction() as transaction:
                for batch in batches:
                    with suppress(Invalid):
                        transaction.receive(batch)

    def report(self, incidents: list[str]) -> None:
        for incident in incidents:
            log.warning("%s", incident)
        self.incidents += incidents

    def _recover(self) -> None:
        if not (self.store.logs or self.store.ring.path.exists()) and self.checkpoints.spare_has_more:
            self.report(
                [f"{self.store.folder} had vanished, and the journal with it. Peers resend what they hold."]
            )
        with self.writing() as scribe:
            scribe.secure()
            scribe.tidy()
            self.report(mend_state_files(self.folder))
        if self.store.needs_mending:
            self.mend()
        elif self.checkpoints.spare_has_more:
            self._take_spare()  # the last attempt was cut off

    def _take_spare(self) -> None:
        before = fleet_count(self.store)
        self.take_fleet_logs(self.checkpoints.spare())
        if regained := fleet_count(self.store) - before:
            self.report([f"{regained} lost fleet records were taken from their spare copy."])

    @contextmanager
    def _exclusively(self, transaction: Transaction | None = None) -> Iterator[Scribe]:
        assert not self._is_writing
        if not self._writable:
            raise DiskTrouble(f"The ledger in {self.folder} is read-only. Make the folder writable.")
        if transaction is None:
            self._follow()
        self._is_writing = True
        try:
            yield self._scribe
        except OSError as error:
            trouble = f"its disk {_TROUBLES.get(error.errno or 0, f'fails ({error.strerror})')}"
            # The ring was written in advance, so records may still fit where nothing else does.
            if transaction or not self.store.is_writable or error.errno != errno.ENOSPC:
                self.trouble = trouble
            raise DiskTrouble(f"The ledger in {self.folder} cannot be written: {trouble}.") from None
        finally:
            self._is_writing = False
            self._scribe.settle()
            if self._scribe.incidents:
                self.report(self._scribe.incidents)
                self._scribe.incidents = []
            self._absorb(transaction.batches if transaction and transaction.is_durable else ())

    def _own_log(self, author: str, stream: Stream) -> LogId:
        id = LogId(author, stream, self._epoch.current())
        held = self.store.held(id)
        if self._claims and self._claims.get(id, 0) > held.seq:
            self._claims = None  # once is enough, and a peer that lies must not make us do it for ever
        elif self.standing.forks.end(id) > held.seq:
            return id
        return LogId(author, stream, self._epoch.open())

    def _follow(self) -> None:
        if self._is_shared:
            self._epoch.reread()  # another process may have abandoned it
            if self.store.follow():
                with suppress(OSError):
                    self._scribe.secure()
        self._absorb()

    def _absorb(self, at_hand: Sequence[Batch] = ()) -> None:
        """Brings standing and folds up to date with the store."""
        store, read = self.store, self._reader(at_hand)
        while store.changed:
            changed, store.changed = store.changed, set()
            is_in_doubt = self.standing.review(changed, read)
            if is_in_doubt or store.losses != self._losses:
                self.revision, self._losses = self.revision + 1, store.losses
            for folding in self._foldings:
                self._advance(folding, store.logs if is_in_doubt else changed, read, is_in_doubt)
            for listener in self.listeners:
                listener(changed)

    def _advance(
        self, folding: Folding, logs: Iterable[LogId], read: standing.Reader, is_in_doubt: bool
    ) -> None:
        if is_in_doubt:
            folding.reconsider()
        for id in sorted(logs):
            folding.advance(id, read)

    def _reader(self, at_hand: Sequence[Batch]) -> standing.Reader:
        return partial(self.store.holding_kinds, at_hand=at_hand)
