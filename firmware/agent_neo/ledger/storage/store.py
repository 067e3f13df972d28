"""Every batch that a replica holds, wherever it lies. Reading never fails: damage is stepped around."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import ALL, Spans
from agent_neo.ledger.storage.archive import Archive, Place
from agent_neo.ledger.storage.index import NOTHING, Held, Index
from agent_neo.ledger.storage.notes import Notes
from agent_neo.ledger.storage.ring import Commit, Ring
from agent_neo.ledger.storage.segment import Run
from agent_neo.runtime.errors import Damaged
from agent_neo.runtime.guarded import PAGE_BYTES, read_pages
from agent_neo.runtime.limits import PUSH_BYTES_MAX, RUNS_CACHED_MAX
from agent_neo.runtime.recent import Recent

CACHE_FOLDER = "cache"

Wanted = Callable[[Run], bool]


class Store:
    """`lock` keeps out other processes. `busy` is held by whichever of our threads is writing."""

    def __init__(self, folder: Path, lock: AbstractContextManager[Any]) -> None:
        self.folder = folder
        self.busy = threading.RLock()
        self.archive = Archive(folder / "sealed", folder / CACHE_FOLDER / "catalog")
        self.notes = Notes(folder / "notes")
        self.logs: dict[LogId, Held] = {}
        #: The logs that have grown or shrunk since someone last emptied this.
        self.changed: set[LogId] = set()
        self.losses = 0
        #: Records have gone that were here, and nobody has acted on that yet.
        self.has_lost = False
        self._lock = lock
        self._runs = Recent[Place, Batch](RUNS_CACHED_MAX)
        self.load()

    @property
    def is_writable(self) -> bool:
        """Whether the ring is sound, and no file that could hold the head of a log is beyond reading."""
        return bool(self.ring.pages) and not (self.bad_pages or self._is_blind)

    @property
    def needs_mending(self) -> bool:
        return not self.is_writable or self.has_lost or bool(self.archive.suspects)

    @property
    def size_bytes(self) -> int:
        return self.archive.size_bytes + self.ring.pages * PAGE_BYTES

    def held(self, log: LogId) -> Held:
        return self.logs.get(log, NOTHING)

    def gaps(self, log: LogId) -> Spans:
        """Records that are known to exist, and are neither here nor dropped on purpose."""
        held, notes = self.held(log), self.notes
        return (
            (Spans.of(log.first_seq, held.seq) | notes.get("lost", log))
            - held.spans
            - notes.get("dropped", log)
        )

    def missing(self) -> dict[LogId, Spans]:
        """The gaps that damage made."""
        notes, missing = self.notes, {}
        for log in self.logs.keys() | notes.logs("lost"):
            if self.held(log).spans != Spans.of(1, self.held(log).seq) or notes.get("lost", log):
                never_here = notes.get("skipped", log) - notes.get("arrived", log) - notes.get("lost", log)
                missing[log] = self.gaps(log) - never_here - notes.get("forgiven", log)
        return {log: spans for log, spans in sorted(missing.items()) if spans}

    def batches(self, log: LogId, spans: Spans = ALL, wanted: Wanted | None = None) -> Iterator[Batch]:
        """In order, and with no record twice. The last may run on past `spans`."""
        seq: int | None = 1
        while seq and (seq := (self.held(log).spans & spans).next_from(seq)):
            found = self._at(log, seq, wanted)
            if isinstance(found, Batch):
                yield found.starting_at(seq)
            seq = found.last_seq + 1 if found else seq

    def holding_kinds(
        self, log: LogId, spans: Spans, kinds: Collection[str], at_hand: Sequence[Batch] = ()
    ) -> Iterable[Batch]:
        """The batches that may hold any of `kinds`. Those of the latest commit need not be read back."""
        latest = [batch for batch in at_hand if batch.log == log]
        if spans == Spans.joining([(batch.first_seq, batch.last_seq) for batch in latest]):
            return [batch for batch in latest if batch.may_hold(kinds)]
        stored = self.batches(log, spans, lambda run: any(kind in kinds for kind in run.kinds))
        return (batch for batch in stored if batch.may_hold(kinds))

    def batch_at(self, log: LogId, seq: int) -> Batch | None:
        while seq in self.held(log).spans:
            if isinstance(found := self._at(log, seq, None), Batch):
                return found
        return None

    def hash_at(self, log: LogId, seq: int) -> bytes | None:
        if seq == self.held(log).seq > 0:
            return self.held(log).hash
        batch = self.batch_at(log, seq)
        return batch.hash_at(seq) if batch else None

    def load(self) -> None:
        # The ring first: if it is sealed meanwhile, the archive then has all that it held.
        path, pages = self.folder / "ring", []
        with suppress(FileNotFoundError):
            pages = read_pages(path)
        self.archive.load()
        self.notes.reload()  # last: a writer notes what it drops before it drops it
        self.ring = Ring.found_in(path, pages, self.archive.last_lap)
        self.tail = self.lap_bytes = 0
        self.bad_pages: list[int] = []
        self._ring_index, self._ring_logs = Index[tuple[int, int]](), dict[LogId, Held]()
        self._commit: Commit | None = None
        self._last: Commit | None = None
        for found in self.ring.scan(pages):
            if isinstance(found, Commit):
                self._index(found)
            else:
                self.bad_pages.append(found)
        self.bad_pages.sort()
        self._recount()

    def load_archive(self) -> None:
        self.archive.load()
        self._recount()

    def follow(self) -> bool:
        """Takes in what other processes have written. Returns whether there was anything."""
        start = self.tail
        with suppress(Damaged):
            if not self.archive.has_changed() and self.ring.still_has(self._last):
                while self.tail < self.ring.pages and (commit := self.ring.read(self.tail)):
                    self.add(commit)
                return self.tail != start
        self.load()
        return True

    def add(self, commit: Commit) -> None:
        if commit.start == self.tail:  # else a reload has seen it already
            if commit.size_bytes <= PUSH_BYTES_MAX:
                self._commit = commit  # it is about to be read back, for peers
            for log in sorted(self._index(commit)):
                self.logs[log] = self.held(log) | self._ring_logs[log]
                self._note_change(log)

    def _note_change(self, log: LogId) -> None:
        self.changed.add(log)
        if skipped := self.notes.get("skipped", log):  # or damage to them would pass for their never coming
            self.notes.add("arrived", log, skipped & self.held(log).spans)

    def _index(self, commit: Commit) -> set[LogId]:
        self.tail, self.lap_bytes = commit.end, self.lap_bytes + commit.size_bytes
        self._last = Commit(commit.start, commit.end, (), commit.size_bytes, commit.payload_crc)
        for position, batch in enumerate(commit.batches):
            log, first, last = batch.log, batch.first_seq, batch.last_seq
            self._ring_index.add(log, first, last, (commit.start, position))
            self._ring_logs[log] = self._ring_logs.get(log, NOTHING) | Held(
                Spans.of(first, last), last, batch.hash
            )
        return {batch.log for batch in commit.batches}

    def _recount(self) -> None:
        archive = self.archive
        self.missing_laps = archive.missing_laps(self.ring.lap)
        self._is_blind = bool(self.missing_laps) or not all(
            one.size_bytes for one in archive.segments.values()
        )
        for log in self.logs | self.archive.logs | self._ring_logs:
            before = self.held(log)
            now = self.archive.logs.get(log, NOTHING) | self._ring_logs.get(log, NOTHING)
            if now.spans != before.spans:
                self.logs[log] = now | before._replace(spans=now.spans)
                self._note_change(log)
                self.losses += self._note_loss(log, before.spans)
        for segment in archive.vanished.values():
            for log, held in segment.summary.items():
                self._note_loss(log, held.spans)

    def _note_loss(self, log: LogId, once_held: Spans) -> bool:
        lost = once_held - self.held(log).spans - self.notes.get("dropped", log)
        self.has_lost |= bool(lost - self.notes.get("lost", log))
        self.notes.add("lost", log, lost)
        return bool(lost)

    def _at(self, log: LogId, seq: int, wanted: Wanted | None) -> Batch | Run | None:
        """A run if it is not wanted. None if it could not be read, in which case what is held has changed."""
        in_ring = seq in self._ring_logs.get(log, NOTHING).spans and self._ring_index.find(log, seq)
        try:
            if in_ring:
                start, position = in_ring
                if not self._commit or self._commit.start != start:
                    self._commit = self.ring.read(start)
                # Another process may have mended the ring, and put something else there.
                for batch in self._commit.batches[position : position + 1] if self._commit else ():
                    if batch.log == log and batch.first_seq <= seq <= batch.last_seq:
                        return batch
                raise Damaged("the ring has lost a commit")
            place = self.archive.find(log, seq)
            if wanted and not wanted(place.run):
                return place.run
            return self._runs.get(place) or self._runs.put(place, self.archive.read(place))
        except Damaged:
            with self._lock, self.busy:  # it may only have been moved, by a writer
                self.load()
            return None
