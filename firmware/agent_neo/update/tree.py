"""A release as a Merkle tree. The leaves are blocks of its files, each checked and fetched alone."""

import os
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal

from msgspec import Struct

from agent_neo.blobs.cid import block_cid, list_blocks
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.limits import BLOCK_BYTES
from agent_neo.update.release import FILES, TREE, release_in

BYTECODE = "__pycache__"


class File(Struct, frozen=True, array_like=True):
    path: str  # with forward slashes
    is_executable: bool
    size_bytes: int
    blocks: tuple[str, ...]


class Tree(Struct, frozen=True, array_like=True):
    version: Literal[1]
    files: tuple[File, ...]  # by path

    @property
    def cid(self) -> str:
        """That of its encoding, as a blob."""
        blocks = blocks_of(BytesIO(encode(self)))
        return blocks[0] if len(blocks) == 1 else list_blocks(list(blocks))[0]


def blocks_of(source: BinaryIO) -> tuple[str, ...]:
    return tuple(map(block_cid, iter(partial(source.read, BLOCK_BYTES), b"")))


def scan(files: Path) -> Tree:
    """Of any folder. Bytecode is a cache, and no part of it."""
    found = []
    for path in files.rglob("*"):
        if path.is_file() and BYTECODE not in (name := path.relative_to(files)).parts:
            with path.open("rb") as source:
                status = os.fstat(source.fileno())
                found.append(
                    File(name.as_posix(), bool(status.st_mode & 0o100), status.st_size, blocks_of(source))
                )
    return Tree(1, tuple(sorted(found, key=lambda file: file.path)))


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
    """Reads every file of the release in a folder."""
    for file in tree.files:
        try:
            with (folder / FILES / file.path).open("rb") as source:
                if blocks_of(source) != file.blocks:
                    yield file
        except OSError:
            yield file
