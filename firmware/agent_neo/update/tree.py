"""A release as a Merkle tree. Its leaves are the blocks of its files, each checked and fetched alone."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import filterfalse, pairwise
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct

from agent_neo.blobs.cid import block_cid, list_blocks
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.durable import forget_cached
from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.limits import (
    BLOCK_BYTES,
    MIB,
    RELEASE_BYTES_MAX,
    RELEASE_FILES_MAX,
    RELEASE_FOLDERS_MAX,
    RELEASE_LISTING_BYTES_MAX,
    RELEASE_PATH_BYTES_MAX,
)
from agent_neo.update.release import FILES, TREE, Release, release_in

BYTECODE = "__pycache__"
# These bound the memory of a listing, which a node must read before it can know that it was signed.

_UNSOUND = re.compile(rf"[\x00-\x1f\\:\ud800-\udfff]|(\A|/)(\.{{0,2}}|{BYTECODE})(/|\Z)")


class File(Struct, frozen=True, array_like=True):
    path: str  # with forward slashes
    is_executable: bool
    size_bytes: int
    blocks: tuple[str, ...]

    @property
    def mode(self) -> int:
        return 0o755 if self.is_executable else 0o644


class Tree(Struct, frozen=True, array_like=True):
    version: Literal[1]
    files: tuple[File, ...]  # by path

    @property
    def cid(self) -> str:
        """That of its encoding, as a blob."""
        blocks = blocks_of(BytesIO(encode(self)))
        return blocks[0] if len(blocks) == 1 else list_blocks(list(blocks))[0]

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)


def is_sound_path(path: str) -> bool:
    """Whether it names a file inside the release, on any system."""
    return not _UNSOUND.search(path) and len(path.encode()) <= RELEASE_PATH_BYTES_MAX


def check_listing(files: Sequence[File], release: Release) -> None:
    """Raises `Invalid` unless they fit in one folder, and amount to what was signed."""
    if (len(files), sum(file.size_bytes for file in files)) != (release.file_count, release.size_bytes):
        raise Invalid("it lists other files than were signed")
    _check_paths([file.path for file in files])


def _check_paths(paths: Sequence[str]) -> None:
    for path in filterfalse(is_sound_path, paths):
        raise Invalid(
            f"the path {path!r} is over {RELEASE_PATH_BYTES_MAX} bytes, or is not one that all systems allow"
        )
    if sum(len(path.encode()) for path in paths) > RELEASE_LISTING_BYTES_MAX:
        raise Invalid(f"its paths come to over {RELEASE_LISTING_BYTES_MAX:,} bytes")
    if any(one >= other for one, other in pairwise(paths)):
        raise Invalid("its files are out of order, or one is listed twice")
    for path in folders_of(paths).intersection(paths):
        raise Invalid(f"{path!r} is both a file and a folder")


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
        if len(folders) > RELEASE_FOLDERS_MAX:
            raise Invalid(f"it has over {RELEASE_FOLDERS_MAX:,} folders")
    return folders


def blocks_of(source: BinaryIO) -> tuple[str, ...]:
    return tuple(map(block_cid, iter(partial(source.read, BLOCK_BYTES), b"")))


def scan(files: Path) -> Tree:
    """Of any folder. Bytecode is a cache, and no part of it. Raises `Invalid` if no release could be it."""
    found, size_bytes = [], 0
    for name, status in _walk(files):
        if not stat.S_ISREG(status.st_mode):
            raise Invalid(f"{name} is a link or a device, where only a file or a folder may be")
        found.append(name)
        size_bytes += status.st_size
        if len(found) > RELEASE_FILES_MAX or size_bytes > RELEASE_BYTES_MAX:
            raise Invalid(f"it has over {RELEASE_FILES_MAX:,} files or {RELEASE_BYTES_MAX // MIB:,} MiB")
    paths = sorted(found)
    _check_paths(paths)
    return Tree(1, tuple(_read(files / path, path) for path in paths))


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    for entry in list(os.scandir(folder)):
        if not entry.is_dir(follow_symlinks=False):
            yield prefix + entry.name, entry.stat(follow_symlinks=False)
        elif entry.name != BYTECODE:
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/")


def _read(path: Path, name: str) -> File:
    with path.open("rb") as source:
        status = os.fstat(source.fileno())
        is_executable = sys.platform != "win32" and bool(status.st_mode & 0o100)  # there it goes by the name
        return File(name, is_executable, status.st_size, blocks_of(source))


def holds(path: Path, file: File) -> bool:
    """Whether what is at `path` has the content and the mode of `file`."""
    try:
        status = path.lstat()
        is_alike = stat.S_ISREG(status.st_mode) and status.st_size == file.size_bytes
        return is_alike and _read(path, file.path) == file
    except OSError:
        return False


def tree_in(folder: Path) -> Tree:
    """Of the release in a folder. Raises `Damaged` unless it is the one that the label names."""
    try:
        tree, release = decode((folder / TREE).read_bytes(), Tree), release_in(folder)
    except OSError, Invalid:
        raise Damaged(f"{folder / TREE} is damaged") from None
    if release is None or tree.cid != release.cid:
        raise Damaged(f"{folder / TREE} is damaged")
    return tree


def damaged_files(folder: Path, tree: Tree) -> Iterator[File]:
    """Reads every file of the release in a folder, from the card."""
    for file in tree.files:
        path = folder / FILES / file.path
        if path.is_file():  # opening a pipe would wait for ever
            forget_cached(path)
        if not holds(path, file):
            yield file
