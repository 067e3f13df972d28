"""Serves the blocks of releases straight from their folders."""

from collections.abc import Callable, Iterable
from pathlib import Path


class Lender:
    def __init__(self, folders: Callable[[], Iterable[Path]]) -> None:
        self._folders = folders

    def block(self, cid: str) -> bytes | None:
        """Of a file, or of a tree as a blob. Quick enough for the event loop; the caller checks the hash."""
        raise NotImplementedError

    def forget(self) -> None:
        """Frees the index, which the next call builds again."""
        raise NotImplementedError
