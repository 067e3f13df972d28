"""A stream of bytes, encrypted under a passphrase. docs/backup.md specifies the file.

Every piece has one size, so a file that was cut short can be told from one that was changed.
"""

import os
import struct
import zlib
from collections.abc import Callable
from typing import BinaryIO

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from agent_neo.identity.keystore import SCRYPT_COST_MAX, stretch
from agent_neo.runtime.errors import BadInput, Damaged, NeoError

MAGIC = b"NEOVAULT"
FORMAT_VERSION = 1
SCRYPT_COST = 2**17
PIECE_BYTES = 64 * 1024

_OVERHEAD_BYTES = sodium.crypto_secretstream_xchacha20poly1305_ABYTES
_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_FINAL = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_push = sodium.crypto_secretstream_xchacha20poly1305_push
_pull = sodium.crypto_secretstream_xchacha20poly1305_pull

_LEAD = struct.Struct("<8sI")  # magic, version: the same in every version
_TERMS = struct.Struct("<4sI16s24s")  # label, scrypt's cost, salt, the stream's nonce
HEADER_BYTES = _LEAD.size + _TERMS.size + _OVERHEAD_BYTES + 4
SEALED_PIECE_BYTES = PIECE_BYTES + _OVERHEAD_BYTES


class Encrypter:
    """`label` is four letters that anyone can read, and nobody can change. Call `finish` at the end."""

    def __init__(self, write: Callable[[bytes], object], passphrase: str, label: str) -> None:
        self._write = write
        self._pending = bytearray()
        self._state = sodium.crypto_secretstream_xchacha20poly1305_state()
        salt = os.urandom(16)
        key = _key(passphrase, salt, SCRYPT_COST)
        nonce = sodium.crypto_secretstream_xchacha20poly1305_init_push(self._state, key)
        header = _LEAD.pack(MAGIC, FORMAT_VERSION) + _TERMS.pack(label.encode(), SCRYPT_COST, salt, nonce)
        header += _push(self._state, b"", header, _MORE)
        write(header + _checksum(header))

    def write(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) >= PIECE_BYTES:
            self._write(_push(self._state, bytes(self._pending[:PIECE_BYTES]), None, _MORE))
            del self._pending[:PIECE_BYTES]

    def finish(self) -> None:
        self._write(_push(self._state, bytes(self._pending).ljust(PIECE_BYTES, b"\0"), None, _FINAL))


class Decrypter:
    """`unlock`, `read`, then `finish`: only that shows that the file is whole."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file = file
        self._offset = 0
        self._pending = bytearray()
        self._has_ended = False
        self._state = sodium.crypto_secretstream_xchacha20poly1305_state()
        self._header = self._sound_header()
        label, self._cost, self._salt, self._nonce = _TERMS.unpack_from(self._header, _LEAD.size)
        self.label: str = label.decode("latin-1")
        if not 2 <= self._cost <= SCRYPT_COST_MAX or self._cost.bit_count() != 1:
            raise self.damaged(f"asks for a scrypt cost of {self._cost:,}, which no backup has")

    def unlock(self, passphrase: str) -> None:
        key = _key(passphrase, self._salt, self._cost)
        sodium.crypto_secretstream_xchacha20poly1305_init_pull(self._state, self._nonce, key)
        try:
            _pull(self._state, self._header[-_OVERHEAD_BYTES:], self._header[:-_OVERHEAD_BYTES])
        except CryptoError:
            raise NeoError(
                f"That passphrase does not open {self.name}. Give the one that the backup was made with."
            ) from None

    def read(self, size: int) -> bytes:
        while len(self._pending) < size and not self._has_ended:
            self._pending += self._next_piece()
        data = bytes(self._pending[:size])
        del self._pending[:size]
        return data

    def finish(self) -> None:
        while padding := self.read(PIECE_BYTES):
            if any(padding):
                raise self.damaged("holds more than can be read as files")
        if self._take(1):
            raise self.damaged(f"has bytes added after its end, at byte {self._offset - 1:,}")

    def damaged(self, how: str) -> Damaged:
        return Damaged(f"{self.name} {how}. Use another copy of the backup.")

    def _sound_header(self) -> bytes:
        found = self._take(HEADER_BYTES)
        # With the lead as it should be, so that a flipped bit is not taken for another format.
        header = _LEAD.pack(MAGIC, FORMAT_VERSION) + found[_LEAD.size : -4]
        is_ours = len(found) == HEADER_BYTES and _checksum(header) == found[-4:]
        if is_ours and found.startswith(header):
            return header
        if not is_ours:
            if not MAGIC.startswith(found[: len(MAGIC)]):
                raise BadInput(f"{self.name} is not a backup. Give a file that `neoctl backup` made.")
            if len(found) >= _LEAD.size and (version := _LEAD.unpack_from(found)[1]) != FORMAT_VERSION:
                raise NeoError(f"{self.name} has format version {version}. Upgrade Agent Neo to read it.")
            if len(found) < HEADER_BYTES:
                raise self._cut_short()
        raise self.damaged("is damaged in its header")

    def _next_piece(self) -> bytes:
        start, sealed = self._offset, self._take(SEALED_PIECE_BYTES)
        if len(sealed) < SEALED_PIECE_BYTES:
            raise self._cut_short()
        try:
            piece, tag = _pull(self._state, sealed)
        except CryptoError:
            place = f"bytes {start:,} to {self._offset - 1:,}"
            raise self.damaged(f"is damaged: {place} have been changed, or are out of order") from None
        self._has_ended = tag == _FINAL
        return piece

    def _take(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except OSError as error:
            raise self.damaged(f"cannot be read past byte {self._offset:,} ({error.strerror})") from None
        self._offset += len(data)
        return data

    def _cut_short(self) -> Damaged:
        return self.damaged(f"is cut short, after {self._offset:,} bytes")


def _key(passphrase: str, salt: bytes, cost: int) -> bytes:
    try:
        return stretch(passphrase, salt, cost)
    except MemoryError, ValueError:  # the second is how pycryptodome says it
        raise NeoError(f"The passphrase needs {cost // 1024} MiB of free memory. Free some.") from None


def _checksum(header: bytes) -> bytes:
    """So that a damaged header is not taken for a wrong passphrase."""
    return zlib.crc32(header).to_bytes(4, "little")
