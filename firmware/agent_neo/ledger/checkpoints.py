"""What a ledger saves beside its records: the state of its folds, and a spare copy of the fleet logs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agent_neo.ledger.folding import Checkpoint, Folding, JournalFold
from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.storage.audit import SPARE_FOLDER, is_sound_on_card
from agent_neo.ledger.storage.store import CACHE_FOLDER, Store
from agent_neo.runtime.guarded import load_state, save_state

CHECKPOINT_AFTER_RECORDS = 20_000


class Checkpoints:
    def __init__(self, store: Store, foldings: Sequence[Folding]) -> None:
        self._store = store
        self._foldings = foldings
        self._spare = store.folder.parent / SPARE_FOLDER / "fleet"
        self._spare_stamp: tuple[int, int] | None = None
        self._spare_spans: dict[LogId, Spans] = {}

    @property
    def are_due(self) -> bool:
        return self._spare_is_due() or bool(self._due(CHECKPOINT_AFTER_RECORDS))

    @property
    def spare_has_more(self) -> bool:
        """Whether it has records that the ledger has lost."""
        return any(spans - self._store.held(log).spans for log, spans in self._spared().items())

    def resume(self, folding: Folding) -> None:
        if isinstance(folding.fold, JournalFold) and (saved := load_state(self._path(folding), Checkpoint)):
            folding.resume(saved)

    def spare(self) -> list[Batch]:
        """Without its enrolment and an address or two, a member could not even ask its peers for the rest."""
        return load_state(self._spare, list[Batch]) or []

    def prepare(self, *, all_folds: bool = False) -> Callable[[], None]:
        """Takes the state now. Returns the step that writes it, which may run in a thread."""
        due = self._due(1 if all_folds else CHECKPOINT_AFTER_RECORDS)
        if all_folds:  # a checkpoint may have been lost since it was saved
            due += [one for one in self._due(0) if one not in due and not self._is_saved(one)]
        unsaved = {folding: folding.unsaved for folding in due}
        files: dict[Path, object] = {self._path(folding): folding.checkpoint() for folding in due}
        if self._spare_is_due():
            held = fleet_batches(self._store)
            only_spared = [batch for batch in self.spare() if batch.spans - self._store.held(batch.log).spans]
            files[self._spare] = held + only_spared

        def write() -> None:
            try:
                for path, value in files.items():
                    save_state(path, value)
            except OSError:
                for folding, count in unsaved.items():  # or a prune would take them for saved
                    folding.unsaved += count
                raise
            self._spare_stamp = None
            self._store.notes.save()

        return write

    def _due(self, unsaved: int) -> list[Folding]:
        return [one for one in self._foldings if one.unsaved >= unsaved and isinstance(one.fold, JournalFold)]

    def _spare_is_due(self) -> bool:
        spared, logs = self._spared(), self._store.logs
        return any(logs[log].spans - spared.get(log, NONE) for log in logs if log.stream == "fleet")

    def _spared(self) -> dict[LogId, Spans]:
        """Read from the file itself, which a power cut or damage may have left behind the ledger."""
        stamp = None
        with suppress(FileNotFoundError):
            status = self._spare.stat()
            stamp = (status.st_ino, status.st_mtime_ns)
        if not stamp or stamp != self._spare_stamp:
            spans: dict[LogId, Spans] = {}
            for batch in self.spare():
                spans[batch.log] = spans.get(batch.log, NONE) | batch.spans
            self._spare_stamp, self._spare_spans = stamp, spans
        return self._spare_spans

    def _is_saved(self, folding: Folding) -> bool:
        return is_sound_on_card(self._path(folding))

    def _path(self, folding: Folding) -> Path:
        return self._store.folder / CACHE_FOLDER / type(folding.fold).__name__.lower()


def fleet_count(store: Store) -> int:
    return sum(held.spans.count for log, held in store.logs.items() if log.stream == "fleet")


def fleet_batches(store: Store) -> list[Batch]:
    return [batch for log in sorted(store.logs) if log.stream == "fleet" for batch in store.batches(log)]
