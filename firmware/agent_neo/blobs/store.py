"""Blocks on disk, a file each. Whatever is read is checked against its name first."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from agent_neo.blobs.cid import block_cid, is_cid, is_single_block, list_blocks, listed_blocks, matches
from agent_neo.runtime.aside import DAMAGED_FOLDER, set_aside
from agent_neo.runtime.durable import forget_cached, remove, sync_folder, write_file
from agent_neo.runtime.errors import BadInput, NeoError, Unavailable
from agent_neo.runtime.guarded import read_pages
from agent_neo.runtime.limits import BLOB_BYTES_MAX, BLOCK_BYTES, MIB


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "blobs" / "v1"
        self._aside = folder / DAMAGED_FOLDER
        #: The blocks that were found damaged, and have yet to be set aside.
        self.damaged: set[str] = set()
        #: Gives the blocks that are kept elsewhere on the card, and so need no copy here.
        self.lender: Callable[[str], bytes | None] = lambda cid: None

    def block(self, cid: str) -> bytes | None:
        """None if absent or damaged: a damaged model often runs without an error."""
        if not is_cid(cid):
            return None
        try:
            data = (self.folder / cid).read_bytes()
        except FileNotFoundError:
            lent = self.lender(cid)
            return lent if lent is not None and matches(cid, lent) else None
        except OSError:
            data = None
        if data is not None and matches(cid, data):
            return data
        self.damaged.add(cid)
        return None

    def files(self) -> list[Path]:
        return list(self.folder.glob("*"))

    def audit(self, cid: str) -> None:
        forget_cached(self.folder / cid)
        self.block(cid)

    def set_aside(self, cid: str) -> Path | None:
        """Where the damaged block now is. None if it has been mended or evicted meanwhile."""
        path, copy = self.folder / cid, None
        if self.block(cid) is None and path.exists():
            copy = set_aside(self.folder.parent.parent, cid, b"".join(read_pages(path)))
            remove(path)
        self.damaged.discard(cid)
        return copy

    def lost(self) -> set[str]:
        """The blocks that were set aside, and have been neither replaced nor given up."""
        names = (copy.stem for copy in self._aside.glob("*.*"))
        return {cid for cid in names if is_cid(cid) and not (self.folder / cid).exists()}

    def give_up(self, cid: str) -> None:
        for copy in list(self._aside.glob(f"{cid}.*")):
            if copy.stem == cid:
                os.replace(copy, f"{copy}.accepted")
                sync_folder(self._aside)

    def touch(self, cid: str) -> bool:
        """Whether the block is here and sound. If so, it counts as newly used."""
        if self.block(cid) is None:
            return False
        with suppress(OSError):
            os.utime(self.folder / cid)
        return True

    def put_block(self, cid: str, data: bytes) -> str:
        assert is_cid(cid)
        try:
            if not self.touch(cid):
                if cid in self.damaged:
                    self.set_aside(cid)
                write_file(self.folder / cid, data)
        except OSError as error:
            if cid not in self.damaged:
                with suppress(OSError):
                    remove(self.folder / cid)  # if only the last sync failed, the next call would trust it
            raise NeoError(f"{self.folder} cannot be written: {error.strerror}.") from None
        return cid

    def put(self, data: bytes) -> str:
        return self.put_stream(BytesIO(data))

    def put_stream(self, source: BinaryIO) -> str:
        cids: list[str] = []
        for block in iter(partial(source.read, BLOCK_BYTES), b""):
            if len(cids) == BLOB_BYTES_MAX // BLOCK_BYTES:
                raise BadInput(f"A blob holds at most {BLOB_BYTES_MAX // MIB} MiB.")
            cids.append(self.put_block(block_cid(block), block))
        return cids[0] if len(cids) == 1 else self.put_block(*list_blocks(cids))

    def blocks_of(self, cid: str) -> list[str]:
        return [cid] if is_single_block(cid) else listed_blocks(self._require(cid))

    def stream(self, cid: str) -> Iterator[bytes]:
        return map(self._require, self.blocks_of(cid))

    def read(self, cid: str) -> bytes:
        return b"".join(self.stream(cid))

    def needed_by(self, blobs: Iterable[str]) -> set[str]:
        blocks = set(blobs)
        for cid in list(blocks):
            with suppress(NeoError):
                blocks.update(self.blocks_of(cid))
        return blocks

    def evict(
        self, pinned: Iterable[str], quota_bytes: float, unused_since_ms: int, now_ms: float = math.inf
    ) -> None:
        """Delete the least recently used blocks that no pinned blob needs, down to the quota."""
        keep = self.needed_by(pinned)
        spare = []
        for path in self.files():
            if path.name not in keep:
                with suppress(FileNotFoundError):  # another command may be evicting too
                    status = path.stat()
                    used_ms = status.st_mtime_ns // 1_000_000
                    is_from_before_a_reboot = used_ms > now_ms + 60_000  # which set the clock back
                    spare.append((0 if is_from_before_a_reboot else used_ms, status.st_size, path))
        excess = sum(size for _, size, _ in spare) - quota_bytes
        for used_ms, size, path in sorted(spare):
            if excess <= 0 or used_ms > unused_since_ms:
                break
            remove(path)
            excess -= size

    def _require(self, cid: str) -> bytes:
        data = self.block(cid)
        if data is None:
            raise Unavailable(f"the block {cid} is missing or damaged")
        return data
