"""Ed25519 keys, and their names as `did:key` identifiers."""

import hashlib
import os
from functools import lru_cache

import base58
from nacl import bindings
from nacl.exceptions import CryptoError

from agent_neo.runtime.errors import Invalid, Malformed

_DID_PREFIX = "did:key:z"  # z: base58btc
_ED25519_MULTICODEC = b"\xed\x01"
_DID_CHARS = 56
_SIGNATURE_BYTES = 64


def did_of(public_key: bytes) -> str:
    return _DID_PREFIX + base58.b58encode(_ED25519_MULTICODEC + public_key).decode()


@lru_cache(maxsize=1024)
def public_key_of(did: str) -> bytes:
    if len(did) == _DID_CHARS:
        try:
            public_key = base58.b58decode(did.removeprefix(_DID_PREFIX))[len(_ED25519_MULTICODEC) :]
        except ValueError:
            public_key = b""
        if len(public_key) == bindings.crypto_sign_PUBLICKEYBYTES and did_of(public_key) == did:
            return public_key
    raise Invalid(f"{did[:80]!r} is not an Ed25519 did:key")


def _message(purpose: str, data: bytes) -> bytes:
    """Naming the purpose keeps a signature made for one thing from passing as another."""
    return b"agent-neo/1/" + purpose.encode() + b"\0" + hashlib.sha256(data).digest()


class Key:
    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        public_key, self._secret = bindings.crypto_sign_seed_keypair(seed)
        self.did = did_of(public_key)

    @classmethod
    def generate(cls) -> Key:
        return cls(os.urandom(bindings.crypto_sign_SEEDBYTES))

    def derive(self, purpose: str) -> Key:
        return Key(hashlib.blake2b(purpose.encode(), key=self.seed, digest_size=32).digest())

    def sign(self, purpose: str, data: bytes) -> bytes:
        return bindings.crypto_sign(_message(purpose, data), self._secret)[:_SIGNATURE_BYTES]


def verify(did: str, purpose: str, data: bytes, signature: bytes) -> None:
    if len(signature) != _SIGNATURE_BYTES:
        raise Malformed(f"the {purpose} has no signature")
    try:
        bindings.crypto_sign_open(signature + _message(purpose, data), public_key_of(did))
    except CryptoError:
        raise Malformed(f"the {purpose}'s signature is not by {did}") from None
