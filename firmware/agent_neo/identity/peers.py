"""Who is at the other end of a TLS connection whose certificate chain has been verified."""

import ssl
from typing import Any

from agent_neo.identity.keys import did_of

Connection = ssl.SSLSocket | ssl.SSLObject

_FIELDS_BEFORE_KEY = 6  # RFC 5280: version, serial, algorithm, issuer, validity, subject
_ED25519_KEY_INFO = bytes.fromhex("302a300506032b6570032100")  # RFC 8410


def peer_did(connection: Connection) -> str:
    """From the key that it has proved. `ssl` gives only the name, which any owner can forge."""
    certificate = connection.getpeercert(binary_form=True) or b""
    place = _content(certificate, _content(certificate, 0)[0])[0]
    for _ in range(_FIELDS_BEFORE_KEY):
        place = _content(certificate, place)[1]
    key_info = certificate[place : _content(certificate, place)[1]]
    if not key_info.startswith(_ED25519_KEY_INFO):
        raise ConnectionError("its certificate is not a member's")
    return did_of(key_info.removeprefix(_ED25519_KEY_INFO))


def peer_name(connection: Connection) -> str:
    """Only for a server that is trusted with nothing."""
    certificate: Any = connection.getpeercert()
    return str(dict(field for part in certificate["subject"] for field in part).get("commonName"))


def _content(der: bytes, place: int) -> tuple[int, int]:
    """Where the content of the DER element at `place` starts and ends."""
    length = int.from_bytes(der[place + 1 : place + 2])
    start = place + 2 + max(length - 0x80, 0)
    return start, start + (length if length < 0x80 else int.from_bytes(der[place + 2 : start]))
