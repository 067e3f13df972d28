"""Everything that changes a store's files. It may run in a thread; `settle` then brings the store up to date.

One rule makes each step safe against a power cut: the new is durable before the old is let go.
"""

import errno
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path

from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.storage.ring import Commit
from agent_neo.ledger.storage.segment import Name, Run, Sealed, read_directory, seal, segment_bytes
from agent_neo.ledger.storage.store import CACHE_FOLDER, Store
from agent_neo.runtime import durable, limits
from agent_neo.runtime.aside import set_aside
from agent_neo.runtime.errors import Damaged
from agent_neo.runtime.guarded import PAGE_BYTES, damaged_pages, read_pages

FIRST_RING_PAGES = 16  # a folder that is only carried to its node stays small
RING_GROWTH = 4
SMALL_SEGMENT_BYTES = 128 * limits.KIB
MERGE_SEGMENTS = 8


class Scribe:
    """`on_loss` is called before the traces of any loss are wiped."""

    def __init__(self, store: Store, on_loss: Callable[[], None]) -> None:
        self.incidents: list[str] = []
        self._store = store
        self._archive = store.archive
        self._on_loss = on_loss
        self._written: Commit | None = None
        self._reload: Callable[[], None] | None = None
        self._failed_seal_bytes = 0

    def settle(self) -> None:
        written, reload, self._written, self._reload = self._written, self._reload, None, None
        if reload:
            reload()
        elif written:
            self._store.add(written)

    def secure(self) -> None:
        """A process that was killed before its sync has left bytes that look safe, and are not yet."""
        store = self._store
        if store.ring.pages:
            durable.write_at(store.ring.path, 0, b"")
        if self._archive.segments:
            durable.sync_folder(self._archive.folder)
        durable.make_folder(store.folder)
        durable.sync_folder(store.folder)

    def tidy(self) -> None:
        """Deletes what interrupted writes left behind."""
        store, archive = self._store, self._archive
        for folder in (store.folder, archive.folder, store.folder / CACHE_FOLDER):
            durable.sweep(folder)
        for name in archive.superseded:
            durable.remove(archive.folder / str(name))

    def commit(self, batches: Sequence[Batch]) -> None:
        store = self._store
        with store.busy:
            if not self._failed_seal_bytes and store.lap_bytes < limits.LAP_BYTES_MAX:
                self._written = store.ring.append(store.tail, batches)
            if not self._written:
                self.seal(batches)

    def seal(self, extra: Sequence[Batch] = ()) -> None:
        """Ends the lap. `extra` is committed with it."""
        store, ring = self._store, self._store.ring
        with store.busy:
            if self._failed_seal_bytes:  # sealing is costly, so see first whether it is worth another try
                self.secure()
                if shutil.disk_usage(store.folder).free < self._failed_seal_bytes:
                    raise OSError(errno.ENOSPC, "No space left on device")
            pages, bad = read_pages(ring.path), list[int]()

            def batches() -> Iterator[Batch]:
                for found in ring.scan(pages):
                    if isinstance(found, Commit):
                        yield from found.batches
                    else:
                        bad.append(found)

            sealed = segment_bytes(seal(chain(batches(), extra)))
            if bad:
                self._set_aside_pages(pages, sorted(bad), store.tail)
            # If the write fails, the segment may be there all the same, and then this lap is closed.
            self._failed_seal_bytes = len(sealed)
            durable.write_file(self._archive.folder / str(Name(ring.lap, ring.lap, 0)), sealed)
            self._failed_seal_bytes, self._reload = 0, store.load
            with suppress(OSError, Damaged):  # the commit stands without these
                pages_wanted = min(ring.pages * RING_GROWTH, limits.RING_PAGES_MAX)
                if bad or ring.pages < pages_wanted:
                    ring._replace(pages=pages_wanted, lap=ring.lap + 1).create()
                self._merge()
                self._archive.save_catalog()

    def mend(self) -> None:
        """Call it with the store freshly loaded."""
        store, archive = self._store, self._archive
        with store.busy:
            self._reload = store.load
            self._mend_ring()
            for first, last in store.missing_laps.ranges:
                self._on_loss()
                durable.write_file(archive.folder / str(Name(first, last, 0)), segment_bytes([]))
                self.incidents.append(f"A file of {archive.folder} had vanished.")
            for name in sorted(archive.suspects):
                self._rewrite([name])
            store.notes.save()

    def drop(self, spare: Mapping[LogId, Spans], excess_bytes: int) -> dict[LogId, Spans]:
        """Drops runs that lie within `spare` from the oldest segments, until `excess_bytes` are freed."""
        store, dropped = self._store, dict[LogId, Spans]()

        def can_go(run: Run) -> bool:
            return not run.spans - spare.get(run.log, NONE)

        with store.busy:
            for name, segment in list(self._archive.segments.items()):
                if excess_bytes > 0 and any(
                    h.spans & spare.get(log, NONE) for log, h in segment.summary.items()
                ):
                    going = []
                    with suppress(Damaged), self._archive.opened(name) as file:
                        going = [run for run, _ in read_directory(file) if can_go(run)]
                    for run in going:
                        dropped[run.log] = dropped.get(run.log, NONE) | run.spans
                        store.notes.add("dropped", run.log, run.spans)
                        excess_bytes -= run.length
                    if going:
                        store.notes.save()  # first, or a power cut would make this look like damage
                        self._rewrite([name], can_go)
        return dropped

    def _mend_ring(self) -> None:
        store, ring = self._store, self._store.ring
        pages = read_pages(ring.path) if ring.path.exists() else []
        if store.bad_pages:
            self._set_aside_pages(pages, store.bad_pages, store.tail)
        if not ring.pages:
            self._on_loss()
            durable.remove(self._archive.catalog)  # the names that it knows may be used again
            ring._replace(pages=FIRST_RING_PAGES).create()
        elif len(pages) > ring.pages:
            durable.write_file(ring.path, b"".join(pages[: ring.pages]))
        ring.wipe([number for number in store.bad_pages if number < ring.pages], store.tail)

    def _set_aside_pages(self, pages: Sequence[bytes], bad: Sequence[int], tail: int) -> None:
        path = self._store.ring.path
        if bad[0] <= tail:
            self._on_loss()  # a torn commit cannot be told from an acknowledged one that has since rotted
        copy = self._set_aside(path, (pages[number] for number in bad if number < len(pages)))
        what = "was damaged" if bad[0] < tail else "ended in a torn or damaged commit"
        self.incidents.append(f"{path} {what}, from byte {bad[0] * PAGE_BYTES}. Those bytes are in {copy}.")

    def _merge(self) -> None:
        """Small files waste most of their pages, and their short runs compress badly."""
        sizes = {name: segment.size_bytes for name, segment in self._archive.segments.items()}
        for is_small, adjacent in groupby(sizes, key=lambda name: sizes[name] < SMALL_SEGMENT_BYTES):
            names = list(adjacent)[-2 * MERGE_SEGMENTS :]
            while names and sizes[names[0]] > sum(sizes[name] for name in names[1:]):
                names.pop(0)  # it is not worth rewriting yet
            if is_small and len(names) >= MERGE_SEGMENTS:
                self._rewrite(names)

    def _rewrite(self, names: Sequence[Name], can_go: Callable[[Run], bool] = lambda run: False) -> None:
        folder = self._archive.folder
        kept = [one for name in names for one in self._salvage(name) if not can_go(one.run)]
        short = sorted((one for one in kept if one.run.is_short), key=lambda one: one.run.first_seq)
        runs = chain((one for one in kept if not one.run.is_short), seal(one.opened() for one in short))
        name = Name(names[0].first_lap, names[-1].last_lap, max(name.generation for name in names) + 1)
        self._reload = self._reload or self._store.load_archive
        durable.write_file(folder / str(name), segment_bytes(runs))
        for old in names:
            durable.remove(folder / str(old))

    def _salvage(self, name: Name) -> list[Sealed]:
        """The runs that can be read. If anything is amiss, the file is set aside."""
        path, notes = self._archive.folder / str(name), self._store.notes
        found, is_whole = list[Sealed](), False
        with suppress(Damaged), self._archive.opened(name) as file:
            directory = read_directory(file)
            for run, offset in directory:
                try:
                    found.append(Sealed(run, file.read(offset, run.length)))
                except Damaged:
                    notes.add("lost", run.log, run.spans)
            is_whole = len(found) == len(directory)
        if not is_whole:
            self._on_loss()
            for log, held in self._archive.segments[name].summary.items():
                salvaged = (one.run.spans.ranges[0] for one in found if one.run.log == log)
                notes.add("lost", log, held.spans - Spans.joining(salvaged))
            notes.save()
        if path.exists() and damaged_pages(path):
            copy = self._set_aside(path, read_pages(path))
            outcome = "Its parity has repaired it" if is_whole else "Some of its records are lost"
            self.incidents.append(f"{path} was damaged. {outcome}, and the old file is in {copy}.")
        return found

    def _set_aside(self, path: Path, pages: Iterable[bytes]) -> Path:
        return set_aside(self._store.folder.parent, path.name, b"".join(pages))
