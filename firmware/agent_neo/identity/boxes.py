"""Seals signals from one member to another, past relays. NaCl's box is cheap enough for every block."""

from nacl import bindings
from nacl.exceptions import CryptoError
from nacl.public import Box, PublicKey
from nacl.signing import SigningKey

from agent_neo.identity.keys import Key, public_key_of
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import SENDERS_MAX
from agent_neo.runtime.recent import Recent


class Boxes:
    def __init__(self, key: Key) -> None:
        self._key = key
        self._boxes = Recent[str, Box](SENDERS_MAX)

    def seal(self, to: str, data: bytes) -> bytes:
        return bytes(self._box(to).encrypt(data))

    def open(self, sender: str, sealed: bytes) -> bytes:
        try:
            return self._box(sender).decrypt(sealed)
        except CryptoError:
            raise Invalid("a sealed signal does not open") from None

    def _box(self, did: str) -> Box:
        if (box := self._boxes.get(did)) is None:
            theirs = PublicKey(bindings.crypto_sign_ed25519_pk_to_curve25519(public_key_of(did)))
            box = self._boxes.put(did, Box(SigningKey(self._key.seed).to_curve25519_private_key(), theirs))
        return box
