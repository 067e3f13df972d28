"""A value that carries its own proof, so that it verifies wherever it is copied."""

from msgspec import Struct

from agent_neo.identity.keys import Key, verify
from agent_neo.runtime.codec import decode, encode


class Signed(Struct, frozen=True, array_like=True):
    """The payload stays as bytes, so fields that a later release adds do not break the signature."""

    author: str
    payload: bytes
    signature: bytes

    @classmethod
    def by(cls, key: Key, purpose: str, value: Struct) -> Signed:
        payload = encode(value)
        return cls(key.did, payload, key.sign(purpose, payload))

    def open[T: Struct](self, purpose: str, shape: type[T]) -> T:
        verify(self.author, purpose, self.payload, self.signature)
        return decode(self.payload, shape)
