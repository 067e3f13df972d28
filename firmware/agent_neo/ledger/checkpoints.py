"""What a ledger saves beside its records: the state of its folds, and a spare copy of the fleet logs."""

from collections.abc import Callable, Sequence
from pathlib import Path

from agent_neo.ledger.folding import Checkpoint, Folding, JournalFold
from agent_neo.ledger.record import Batch
from agent_neo.ledger.storage.audit import SPARE_FOLDER
from agent_neo.ledger.storage.store import CACHE_FOLDER, Store
from agent_neo.runtime.guarded import load_state, save_state

CHECKPOINT_AFTER_RECORDS = 20_000


class Checkpoints:
    def __init__(self, store: Store, foldings: Sequence[Folding]) -> None:
        self._store = store
        self._foldings = foldings
        self._spare = store.folder.parent / SPARE_FOLDER / "fleet"
        self._spared_count = fleet_count(store)

    @property
    def are_due(self) -> bool:
        return self._spare_is_due() or bool(self._due(CHECKPOINT_AFTER_RECORDS))

    def resume(self, folding: Folding) -> None:
        if isinstance(folding.fold, JournalFold) and (saved := load_state(self._path(folding), Checkpoint)):
            folding.resume(saved)

    def spare(self) -> list[Batch]:
        """Without its enrolment and an address or two, a member could not even ask its peers for the rest."""
        return load_state(self._spare, list[Batch]) or []

    def prepare(self, *, all_folds: bool = False) -> Callable[[], None]:
        """Takes the state now. Returns the step that writes it, which may run in a thread."""
        due = self._due(1 if all_folds else CHECKPOINT_AFTER_RECORDS)
        files: dict[Path, object] = {self._path(folding): folding.checkpoint() for folding in due}
        count = fleet_count(self._store)
        if self._spare_is_due():
            files[self._spare] = fleet_batches(self._store)

        def write() -> None:
            for path, value in files.items():
                save_state(path, value)
            self._store.notes.save()
            self._spared_count = count

        return write

    def _due(self, unsaved: int) -> list[Folding]:
        return [one for one in self._foldings if one.unsaved >= unsaved and isinstance(one.fold, JournalFold)]

    def _spare_is_due(self) -> bool:
        count = fleet_count(self._store)
        return count > (self._spared_count if self._spare.exists() else 0)

    def _path(self, folding: Folding) -> Path:
        return self._store.folder / CACHE_FOLDER / type(folding.fold).__name__.lower()


def fleet_count(store: Store) -> int:
    return sum(held.spans.count for log, held in store.logs.items() if log.stream == "fleet")


def fleet_batches(store: Store) -> list[Batch]:
    return [batch for log in sorted(store.logs) if log.stream == "fleet" for batch in store.batches(log)]
