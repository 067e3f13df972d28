"""Everything that changes a store's files. It may run in a thread; `settle` then brings the store up to date.

One rule makes each step safe against a power cut: the new is durable before the old is let go.
"""

import errno
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path

from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.storage.audit import SPARE_FOLDER, require_known_versions
from agent_neo.ledger.storage.ring import Commit, Ring
from agent_neo.ledger.storage.segment import Name, Run, Sealed, read_directory, seal, segment_bytes
from agent_neo.ledger.storage.store import CACHE_FOLDER, Store
from agent_neo.runtime import durable, limits
from agent_neo.runtime.aside import set_aside
from agent_neo.runtime.errors import Damaged
from agent_neo.runtime.guarded import PAGE_BYTES, damaged_pages, join_pages, read_pages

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
        self._is_secure = False
        self._failed_at: tuple[Ring, int] | None = None  # where a commit may lie that was not acknowledged
        self._unsure_seal = Name(0, 0, 0)  # it failed, but its file is there, and so that lap is closed

    def settle(self) -> None:
        written, reload, self._written, self._reload = self._written, self._reload, None, None
        if reload:
            reload()
        elif written:
            self._store.add(written)

    def secure(self) -> None:
        """A sync that failed, or a process killed before one, leaves bytes that look safe and are not yet."""
        store, self._is_secure = self._store, False
        if store.ring.pages:
            durable.write_at(store.ring.path, 0, b"")
        if self._archive.folder.exists():
            durable.sync_folder(self._archive.folder)
        durable.make_folder(store.folder)
        durable.sync_folder(store.folder)
        self._is_secure = True

    def tidy(self) -> None:
        """Deletes what interrupted writes left behind, and makes durable those that had all but finished."""
        store, archive, home = self._store, self._archive, self._store.folder.parent
        require_known_versions(home)
        beside = [path for path in (store.folder / CACHE_FOLDER, home / SPARE_FOLDER) if path.is_dir()]
        for folder in (home, *beside, *filter(Path.is_dir, home.glob("blobs/*"))):
            durable.sync_folder(folder)  # whoever finds a file there will not write it again
        for folder in (store.folder, archive.folder, *beside):
            durable.sweep(folder)
        for name in archive.superseded:
            durable.remove(archive.folder / str(name))

    def commit(self, batches: Sequence[Batch]) -> None:
        store = self._store
        with store.busy:
            try:
                if self._failed_at or not self._is_secure:
                    self._get_over_failure(batches)
                if store.lap_bytes < limits.LAP_BYTES_MAX and self._unsure_seal.last_lap != store.ring.lap:
                    self._append(batches)
            except OSError as error:
                self._note_failure(error)
                raise
            if not self._written:
                self.seal(batches)

    def seal(self, extra: Sequence[Batch] = ()) -> None:
        """Ends the lap. `extra` is committed with it."""
        store, ring = self._store, self._store.ring
        with self._changing(extra):
            # Sealing is costly, so see first whether it is worth another try.
            if self._failed_seal_bytes and shutil.disk_usage(store.folder).free < self._failed_seal_bytes:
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
            self._close_lap(sealed)
            with suppress(OSError, Damaged), self._changing():  # the commit stands without these
                pages_wanted = min(ring.pages * RING_GROWTH, limits.RING_PAGES_MAX)
                if bad or ring.pages < pages_wanted:
                    ring._replace(pages=pages_wanted, lap=ring.lap + 1).create()
                else:  # the ring must know that the lap is over, or the loss of its segment would not show
                    ring._replace(lap=ring.lap + 1).wipe([0], 0)
                if not store.missing_laps:  # a merged segment would seem to cover them
                    self._merge()
                self._archive.save_catalog()

    def mend(self) -> None:
        """Call it with the store freshly loaded."""
        store, archive = self._store, self._archive
        with self._changing():
            self._reload = store.load
            if store.has_lost:
                self._on_loss()
                store.notes.save()  # while there are still traces of what was lost
            self._mend_ring()
            # Under the old name, the empty file would be taken for the one that the catalog knows.
            generation = max((name.generation + 1 for name in archive.vanished), default=0)
            for first, last in store.missing_laps.ranges:
                self._on_loss()
                durable.write_file(archive.folder / str(Name(first, last, generation)), segment_bytes([]))
                self.incidents.append(f"A file of {archive.folder} had vanished.")
            for name in sorted(archive.suspects):
                self._rewrite([name])
            store.notes.save()
            store.has_lost = False

    def drop(self, spare: Mapping[LogId, Spans], excess_bytes: int) -> dict[LogId, Spans]:
        """Drops runs that lie within `spare` from the oldest segments, until `excess_bytes` are freed."""
        store, dropped = self._store, dict[LogId, Spans]()

        def can_go(run: Run) -> bool:
            return not run.spans - spare.get(run.log, NONE)

        with self._changing():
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

    @contextmanager
    def _changing(self, batches: Sequence[Batch] = ()) -> Iterator[None]:
        with self._store.busy:
            try:
                self._get_over_failure(batches)
                yield
            except OSError as error:
                self._note_failure(error)
                raise

    def _note_failure(self, error: OSError) -> None:
        self._is_secure = False
        if isinstance(error, FileNotFoundError):
            self._reload = self._store.load  # which will call for mending

    def _get_over_failure(self, batches: Sequence[Batch]) -> None:
        """Nothing may be built on what a failed write has left."""
        store = self._store
        if self._failed_at == (store.ring, store.tail):
            if store.is_writable:  # else it is mended like any torn commit
                store.ring.take_back(store.tail)
        elif self._failed_at and any(batch.spans & store.held(batch.log).spans for batch in batches):
            self._failed_at = None  # a reload has found it whole, since these were signed for its positions
            raise OSError(errno.EIO, "a failed write has turned up")
        if not self._is_secure:
            self.secure()
        if self._unsure_seal.last_lap != store.ring.lap:
            self._failed_at = None

    def _append(self, batches: Sequence[Batch]) -> None:
        ring, tail = self._store.ring, self._store.tail
        try:
            self._written = ring.append(tail, batches)
        except OSError:
            self._failed_at = (ring, tail)
            with suppress(OSError):
                ring.take_back(tail)
            durable.forget_cached(
                ring.path
            )  # after a failed sync, the kernel may hold what the card does not
            raise

    def _close_lap(self, sealed: bytes) -> None:
        store, folder, unsure = self._store, self._archive.folder, self._unsure_seal
        is_retry = unsure.last_lap == store.ring.lap
        name = Name(store.ring.lap, store.ring.lap, unsure.generation + 1 if is_retry else 0)
        try:
            durable.write_file(folder / str(name), sealed)
        except OSError:
            self._failed_seal_bytes, self._unsure_seal = len(sealed), name
            self._failed_at = (store.ring, store.tail)
            if not (folder / str(name)).exists():  # then smaller commits may still go into the ring
                self._unsure_seal = unsure
            raise
        self._failed_seal_bytes, self._failed_at, self._reload = 0, None, store.load
        if is_retry:
            with suppress(OSError):
                durable.remove(folder / str(unsure))

    def _mend_ring(self) -> None:
        store, ring = self._store, self._store.ring
        pages = read_pages(ring.path) if ring.path.exists() else []
        if store.bad_pages:
            self._set_aside_pages(pages, store.bad_pages, store.tail)
        if not ring.pages:
            was_used = bool(self._archive.segments) or (store.folder / "anchor").exists()
            self._on_loss()
            durable.remove(self._archive.catalog)  # the names that it knows may be used again
            ring._replace(pages=FIRST_RING_PAGES).create()
            if not store.bad_pages and was_used:
                self.incidents.append(f"{ring.path} had vanished, with any records that were not yet sealed.")
        elif store.bad_pages:
            if len(pages) > ring.pages:
                durable.write_file(ring.path, join_pages(pages[: ring.pages]))
            ring.wipe([number for number in store.bad_pages if number < ring.pages], store.tail)
            if not ring.is_whole(read_pages(ring.path)):  # or we would mend it for ever
                raise OSError(errno.EIO, "it does not keep what is written")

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
        found, unreadable = self._read_runs(name)
        is_damaged = path.exists() and bool(damaged_pages(path))
        if unreadable != [] and not is_damaged:  # a read that failed once is no reason to give records up
            found, unreadable = self._read_runs(name)
        is_whole = unreadable == []
        if not is_whole:
            self._on_loss()
            for run in unreadable or ():
                notes.add("lost", run.log, run.spans)
            for log, held in self._archive.segments[name].summary.items():
                salvaged = (one.run.spans.ranges[0] for one in found if one.run.log == log)
                notes.add("lost", log, held.spans - Spans.joining(salvaged))
            notes.save()
        if not path.exists():
            self.incidents.append(f"{path} had vanished.")
        elif is_damaged or not is_whole:
            copy = self._set_aside(path, read_pages(path))
            outcome = "Its parity has repaired it" if is_whole else "Some of its records are lost"
            self.incidents.append(f"{path} was damaged. {outcome}, and the old file is in {copy}.")
        return found

    def _read_runs(self, name: Name) -> tuple[list[Sealed], list[Run] | None]:
        """Those that can be read, and those that cannot: None if even that cannot be told."""
        found, unreadable = list[Sealed](), list[Run]()
        with suppress(Damaged), self._archive.opened(name) as file:
            for run, offset in read_directory(file):
                try:
                    one = Sealed(run, file.read(offset, run.length))
                    if name in self._archive.suspects:
                        one.opened()  # sound pages may hold columns that are not
                    found.append(one)
                except Damaged:
                    unreadable.append(run)
            return found, unreadable
        return [], None

    def _set_aside(self, path: Path, pages: Iterable[bytes]) -> Path:
        return set_aside(self._store.folder.parent, path.name, join_pages(pages))
