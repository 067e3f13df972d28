"""The ring: a file of 4 KiB pages, written once in advance and then lap after lap.

A card rewrites a whole page to change any of it, so each commit has pages of its own. The file never
changes size, so a commit costs the file system no bookkeeping.
"""

import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from agent_neo.ledger.record import Batch
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.durable import write_at, write_file
from agent_neo.runtime.errors import Damaged, Invalid, NeoError
from agent_neo.runtime.guarded import PAGE_BYTES, is_sound, page_of, read_page

FORMAT_VERSION = 1

_HEADER = struct.Struct("<BBHIHHHI")
_ROOM = PAGE_BYTES - 4 - _HEADER.size


class _Header(NamedTuple):
    version: int
    is_compressed: int
    ring_pages: int
    lap: int
    part: int
    parts: int  # 0 in a blank page
    length: int
    payload_crc: int  # ties the parts together, since a torn commit may leave some of its own behind


class Commit(NamedTuple):
    start: int
    end: int
    batches: Sequence[Batch]
    size_bytes: int  # before compression
    payload_crc: int


class Ring(NamedTuple):
    """One lap of the ring at `path`."""

    path: Path
    pages: int
    lap: int

    @classmethod
    def found_in(cls, path: Path, pages: Sequence[bytes], sealed_lap: int) -> Ring:
        headers = [header for number, page in enumerate(pages) if (header := _header(path, number, page))]
        laps = (header.lap if header.parts else header.lap + 1 for header in headers)
        return cls(path, headers[0].ring_pages if headers else 0, max(sealed_lap + 1, *laps, 1))

    def create(self) -> None:
        write_file(self.path, b"".join(map(self._blank, range(self.pages))))

    def append(self, start: int, batches: Sequence[Batch]) -> Commit | None:
        """Returns once the commit is on the card, or at once with None if there is no room for it."""
        payload = encode(batches)
        pages = self._framed(start, payload)
        if not pages:
            return None
        write_at(self.path, start * PAGE_BYTES, b"".join(pages))
        return Commit(start, start + len(pages), batches, len(payload), _fields(pages[0]).payload_crc)

    def take_back(self, start: int) -> None:
        """Blanks whatever an append that failed has left."""
        with self.path.open("rb", buffering=0) as file:

            def is_touched(number: int) -> bool:
                header = _header(self.path, number, read_page(file, number))
                return not header or header.lap == self.lap

            touched = list(takewhile(is_touched, range(start, self.pages)))
        self.wipe(touched, start)

    def wipe(self, numbers: Sequence[int], tail: int) -> None:
        """Makes damaged pages sound: empty commits before the tail, and blank from there on."""
        for _, run in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
            adjacent = [number for _, number in run]
            pages = (self._framed(n, encode([]))[0] if n < tail else self._blank(n) for n in adjacent)
            write_at(self.path, adjacent[0] * PAGE_BYTES, b"".join(pages))

    def read(self, start: int) -> Commit | None:
        """None for a page that this lap has not reached."""
        try:
            with self.path.open("rb", buffering=0) as file:
                return self._commit_at(start, partial(read_page, file))
        except FileNotFoundError:
            raise Damaged(f"{self.path} is missing") from None

    def still_has(self, commit: Commit | None) -> bool:
        """False once the ring has been made anew, or mended as far back as `commit`."""
        number, header = commit.start if commit else 0, None
        with suppress(FileNotFoundError), self.path.open("rb", buffering=0) as file:
            header = _header(self.path, number, read_page(file, number))
        if not header or header.ring_pages != self.pages:
            return False
        return not commit or (header.lap, header.payload_crc) == (self.lap, commit.payload_crc)

    def is_whole(self, pages: Sequence[bytes]) -> bool:
        return bool(self.pages) and all(isinstance(found, Commit) for found in self.scan(pages))

    def scan(self, pages: Sequence[bytes]) -> Iterator[Commit | int]:
        """Each commit, and the number of each page that is damaged, torn or missing."""
        number, unreached = 0, list[int]()
        while number < max(self.pages, len(pages)):
            try:
                commit = self._commit_at(number, lambda n: pages[n] if n < len(pages) else b"")
            except Damaged:
                yield number
            else:
                if commit:
                    yield from unreached  # the lap has passed them, so their writes were lost
                    yield commit
                    number, unreached = commit.end, []
                    continue
                unreached.append(number)
            number += 1

    def _commit_at(self, start: int, page_at: Callable[[int], bytes]) -> Commit | None:
        page = page_at(start)
        header = _header(self.path, start, page)
        if header and header.lap < self.lap:
            return None
        if header and (header.lap, header.part) == (self.lap, 0):
            pages = [page, *map(page_at, range(start + 1, start + header.parts))]
            if all(map(is_sound, count(start + 1), pages[1:])):
                payload = b"".join(_piece(page) for page in pages)
                if zlib.crc32(payload) == header.payload_crc:
                    with suppress(Invalid, zlib.error):
                        payload = zlib.decompress(payload) if header.is_compressed else payload
                        batches = decode(payload, list[Batch])
                        return Commit(start, start + header.parts, batches, len(payload), header.payload_crc)
        raise Damaged(f"{self.path} is damaged at byte {start * PAGE_BYTES}")

    def _framed(self, start: int, payload: bytes) -> list[bytes]:
        """No pages if they would not fit."""
        is_compressed = len(payload) > _ROOM  # within one page, it would save nothing
        if is_compressed:
            payload = zlib.compress(payload, 1)
        parts, crc, pages = -(-len(payload) // _ROOM), zlib.crc32(payload), []
        for part in range(parts if start + parts <= self.pages else 0):
            piece = payload[part * _ROOM : (part + 1) * _ROOM]
            fields = (FORMAT_VERSION, is_compressed, self.pages, self.lap, part, parts, len(piece), crc)
            pages.append(page_of(start + part, _HEADER.pack(*fields) + piece))
        return pages

    def _blank(self, number: int) -> bytes:
        return page_of(number, _HEADER.pack(FORMAT_VERSION, 0, self.pages, self.lap - 1, 0, 0, 0, 0))


def _header(path: Path, number: int, page: bytes) -> _Header | None:
    if not is_sound(number, page):
        return None
    header = _fields(page)
    if header.version != FORMAT_VERSION:
        raise NeoError(f"{path} has format version {header.version}. Upgrade Agent Neo to read it.")
    return header


def _fields(page: bytes) -> _Header:
    return _Header._make(_HEADER.unpack_from(page, 4))


def _piece(page: bytes) -> bytes:
    start = 4 + _HEADER.size
    return page[start : start + _fields(page).length]
