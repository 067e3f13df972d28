"""What a replica knows of records beyond the records themselves. Every note only ever grows."""

from pathlib import Path
from typing import Literal

from agent_neo.ledger.record import LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.runtime.guarded import load_state, save_state

#: collected: a host holds them. dropped: given up on purpose, and not wanted back.
#: skipped: they had not arrived when later ones did. arrived: they were skipped, and came after all.
#: lost: they were here, and were damaged. forgiven: the owner has accepted that they are missing.
Note = Literal["collected", "dropped", "skipped", "arrived", "lost", "forgiven"]


class Notes:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: dict[tuple[Note, LogId], Spans] = {}
        self.is_saved = True
        self.reload()

    def get(self, note: Note, log: LogId) -> Spans:
        return self._notes.get((note, log), NONE)

    def logs(self, note: Note) -> set[LogId]:
        return {log for kind, log in list(self._notes) if kind == note}

    def add(self, note: Note, log: LogId, spans: Spans) -> None:
        if spans - self.get(note, log):
            self._notes[note, log] = self.get(note, log) | spans
            self.is_saved = False

    def reload(self) -> None:
        entries = load_state(self._path, list[tuple[Note, LogId, Spans]]) or ()
        saved = {(note, log): spans for note, log, spans in entries}
        for key, spans in saved.items():
            if spans - self.get(*key):
                self._notes[key] = self.get(*key) | spans
        if saved != self._notes.copy():  # as when the file has been lost
            self.is_saved = False

    def save(self) -> None:
        if not self.is_saved:
            self.reload()  # another command may have added some
            self.is_saved = True
            try:
                save_state(self._path, [(*key, spans) for key, spans in list(self._notes.items())])
            except OSError:
                self.is_saved = False
                raise
