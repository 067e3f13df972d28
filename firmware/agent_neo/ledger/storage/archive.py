"""The folder of segments, as a reader sees it. Its files never change, so what is known of one stays true."""

import errno
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage.index import NOTHING, Index
from agent_neo.ledger.storage.segment import (
    Name,
    Run,
    Sealed,
    Summary,
    read_directory,
    read_summary,
    summarise,
)
from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.guarded import GuardedFile, load_state, save_state
from agent_neo.runtime.limits import DIRECTORIES_CACHED_MAX
from agent_neo.runtime.recent import Recent

CATALOG_EVERY = 16  # new segments


class Segment(NamedTuple):
    size_bytes: int
    summary: Summary


class Place(NamedTuple):
    name: Name
    run: Run
    offset: int


class Archive:
    def __init__(self, folder: Path, catalog: Path) -> None:
        self.folder = folder
        self.segments: dict[Name, Segment] = {}  # oldest first
        self.superseded: list[Name] = []
        self.suspects: set[Name] = set()  # those that need mending
        self.vanished: dict[Name, Segment] = {}  # those that were known, and whose laps no file covers
        self.logs: Summary = {}
        self.catalog = catalog
        self._known = dict(load_state(catalog, list[tuple[Name, Segment]]) or ())
        self._uncatalogued = 0
        self._listing: set[str] | None = None
        self._index = Index[Name]()
        self._directories = Recent[Name, Index[Place]](DIRECTORIES_CACHED_MAX)
        self._unreadable: set[tuple[Name, int]] = set()

    @property
    def last_lap(self) -> int:
        return next(reversed(self.segments)).last_lap if self.segments else 0

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self.segments.values())

    def missing_laps(self, current_lap: int) -> Spans:
        """Even a segment with nothing left in it is kept, so that a lost file shows."""
        return Spans.of(1, current_lap - 1) - Spans.joining(name[:2] for name in self.segments)

    def has_changed(self) -> bool:
        return self._list() != self._listing

    def load(self) -> None:
        while True:
            self._listing = self._list()
            live: list[Name] = []
            names = sorted(
                filter(None, map(Name.parse, self._listing)), key=lambda n: (n.first_lap, -n.generation)
            )
            for name in names:
                if not live or name.last_lap > live[-1].last_lap:
                    live.append(name)
            self.segments = {name: self._known.get(name) or self._meet(name) for name in live}
            if not self.has_changed():  # else a writer was rewriting files as we read them
                break
        laps = Spans.joining(name[:2] for name in live)
        gone = {name: known for name, known in self._known.items() if name not in self.segments}
        self.vanished = {name: known for name, known in (self.vanished | gone).items() if name[0] not in laps}
        self._known = dict(self.segments)
        self.superseded = [name for name in names if name not in self.segments]
        self.suspects &= self.segments.keys()
        self._reindex()

    def save_catalog(self) -> None:
        """A cache of the summaries, so that starting need not open every file."""
        if self._uncatalogued >= CATALOG_EVERY:
            self._uncatalogued = 0
            save_state(self.catalog, [item for item in self.segments.items() if item[0] not in self.suspects])

    def find(self, log: LogId, seq: int) -> Place:
        name = self._index.find(log, seq)
        assert name
        try:
            place = (self._directories.get(name) or self._read_directory(name)).find(log, seq)
            if place is None:
                raise Damaged(f"{self.folder / str(name)} lacks a record that it should hold")
        except Damaged:
            self._keep_only(name, [])
            raise
        return place

    def read(self, place: Place) -> Batch:
        name, run, offset = place
        try:
            with self.opened(name) as file:
                return Sealed(run, file.read(offset, run.length)).opened()
        except Damaged:
            self._unreadable.add((name, offset))
            self._keep_only(name, [])
            with suppress(Damaged):
                self._read_directory(name)
            raise

    @contextmanager
    def opened(self, name: Name) -> Iterator[GuardedFile]:
        try:
            with closing(GuardedFile(self.folder / str(name))) as file:
                yield file
                if file.has_repaired:
                    self.suspects.add(name)
        except (OSError, Invalid) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOENT, errno.EIO, errno.EBADMSG):
                raise  # such as too many open files, which is no fault of this one
            raise Damaged(f"{self.folder / str(name)} cannot be read: {error}") from None

    def _list(self) -> set[str]:
        try:
            return set(os.listdir(self.folder))
        except FileNotFoundError:
            return set()

    def _meet(self, name: Name) -> Segment:
        self._uncatalogued += 1
        try:
            with self.opened(name) as file:
                return Segment(file.stored_bytes, read_summary(file))
        except Damaged:
            self.suspects.add(name)
            return Segment(0, {})

    def _read_directory(self, name: Name) -> Index[Place]:
        with self.opened(name) as file:
            places = [Place(name, *entry) for entry in read_directory(file)]
        readable = [place for place in places if (name, place.offset) not in self._unreadable]
        if len(readable) < len(places):
            self._keep_only(name, [place.run for place in readable])
        index = Index[Place]()
        for place in readable:
            index.add(place.run.log, place.run.first_seq, place.run.last_seq, place)
        return self._directories.put(name, index)

    def _keep_only(self, name: Name, runs: list[Run]) -> None:
        self.suspects.add(name)
        self.segments[name] = self._known[name] = Segment(self.segments[name].size_bytes, summarise(runs))
        self._reindex()

    def _reindex(self) -> None:
        self._index, self.logs = Index[Name](), {}
        for name, segment in self.segments.items():
            for log, held in segment.summary.items():
                self.logs[log] = self.logs.get(log, NOTHING) | held
                for first, last in held.spans.ranges:
                    self._index.add(log, first, last, name)
