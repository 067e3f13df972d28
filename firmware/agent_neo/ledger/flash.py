"""The ledger's file: commits that each start on a 4 KiB block. docs/ledger.md specifies the bytes.

A card rewrites a whole block to change any of it, so a commit that shared a block with an earlier one
would put acknowledged records at risk in a power cut.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_neo.ledger.record import Batch
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import Invalid, NeoError

FORMAT_VERSION = 1
BLOCK_BYTES = 4096

_FILE_MAGIC = b"NEOLEDGR"
_FILE_HEADER = struct.Struct("<8sII")  # magic, version, CRC-32 of those two
_COMMIT_MAGIC = b"NEOC"
_COMMIT_HEADER = struct.Struct("<4sII")  # magic, payload bytes, CRC-32
_sync_data = getattr(os, "fdatasync", os.fsync)  # macOS and Windows have only the second


@dataclass(frozen=True, slots=True)
class Commit:
    start: int
    end: int
    batches: Sequence[Batch]


@dataclass(frozen=True, slots=True)
class Damage:
    """Whole blocks that hold no valid commit: worn, garbled, or torn by a power cut."""

    start: int
    end: int


def _whole_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _first_block(version: int) -> bytes:
    checksum = zlib.crc32(_FILE_MAGIC + version.to_bytes(4, "little"))
    return _FILE_HEADER.pack(_FILE_MAGIC, version, checksum).ljust(BLOCK_BYTES, b"\0")


def _checksum(offset: int, length: int, padded_payload: bytes) -> int:
    """Covers the offset, so that a block which lands in the wrong place is not believed."""
    return zlib.crc32(padded_payload, zlib.crc32(struct.pack("<QI", offset, length)))


def _frame(offset: int, batches: Sequence[Batch]) -> bytes:
    payload = encode(batches)
    padded = payload.ljust(_whole_blocks(_COMMIT_HEADER.size + len(payload)) - _COMMIT_HEADER.size, b"\0")
    return _COMMIT_HEADER.pack(_COMMIT_MAGIC, len(payload), _checksum(offset, len(payload), padded)) + padded


class LedgerFile:
    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path = path
        if writable and not path.exists():
            write_file(path, _first_block(FORMAT_VERSION))
        try:
            # Two handles, because commits are written from a thread while the loop reads.
            self._reader = path.open("rb", buffering=0)
            self._writer = path.open("r+b", buffering=0) if writable else None
        except OSError as error:
            raise NeoError(f"The ledger {path} cannot be opened: {error.strerror}.") from None

    def close(self) -> None:
        self._reader.close()
        if self._writer:
            self._writer.close()

    def scan(self, offset: int) -> Iterator[Commit | Damage]:
        """Everything from `offset` to the end of the file, with no byte left out."""
        size = os.fstat(self._reader.fileno()).st_size
        if offset == 0:
            yield self._scan_first_block()
            offset = BLOCK_BYTES
        damaged_from = None
        while offset < size:
            commit = self._commit_at(offset, size)
            if commit is None:
                damaged_from = damaged_from or offset
                offset += BLOCK_BYTES
                continue
            if damaged_from:
                yield Damage(damaged_from, offset)
                damaged_from = None
            yield commit
            offset = commit.end
        if damaged_from:
            yield Damage(damaged_from, offset)

    def read(self, offset: int) -> Sequence[Batch]:
        commit = self._commit_at(offset, os.fstat(self._reader.fileno()).st_size)
        if commit is None:
            raise NeoError(f"{self.path} is damaged at byte {offset}. Run `neoctl ledger verify`.")
        return commit.batches

    def append(self, offset: int, batches: Sequence[Batch]) -> Commit:
        """Returns only once the commit is on the card."""
        assert self._writer
        frame = _frame(offset, batches)
        try:
            self._write(offset, frame)
        except OSError as error:
            self._writer.truncate(offset)
            raise NeoError(f"The ledger {self.path} cannot be written: {error.strerror}.") from None
        return Commit(offset, offset + len(frame), batches)

    def set_aside(self, damage: Damage, copy: Path) -> None:
        """Keep the damaged bytes in `copy`, and put empty commits in their place."""
        write_file(copy, self._read(damage.start, damage.end - damage.start))
        offsets = range(damage.start, damage.end, BLOCK_BYTES)
        blocks = (_frame(offset, []) if offset else _first_block(FORMAT_VERSION) for offset in offsets)
        self._write(damage.start, b"".join(blocks))

    def _scan_first_block(self) -> Commit | Damage:
        block = self._read(0, BLOCK_BYTES)
        _, version, _ = _FILE_HEADER.unpack_from(block.ljust(_FILE_HEADER.size))
        if version != FORMAT_VERSION and block.startswith(_first_block(version)[: _FILE_HEADER.size]):
            raise NeoError(f"{self.path} has format version {version}. Upgrade Agent Neo to read it.")
        return Commit(0, BLOCK_BYTES, []) if block == _first_block(FORMAT_VERSION) else Damage(0, BLOCK_BYTES)

    def _commit_at(self, offset: int, size: int) -> Commit | None:
        block = self._read(offset, BLOCK_BYTES)
        if len(block) < BLOCK_BYTES:
            return None
        magic, length, checksum = _COMMIT_HEADER.unpack_from(block)
        end = offset + _whole_blocks(_COMMIT_HEADER.size + length)
        if magic != _COMMIT_MAGIC or end > size:
            return None
        padded = block[_COMMIT_HEADER.size :]
        if end > offset + BLOCK_BYTES:
            padded += self._reader.read(end - offset - BLOCK_BYTES)
        if _checksum(offset, length, padded) != checksum:
            return None
        try:
            return Commit(offset, end, decode(memoryview(padded)[:length], list[Batch]))
        except Invalid:
            return None

    def _read(self, offset: int, length: int) -> bytes:
        self._reader.seek(offset)
        return self._reader.read(length)

    def _write(self, offset: int, data: bytes) -> None:
        assert self._writer
        self._writer.seek(offset)
        rest = memoryview(data)
        while rest:
            rest = rest[self._writer.write(rest) :]
        _sync_data(self._writer.fileno())
