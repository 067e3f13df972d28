"""Serves the blocks of releases straight from their folders."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from agent_neo.blobs.cid import list_blocks, matches
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Damaged
from agent_neo.runtime.limits import BLOCK_BYTES
from agent_neo.update.release import FILES, TREE, release_in
from agent_neo.update.tree import blocks_of, tree_in


class _Index:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[str, tuple[str, int]] = {}  # a path, and which block of it
        self._lists: dict[str, bytes] = {}
        with suppress(Damaged):
            tree = tree_in(folder)
            tree_blocks = blocks_of(BytesIO(encode(tree)))
            self._lists.update([list_blocks(list(tree_blocks))])
            self._add(TREE, tree_blocks)
            for file in tree.files:
                self._add(f"{FILES}/{file.path}", file.blocks)

    def _add(self, path: str, blocks: Iterable[str]) -> None:
        for number, cid in enumerate(blocks):
            self._places[cid] = path, number

    def block(self, cid: str) -> bytes | None:
        if cid not in self._places:
            return self._lists.get(cid)
        path, number = self._places[cid]
        return block_at(self._folder / path, number, cid)


def block_at(path: Path, number: int, cid: str) -> bytes | None:
    """None unless that block of the file is `cid`."""
    try:
        with path.open("rb") as file:
            file.seek(number * BLOCK_BYTES)
            block = file.read(BLOCK_BYTES)
    except OSError:
        return None
    return block if matches(cid, block) else None


class Lender:
    def __init__(self, folders: Callable[[], Iterable[Path]]) -> None:
        self._folders = folders
        self._indexes: dict[Path, tuple[object, _Index]] = {}

    def block(self, cid: str) -> bytes | None:
        """Of a file, or of a tree as a blob. Quick enough for the event loop; the caller checks the hash."""
        for folder in self._folders():
            if (index := self._index_of(folder)) and (block := index.block(cid)):
                return block
        return None

    def forget(self) -> None:
        """Frees the index, which the next call builds again."""
        self._indexes.clear()

    def _index_of(self, folder: Path) -> _Index | None:
        """Built again when the folder gets another release, or its tree is mended."""
        try:
            tree_status, release = (folder / TREE).stat(), release_in(folder)
        except OSError:
            return None
        state = release, tree_status.st_ino, tree_status.st_mtime_ns
        known = self._indexes.get(folder)
        if known is None or known[0] != state:
            known = self._indexes[folder] = state, _Index(folder)
        return known[1]
