"""Frames inside mutual TLS, for bytes that someone untrusted carries. No I/O."""

import ssl
import struct
from contextlib import suppress

from agent_neo.identity.peers import peer_did
from agent_neo.runtime.limits import MQTT_BYTES_MAX

# The carrier could cut or join its messages between TLS records, so a frame's length goes inside.
_LENGTH = struct.Struct("<I")


class Tunnel:
    def __init__(self, context: ssl.SSLContext, *, to: str | None) -> None:
        """`to` is the DID that must answer, or None for the end that is called."""
        #: Set once the other end has proved it.
        self.did: str | None = None
        self._to = to
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=to is None)
        self._plain = bytearray()
        self.receive(b"")

    def receive(self, data: bytes) -> list[bytes]:
        """Raises `OSError` after bytes were lost, repeated or changed. The tunnel is then of no more use."""
        self._incoming.write(data)
        with suppress(ssl.SSLWantReadError):
            if self.did is None:
                self._tls.do_handshake()
                if self._to not in (None, did := peer_did(self._tls)):
                    raise ConnectionError("another member answers for it")
                self.did = did
            while piece := self._tls.read(MQTT_BYTES_MAX // 16):
                self._plain += piece
            raise ConnectionError("it closed the channel")
        return self._whole_frames()

    def send(self, frame: bytes) -> None:
        self._tls.write(_LENGTH.pack(len(frame)) + frame)

    def take_output(self) -> bytes:
        return self._outgoing.read()

    def _whole_frames(self) -> list[bytes]:
        frames = []
        while len(self._plain) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._plain)[0]
            if end > MQTT_BYTES_MAX:
                raise ConnectionError("it sent a frame that is too large")
            if end > len(self._plain):
                break
            frames.append(bytes(self._plain[_LENGTH.size : end]))
            del self._plain[:end]
        return frames
