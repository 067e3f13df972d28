"""Packets as a stream of bytes, which frames may cut anywhere. So a large packet holds up no urgent one."""

import zlib
from collections import deque
from collections.abc import Iterator

from agent_neo.runtime.errors import Malformed
from agent_neo.runtime.limits import FRAME_BYTES, PACKET_BYTES_MAX

_LENGTH_BYTES = 3
_WINDOW_BITS, _MEMORY_LEVEL = -14, 5  # about 100 KiB a link
_FLUSH_MARK = b"\0\0\xff\xff"  # every flush ends so, and so it need not be sent


class Outgoing:
    """With `is_compressed`, a name that was sent lately costs about three bytes."""

    def __init__(self, is_compressed: bool) -> None:
        self.size_bytes = 0
        self.packets: deque[tuple[float, bytes]] = deque()  # and when each was queued
        self._begun = memoryview(b"")
        self._deflater = (
            zlib.compressobj(3, zlib.DEFLATED, _WINDOW_BITS, _MEMORY_LEVEL) if is_compressed else None
        )

    def add(self, now_s: float, packet: bytes) -> None:
        self.packets.append((now_s, len(packet).to_bytes(_LENGTH_BYTES) + packet))
        self.size_bytes += _LENGTH_BYTES + len(packet)

    def drop_older(self, oldest_s: float) -> int:
        before = len(self.packets)
        while self.packets and self.packets[0][0] < oldest_s:
            self.size_bytes -= len(self.packets.popleft()[1])
        return before - len(self.packets)

    def take(self, room_bytes: int) -> tuple[bytes, int]:
        """The next piece, and how many packets it touches."""
        parts = []
        while room_bytes and (self._begun or self.packets):
            begun = self._begun or memoryview(self.packets.popleft()[1])
            parts.append(begun[:room_bytes])
            self._begun, room_bytes = begun[room_bytes:], room_bytes - len(parts[-1])
        piece = b"".join(parts)
        self.size_bytes -= len(piece)
        if self._deflater:
            piece = self._deflater.compress(piece) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
            piece = piece.removesuffix(_FLUSH_MARK)
        return piece, len(parts)


class Incoming:
    def __init__(self, is_compressed: bool) -> None:
        self.received_bytes = 0
        self._unread = bytearray()
        self._inflater = zlib.decompressobj(_WINDOW_BITS) if is_compressed else None

    def packets_ending_in(self, piece: bytes) -> Iterator[bytes]:
        if self._inflater:
            try:
                piece = self._inflater.decompress(piece + _FLUSH_MARK, FRAME_BYTES + 1)
            except zlib.error:
                raise Malformed("a frame does not decompress") from None
            if self._inflater.eof:  # all that followed would pile up inside it
                raise Malformed("a frame ends its stream")
        if len(piece) > FRAME_BYTES:
            raise Malformed("a frame is too large")
        self.received_bytes += len(piece)
        unread = self._unread
        unread += piece
        while len(unread) >= _LENGTH_BYTES:
            end = _LENGTH_BYTES + int.from_bytes(unread[:_LENGTH_BYTES])
            if end > _LENGTH_BYTES + PACKET_BYTES_MAX:
                raise Malformed("a packet is too large")
            if end > len(unread):
                break
            packet = bytes(unread[_LENGTH_BYTES:end])
            del unread[:end]
            yield packet
