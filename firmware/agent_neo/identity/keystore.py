"""Key files. A machine's own key is plain PKCS#8, which TLS reads too; a person's is encrypted."""

import base64
import os
import unicodedata
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from agent_neo.identity.keys import Key
from agent_neo.runtime.durable import read_json, write_file, write_json
from agent_neo.runtime.errors import NeoError

OWNER_KEY_VERSION = 1
SCRYPT_COST_MAX = 2**20  # a stored cost must not be able to exhaust memory

_PKCS8_ED25519_PREFIX = bytes.fromhex("302e020100300506032b657004220420")  # RFC 8410, section 7
_SCRYPT_COST = 2**17  # 128 MiB with r = 8


class _EncryptedKey(Struct):
    """Checked as it is read, so that a damaged file is not taken for a wrong passphrase."""

    did: str
    scrypt_cost: Annotated[int, Meta(ge=2, le=SCRYPT_COST_MAX)]
    salt: Annotated[bytes, Meta(min_length=16, max_length=16)]
    nonce: Annotated[bytes, Meta(min_length=12, max_length=12)]
    ciphertext: Annotated[bytes, Meta(min_length=32, max_length=32)]
    tag: Annotated[bytes, Meta(min_length=16, max_length=16)]

    def __post_init__(self) -> None:
        if self.scrypt_cost.bit_count() != 1:
            raise ValueError("scrypt_cost is not a power of two")


def save_key(path: Path, key: Key) -> None:
    body = base64.b64encode(_PKCS8_ED25519_PREFIX + key.seed)
    write_file(path, b"-----BEGIN PRIVATE KEY-----\n%s\n-----END PRIVATE KEY-----\n" % body)


def load_key(path: Path) -> Key:
    try:
        return Key(base64.b64decode(path.read_bytes().splitlines()[1]).removeprefix(_PKCS8_ED25519_PREFIX))
    except (OSError, ValueError, IndexError) as error:
        raise NeoError(f"The key {path} cannot be read ({error}). Restore it, or enroll anew.") from None


def stretch(passphrase: str, salt: bytes, cost: int) -> bytes:
    from Crypto.Protocol.KDF import scrypt  # 10 MiB that a node never needs

    # Keyboards differ in how they compose "é"; the passphrase must not.
    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    stretched = scrypt(secret, salt, key_len=32, N=cost, r=8, p=1)
    assert isinstance(stretched, bytes)
    return stretched


def save_owner_key(path: Path, key: Key, passphrase: str) -> None:
    from Crypto.Cipher import ChaCha20_Poly1305

    salt = os.urandom(16)
    cipher = ChaCha20_Poly1305.new(key=stretch(passphrase, salt, _SCRYPT_COST))
    cipher.update(key.did.encode())
    ciphertext, tag = cipher.encrypt_and_digest(key.seed)
    stored = _EncryptedKey(key.did, _SCRYPT_COST, salt, cipher.nonce, ciphertext, tag)
    write_json(path, OWNER_KEY_VERSION, stored)


def load_owner_key(path: Path, passphrase: str) -> Key:
    from Crypto.Cipher import ChaCha20_Poly1305

    stored = read_json(path, OWNER_KEY_VERSION, _EncryptedKey)
    try:
        secret = stretch(passphrase, stored.salt, stored.scrypt_cost)
        cipher = ChaCha20_Poly1305.new(key=secret, nonce=stored.nonce)
        cipher.update(stored.did.encode())
        return Key(cipher.decrypt_and_verify(stored.ciphertext, stored.tag))
    except ValueError:
        raise NeoError(f"That passphrase does not open the key {path}. Try again.") from None
