"""Files that notice any damage, and outlive the loss of a page. docs/format.md specifies the bytes.

Each 4 KiB page has a checksum, and each stripe of pages a parity page. Stripes interleave, so that a
run of bad pages costs each stripe only one.
"""

import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import lru_cache
from hashlib import sha256
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import Damaged, Invalid, NeoError
from agent_neo.runtime.limits import RING_PAGES_MAX

PAGE_BYTES = 4096
STRIPE_PAGES = 32
FORMAT_VERSION = 1

_MAGIC = b"NEOGUARD"
_HEADER = struct.Struct("<8sIQ")  # magic, version, bytes of content
_ROOM = PAGE_BYTES - 4


def guard(content: bytes) -> bytes:
    stream = _HEADER.pack(_MAGIC, FORMAT_VERSION, len(content)) + content
    pages = [page_of(start // _ROOM, stream[start : start + _ROOM]) for start in range(0, len(stream), _ROOM)]
    stripes = _stripes(len(pages))
    return b"".join([*pages, *(_xor(pages[stripe::stripes]) for stripe in range(stripes))])


class GuardedFile:
    """Raises `Damaged` for what parity cannot bring back, and `FileNotFoundError` for no file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_repaired = False
        self._file = path.open("rb", buffering=0)
        try:
            self.stored_bytes = os.fstat(self._file.fileno()).st_size
            self._pages = _data_pages(self.stored_bytes // PAGE_BYTES)  # until the header can say
            magic, version, self.size = _HEADER.unpack(self._read(0, _HEADER.size))
            if (magic, version) != (_MAGIC, FORMAT_VERSION):
                raise NeoError(f"{path} has format version {version}. Upgrade Agent Neo to read it.")
            self._pages = -(-(_HEADER.size + self.size) // _ROOM)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        return self._read(_HEADER.size + offset, self.size - offset if length is None else length)

    def _read(self, offset: int, length: int) -> bytes:
        first, start = divmod(offset, _ROOM)
        pages = map(self._page, range(first, -(-(offset + length) // _ROOM)))
        return b"".join(page[4:] for page in pages)[start : start + length]

    def _page(self, number: int) -> bytes:
        page = self._raw(number)
        if not is_sound(number, page) and self._pages > 0:
            stripes = _stripes(self._pages)
            others = (other for other in range(number % stripes, self._pages, stripes) if other != number)
            page = _xor(map(self._raw, [*others, self._pages + number % stripes]))
            self.has_repaired = True
        if not is_sound(number, page):
            raise Damaged(f"{self.path} is damaged at byte {number * PAGE_BYTES}")
        return page

    def _raw(self, number: int) -> bytes:
        return read_page(self._file, number)


def read_page(file: BinaryIO, number: int) -> bytes:
    """Empty where the card cannot read it, which no checksum passes."""
    try:
        file.seek(number * PAGE_BYTES)
        return file.read(PAGE_BYTES)
    except OSError:
        return b""


def read_pages(path: Path) -> list[bytes]:
    with path.open("rb", buffering=PAGE_BYTES) as file:
        count = -(-os.fstat(file.fileno()).st_size // PAGE_BYTES)
        return [read_page(file, number) for number in range(count)]


def join_pages(pages: Iterable[bytes]) -> bytes:
    """A page that could not be read becomes zeros, so that the others keep their places."""
    return b"".join(page or bytes(PAGE_BYTES) for page in pages)


def read_guarded(path: Path) -> bytes:
    with closing(GuardedFile(path)) as file:
        return file.read()


def damaged_pages(path: Path) -> list[int]:
    """Every page, parity included, that is not as it was written."""
    pages = read_pages(path)
    try:
        whole = guard(read_guarded(path))
    except Damaged:
        return [n for n in range(_data_pages(len(pages))) if not is_sound(n, pages[n])] or [len(pages)]
    right = (whole[start : start + PAGE_BYTES] for start in range(0, len(whole), PAGE_BYTES))
    return [number for number, (page, due) in enumerate(zip_longest(pages, right)) if page != due]


def pack_state(value: object) -> bytes:
    return guard(zlib.compress(encode(value), 1))


def save_state(path: Path, value: object) -> None:
    write_file(path, pack_state(value))


def load_state[T](path: Path, shape: type[T]) -> T | None:
    """None if it is missing or lost."""
    with suppress(FileNotFoundError, Damaged, Invalid, zlib.error):
        return decode(zlib.decompress(read_guarded(path)), shape)
    return None


def _stripes(pages: int) -> int:
    return -(-pages // STRIPE_PAGES)


def _data_pages(all_pages: int) -> int:
    return all_pages * STRIPE_PAGES // (STRIPE_PAGES + 1)


def page_of(number: int, piece: bytes) -> bytes:
    piece = piece.ljust(_ROOM, b"\0")
    return _checksum(number, piece) + piece


def is_sound(number: int, page: bytes) -> bool:
    return len(page) == PAGE_BYTES and page[:4] == _checksum(number, page[4:])


def _checksum(number: int, piece: bytes) -> bytes:
    """It depends on the page's number, so that a page which lands in the wrong place is not believed."""
    return zlib.crc32(piece, _crc_start(number)).to_bytes(4, "little")


@lru_cache(RING_PAGES_MAX)
def _crc_start(number: int) -> int:
    """Hashed, because a CRC is linear: pages 0, 1 and 2 XORed together would pass as page 3."""
    return int.from_bytes(sha256(number.to_bytes(4, "little")).digest()[:4], "little")


def _xor(pages: Iterable[bytes]) -> bytes:
    total = 0
    for page in pages:
        total ^= int.from_bytes(page, "little")
    return total.to_bytes(PAGE_BYTES, "little")
