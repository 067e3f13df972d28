"""A release laid flat: a listing of its files, then their contents, end to end.

A patch turns one such string of bytes into another, so it needs no words for renaming, adding or removing.
"""

import os
import struct
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO

from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.limits import RELEASE_FILES_MAX, RELEASE_LISTING_BYTES_MAX, RELEASE_PATH_BYTES_MAX
from agent_neo.update.release import Release
from agent_neo.update.tree import File, Tree, check_listing

_ENTRY = struct.Struct("<I?")  # size in bytes, is executable; then the path and a line feed


def listing_of(tree: Tree) -> bytes:
    listing = bytearray()
    for file in tree.files:
        listing += _ENTRY.pack(file.size_bytes, file.is_executable) + file.path.encode() + b"\n"
    return bytes(listing)


def read_listing(flat: BinaryIO, release: Release) -> list[File]:
    """With no blocks yet. Raises `Invalid` unless the files could be those of `release`."""
    files, paths_bytes = [], 0
    for _ in range(min(release.file_count, RELEASE_FILES_MAX)):
        entry, line = flat.read(_ENTRY.size), flat.readline(RELEASE_PATH_BYTES_MAX + 1)
        paths_bytes += len(line) - 1
        if not line.endswith(b"\n") or paths_bytes > RELEASE_LISTING_BYTES_MAX:
            raise Invalid("its listing is cut short, or its paths are too long")
        size_bytes, is_executable = _ENTRY.unpack(entry)
        files.append(File(line[:-1].decode(errors="surrogateescape"), is_executable, size_bytes, ()))
    check_listing(files, release)
    return files


class Flat:
    """Reads any part of a release's flat form from its files."""

    def __init__(self, files: Path, tree: Tree) -> None:
        self._files = files
        self._listing = listing_of(tree)
        self._paths = [os.fsencode(file.path) for file in tree.files]  # text can take four times the room
        #: Where each file starts, and then where the last one ends.
        self.starts = list(accumulate((file.size_bytes for file in tree.files), initial=len(self._listing)))
        self.size_bytes = self.starts[-1]

    def read(self, start: int, end: int) -> bytes:
        pieces = [self._listing[start:end]]
        start += len(pieces[0])
        while start < end:
            index = bisect_right(self.starts, start) - 1
            length = min(end, self.starts[index + 1]) - start
            pieces.append(
                self._read_file(os.fsdecode(self._paths[index]), start - self.starts[index], length)
            )
            start += length
        return b"".join(pieces)

    def _read_file(self, path: str, offset: int, length: int) -> bytes:
        try:
            with open(f"{self._files}/{path}", "rb") as file:
                file.seek(offset)
                piece = file.read(length)
        except OSError as error:
            raise Damaged(f"{self._files / path} cannot be read: {error.strerror}") from None
        if len(piece) < length:
            raise Damaged(f"{self._files / path} is cut short")
        return piece
