"""The carried file's outside: keys for each member, then encrypted frames. docs/carrying.md specifies it.

Each frame opens alone, unlike the messages of a stream. So damage costs only the frames that it touches,
and another owner's host can step over what it may not read.
"""

import hmac
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from hashlib import sha256
from typing import BinaryIO

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from agent_neo.identity.boxes import Boxes
from agent_neo.identity.keys import Key, did_of, public_key_of
from agent_neo.ledger.membership import Membership
from agent_neo.runtime.errors import BadInput, Damaged, Invalid, NeoError
from agent_neo.runtime.limits import BLOCK_BYTES, CARRY_FRAME_BYTES_MAX, CARRY_READERS_MAX

MAGIC = b"NEOCARRY"
FORMAT_VERSION = 1

_KEY_BYTES = 32
_NONCE_BYTES = 24
_SLOT_BYTES = _NONCE_BYTES + 16 + 2 * _KEY_BYTES
_SLOTS_ROUNDED_TO = 16  # so that the file does not count the fleet's members
_NO_KEY = bytes(_KEY_BYTES)
_CRC_BYTES = 4
_MARK_BYTES = 8

_LEAD = struct.Struct("<8sI")  # magic, version: the same in every version
_TERMS = struct.Struct("<32s16sI")  # a key made for this file alone, the fleet's tag, the count of slots
_FRAME = struct.Struct("<8sBII")  # the file's mark, circle, number, length


class Circle(IntEnum):
    """Who can open a frame."""

    FLEET = 0
    OWNER = 1


_END = 2  # in place of a circle: an empty frame under the fleet's key


class Sealer:
    """For the machines that `membership` holds in good standing. Call `finish` at the end."""

    def __init__(self, write: Callable[[bytes], object], membership: Membership, sender: str) -> None:
        self._write = write
        self._keys = fleet_key, owner_key = os.urandom(_KEY_BYTES), os.urandom(_KEY_BYTES)
        self._number = 0
        once = Key.generate()
        boxes = Boxes(once)
        slots = [
            boxes.seal(did, fleet_key + (owner_key if membership.same_owner(did, sender) else _NO_KEY))
            for did, member in membership.members.items()
            if member.role != "owner" and not member.revoked
        ]
        if len(slots) > CARRY_READERS_MAX:
            raise NeoError(f"A file is for at most {CARRY_READERS_MAX:,} machines. Use `neoctl visit`.")
        slots += [os.urandom(_SLOT_BYTES) for _ in range(-len(slots) % _SLOTS_ROUNDED_TO)]
        public_key = public_key_of(once.did)
        terms = _TERMS.pack(public_key, _fleet_tag(membership.founder, public_key), len(slots))
        header = _LEAD.pack(MAGIC, FORMAT_VERSION) + terms + b"".join(sorted(slots))
        self.file_id = sha256(header).digest()
        write(header + _checksum(header))

    def add(self, circle: Circle, data: bytes) -> None:
        self._put(circle, self._keys[circle], data)

    def finish(self) -> None:
        self._put(_END, self._keys[Circle.FLEET], b"")

    def _put(self, circle: int, key: bytes, data: bytes) -> None:
        length = len(data) + sodium.crypto_aead_xchacha20poly1305_ietf_ABYTES
        assert length <= CARRY_FRAME_BYTES_MAX
        head = _FRAME.pack(self.file_id[:_MARK_BYTES], circle, self._number, length)
        frame = head + sodium.crypto_aead_xchacha20poly1305_ietf_encrypt(
            data, head, _nonce(self._number), key
        )
        self._write(frame + _checksum(frame))
        self._number += 1


class Opener:
    def __init__(self, file: BinaryIO, name: str, founder: str, key: Key) -> None:
        #: What is first found wrong with the frames, to follow the file's name. Final once they have ended.
        self.damage: str | None = None
        self._file = file
        self._name = name
        header = self._sound_header()
        self.file_id = sha256(header).digest()
        self._start = len(header) + _CRC_BYTES
        public_key, tag, _ = _TERMS.unpack_from(header, _LEAD.size)
        if not hmac.compare_digest(tag, _fleet_tag(founder, public_key)):
            raise NeoError(f"{name} was made in another fleet. Check the file, and --fleet or --state.")
        self._keys = self._own_keys(Boxes(key), did_of(public_key), header[_LEAD.size + _TERMS.size :])

    @property
    def is_own_owners(self) -> bool:
        return self._keys[Circle.OWNER] != _NO_KEY

    def frames(self) -> Iterator[tuple[Circle, bytes]]:
        """Those that are sound and ours to read."""
        offset: int | None = self._start
        expected, size_bytes = 0, self._file.seek(0, os.SEEK_END)
        try:
            while offset is not None:
                found = self._frame_at(offset)
                if found is None or found[1] < expected:
                    start, offset = offset, self._next_mark(offset + 1)
                    if offset is None:
                        self._note(f"is cut short or damaged after byte {min(start, size_bytes):,}")
                    else:
                        self._note(f"is damaged in bytes {start:,} to {offset - 1:,}")
                    continue
                circle, number, data = found
                if number > expected:
                    self._note(f"lacks a part before byte {offset:,}")
                offset, expected = self._file.tell(), number + 1
                if circle == _END:
                    return
                if data is not None:
                    yield Circle(circle), data
        except OSError as error:
            self._note(f"cannot be read past byte {offset:,} ({error.strerror})")

    def _frame_at(self, offset: int) -> tuple[int, int, bytes | None] | None:
        """Its circle, its number, and its content if we have the key. None if it is not sound."""
        self._file.seek(offset)
        if len(head := self._file.read(_FRAME.size)) < _FRAME.size:
            return None
        mark, circle, number, length = _FRAME.unpack(head)
        if mark != self.file_id[:_MARK_BYTES] or circle > _END or length > CARRY_FRAME_BYTES_MAX:
            return None
        sealed = self._file.read(length)
        if self._file.read(_CRC_BYTES) != _checksum(head + sealed):
            return None
        if circle == Circle.OWNER and not self.is_own_owners:
            return circle, number, None
        key = self._keys[Circle.FLEET if circle == _END else circle]
        try:
            data = sodium.crypto_aead_xchacha20poly1305_ietf_decrypt(sealed, head, _nonce(number), key)
        except CryptoError, ValueError:  # the second, for one shorter than its tag
            return None
        return circle, number, data

    def _next_mark(self, offset: int) -> int | None:
        while True:
            self._file.seek(offset)
            window = self._file.read(BLOCK_BYTES + _MARK_BYTES)
            if (place := window.find(self.file_id[:_MARK_BYTES])) >= 0:
                return offset + place
            if len(window) < BLOCK_BYTES + _MARK_BYTES:
                return None
            offset += BLOCK_BYTES

    def _note(self, damage: str) -> None:
        self.damage = self.damage or damage

    def _sound_header(self) -> bytes:
        name, lead = self._name, _LEAD.pack(MAGIC, FORMAT_VERSION)
        found = self._file.read(_LEAD.size + _TERMS.size)
        is_whole = len(found) == _LEAD.size + _TERMS.size
        count = min(_TERMS.unpack_from(found, _LEAD.size)[2], CARRY_READERS_MAX) if is_whole else 0
        slots, checksum = self._file.read(count * _SLOT_BYTES), self._file.read(_CRC_BYTES)
        # With the lead as it should be, so that a flipped bit is not taken for another format.
        header = lead + found[_LEAD.size :] + slots
        if checksum == _checksum(header):
            if found.startswith(lead):
                return header
        elif not MAGIC.startswith(found[: len(MAGIC)]):
            raise BadInput(f"{name} is not a carried file. Give one that `neoctl carry export` made.")
        elif len(found) >= _LEAD.size and (version := _LEAD.unpack_from(found)[1]) != FORMAT_VERSION:
            raise NeoError(f"{name} has format version {version}. Upgrade Agent Neo to read it.")
        raise Damaged(f"{name} is cut short or damaged in its header, so none of it opens. Export it again.")

    def _own_keys(self, boxes: Boxes, sealer: str, slots: bytes) -> tuple[bytes, bytes]:
        for start in range(0, len(slots), _SLOT_BYTES):
            with suppress(Invalid, CryptoError):  # the second, for a key that is not on the curve
                keys = boxes.open(sealer, slots[start : start + _SLOT_BYTES])
                return keys[:_KEY_BYTES], keys[_KEY_BYTES:]
        raise NeoError(
            f"{self._name} does not open here: whoever made it had not heard of this machine, or knew it to "
            "be revoked. Import it on a machine that was enrolled earlier and export again from there, or "
            "first carry a file from here to its maker."
        )


def is_replaceable(file: BinaryIO, founder: str) -> bool:
    """Whether it is a carried file of this fleet, or too little of one to hold anything."""
    start = file.read(_LEAD.size + _TERMS.size)
    if len(start) < _LEAD.size + _TERMS.size:
        return MAGIC.startswith(start[: len(MAGIC)])
    public_key, tag, _ = _TERMS.unpack_from(start, _LEAD.size)
    return start.startswith(MAGIC) and tag == _fleet_tag(founder, public_key)


def _fleet_tag(founder: str, public_key: bytes) -> bytes:
    """Differs in every file, and means nothing to one who does not know the fleet already."""
    return hmac.digest(founder.encode(), public_key, "sha256")[:16]


def _nonce(number: int) -> bytes:
    """A count will do, because each file has keys of its own."""
    return number.to_bytes(_NONCE_BYTES, "little")


def _checksum(data: bytes) -> bytes:
    """Shows damage even to one who lacks the key."""
    return zlib.crc32(data).to_bytes(_CRC_BYTES, "little")
