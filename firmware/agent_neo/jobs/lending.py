"""Serves a job's packs straight from a duty's files, so that no recording is written to the card twice."""

import struct
from collections.abc import Callable, Sequence
from functools import partial

from agent_neo.blobs.cid import block_cid, list_blocks
from agent_neo.jobs.request import InputList, Pack, in_packs
from agent_neo.metabolism.duties.folder import File, Folder
from agent_neo.runtime.codec import encode
from agent_neo.runtime.limits import BLOCK_BYTES

_LIST_OF_ONE_BIN32 = struct.Struct(">2sI")  # how msgpack starts a pack of one large input


class Loan:
    """Making one reads every file, and so belongs in a thread. It raises `OSError`."""

    def __init__(self, folder: Folder, files: Sequence[File]) -> None:
        self._folder = folder
        self._blocks: dict[str, Callable[[], bytes]] = {}
        self.is_broken = False
        packs = [Pack(self._name(pack), len(pack)) for pack in in_packs(files, lambda file: file.size_bytes)]
        self.inputs = InputList(1, packs, [file.path.decode(errors="backslashreplace") for file in files], [])

    def block(self, cid: str) -> bytes | None:
        try:
            return self._blocks[cid]() if cid in self._blocks else None
        except OSError:
            self.is_broken = True
            return None

    def _name(self, pack: list[File]) -> str:
        whole_bytes = _LIST_OF_ONE_BIN32.size + pack[0].size_bytes
        if whole_bytes <= BLOCK_BYTES:
            return self._add(lambda: encode([self._folder.read(file) for file in pack]))
        parts = (partial(self._part, pack[0], start) for start in range(0, whole_bytes, BLOCK_BYTES))
        cid, listing = list_blocks(list(map(self._add, parts)))
        self._blocks[cid] = lambda: listing
        return cid

    def _part(self, file: File, start: int) -> bytes:
        header = _LIST_OF_ONE_BIN32.pack(b"\x91\xc6", file.size_bytes)
        if start == 0:
            return header + self._folder.read(file, 0, BLOCK_BYTES - len(header))
        return self._folder.read(file, start - len(header), BLOCK_BYTES)

    def _add(self, read: Callable[[], bytes]) -> str:
        self._blocks[cid := block_cid(read())] = read
        return cid
