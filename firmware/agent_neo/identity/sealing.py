"""Seals bytes for several members, with HPKE (RFC 9180): base mode, X25519, HKDF-SHA256, ChaCha20-Poly1305.

The bytes are encrypted once, under a random key, and HPKE seals that key for each reader. Nothing here
proves who sealed them. So name the sender in `context`, and carry the envelope under its signature.
"""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from nacl import bindings
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey

from agent_neo.identity.keys import Key, public_key_of
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import READERS_MAX

if TYPE_CHECKING:  # pycryptodome is 10 MiB that an idle node never needs
    from Crypto.Cipher.ChaCha20_Poly1305 import ChaCha20Poly1305Cipher
    from Crypto.Protocol.HPKE import HPKE_Cipher
    from Crypto.PublicKey.ECC import EccKey

_KEY_BYTES = 32
_ENC_BYTES = 32
_TAG_BYTES = 16
_PADDED_TO_BYTES = 128  # or the length would tell "yes" from "no"
#: The most by which a ciphertext is longer than its plaintext.
GROWTH_BYTES = _PADDED_TO_BYTES + _TAG_BYTES


class SealedKey(Struct, frozen=True, array_like=True, order=True):
    reader: Annotated[str, Meta(max_length=64)]
    sealed: Annotated[bytes, Meta(max_length=_ENC_BYTES + _KEY_BYTES + _TAG_BYTES)]  # `enc`, then the rest


class Envelope(Struct, frozen=True, array_like=True):
    keys: Annotated[tuple[SealedKey, ...], Meta(max_length=READERS_MAX)]
    #: Poly1305 alone would let a sender craft one ciphertext that reads differently under two keys.
    key_hash: Annotated[bytes, Meta(max_length=32)]
    ciphertext: bytes


def seal(plaintext: bytes, context: bytes, readers: Iterable[str]) -> Envelope:
    """It opens only with the same `context`, and only while its list of readers is unchanged."""
    secret, dids = os.urandom(_KEY_BYTES), sorted(set(readers))
    padded = bindings.sodium_pad(plaintext, _PADDED_TO_BYTES)
    ciphertext, key_hash = b"".join(_cipher(secret).encrypt_and_digest(padded)), _hash_of(secret)
    info = _info(context, dids, key_hash, ciphertext)
    return Envelope(tuple(_seal_key(secret, did, info) for did in dids), key_hash, ciphertext)


class Opened:
    """An envelope as one reader has opened it. Raises `Invalid` unless `sealed_key` does open it."""

    def __init__(self, envelope: Envelope, context: bytes, key: Key, sealed_key: SealedKey) -> None:
        readers = [one.reader for one in envelope.keys]
        self._info = _info(context, readers, envelope.key_hash, envelope.ciphertext)
        enc, rest = sealed_key.sealed[:_ENC_BYTES], sealed_key.sealed[_ENC_BYTES:]
        body, tag = envelope.ciphertext[:-_TAG_BYTES], envelope.ciphertext[-_TAG_BYTES:]
        try:
            self._secret = hpke_context(_private_key(key.seed), self._info, enc).unseal(rest)
            if _hash_of(self._secret) != envelope.key_hash:
                raise Invalid("the sealed key is not the envelope's")
            padded = _cipher(self._secret).decrypt_and_verify(body, tag)
            self.plaintext = bindings.sodium_unpad(padded, _PADDED_TO_BYTES)
        except ValueError, CryptoError:
            raise Invalid("the envelope does not open") from None

    def key_for(self, reader: str) -> SealedKey:
        """Lets one more member open it."""
        return _seal_key(self._secret, reader, self._info)


def hpke_context(receiver: EccKey, info: bytes, enc: bytes | None = None) -> HPKE_Cipher:
    """It seals if `receiver` is a public key, and opens if it is a private one."""
    from Crypto.Protocol import HPKE

    return HPKE.new(receiver_key=receiver, aead_id=HPKE.AEAD.CHACHA20_POLY1305, enc=enc, info=info)


def _seal_key(secret: bytes, reader: str, info: bytes) -> SealedKey:
    from Crypto.Protocol.DH import import_x25519_public_key

    try:
        public = bindings.crypto_sign_ed25519_pk_to_curve25519(public_key_of(reader))
    except CryptoError:
        raise Invalid(f"Nothing can be sealed for the key {reader}. Its owner must enroll it anew.") from None
    sender = hpke_context(import_x25519_public_key(public), info)
    return SealedKey(reader, sender.enc + sender.seal(secret))


@lru_cache(maxsize=1)
def _private_key(seed: bytes) -> EccKey:
    from Crypto.Protocol.DH import import_x25519_private_key

    return import_x25519_private_key(bytes(SigningKey(seed).to_curve25519_private_key()))


def _cipher(secret: bytes) -> ChaCha20Poly1305Cipher:
    from Crypto.Cipher import ChaCha20_Poly1305

    return ChaCha20_Poly1305.new(key=secret, nonce=bytes(12))  # each key encrypts once


def _hash_of(secret: bytes) -> bytes:
    return hashlib.sha256(b"agent-neo/1/envelope key\0" + secret).digest()


def _info(context: bytes, readers: list[str], key_hash: bytes, ciphertext: bytes) -> bytes:
    bound = encode((context, readers, key_hash, ciphertext))
    return b"agent-neo/1/envelope\0" + hashlib.sha256(bound).digest()
