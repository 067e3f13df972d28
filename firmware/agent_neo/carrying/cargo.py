"""Which blobs are worth carrying: those that a host holds for other sides, and those that a node needs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from agent_neo.blobs.cid import is_cid
from agent_neo.blobs.store import BlobStore
from agent_neo.runtime import durable
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state, save_state
from agent_neo.runtime.limits import CARGO_BLOBS_MAX, CARGO_BYTES_MAX

Cid = Annotated[str, Meta(max_length=80)]
Cids = Annotated[list[Cid], Meta(max_length=CARGO_BLOBS_MAX)]

_NEEDS_FILE = "needs"


def whole_size(blobs: BlobStore, cid: str) -> int | None:
    """None unless every block is here. It reads none of them but the list."""
    if is_cid(cid):
        with suppress(NeoError, OSError):
            if blobs.damaged.isdisjoint(blocks := blobs.blocks_of(cid)):
                return sum((blobs.folder / block).stat().st_size for block in blocks)
    return None


class Cargo:
    """A host's. An empty file names each blob, so that commands need no lock to change it.

    A blob that some side lacks is named before the host has it, and is picked up wherever it is met.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "cargo"
        self._blobs = BlobStore(folder)

    def cids(self) -> list[str]:
        """The most recently needed first."""
        found = []
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                found.append((-path.stat().st_mtime_ns, path.name))
        return [cid for _, cid in sorted(found) if is_cid(cid)]

    def hold(self, cids: Iterable[str]) -> None:
        for cid in filter(is_cid, cids):
            try:
                os.utime(self._folder / cid)
            except FileNotFoundError:
                durable.write_file(self._folder / cid, b"")

    def drop(self, cids: Iterable[str]) -> None:
        for cid in filter(is_cid, cids):
            durable.remove(self._folder / cid)

    def trim(self) -> list[str]:
        """Drops the blobs that were needed longest ago, down to the limits. Returns them."""
        cids, size_bytes = self.cids(), 0
        for place, cid in enumerate(cids):
            size_bytes += whole_size(self._blobs, cid) or 0
            if size_bytes > CARGO_BYTES_MAX or place == CARGO_BLOBS_MAX:
                self.drop(cids[place:])
                return cids[place:]
        return []


def noted_needs(folder: Path) -> list[str]:
    """A node's pins when it last noted them, for one who has only its card."""
    return load_state(folder / _NEEDS_FILE, list[str]) or []


def note_needs(folder: Path, cids: list[str]) -> None:
    save_state(folder / _NEEDS_FILE, cids)
