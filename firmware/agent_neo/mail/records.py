"""The records of private messages, and their folds. Nothing here decrypts."""

import hashlib
from collections import defaultdict
from typing import Annotated, Any

from msgspec import Meta

from agent_neo.identity.sealing import GROWTH_BYTES, Envelope, SealedKey
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import MESSAGE_BYTES_MAX, READERS_MAX

MessageId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
_Did = Annotated[str, Meta(max_length=64)]

_HEADING_BYTES = 64  # what is sealed beside the text: its time, and the id that it answers
_CIPHERTEXT_BYTES_MAX = MESSAGE_BYTES_MAX + _HEADING_BYTES + GROWTH_BYTES


class Sent(Body, frozen=True):
    kind = "mail.sent"
    stream = "fleet"
    authors = ("host",)

    sender: _Did  # the author again, so that even a host with no key to it can tell a copy
    to: _Did
    envelope: Envelope

    @property
    def id(self) -> str:
        """By content, not by place, so that a repeat is the same message."""
        return hashlib.sha256(encode(self)).hexdigest()[:32]

    def describe(self) -> dict[str, Any]:
        size_bytes = len(self.envelope.ciphertext)
        return {"id": self.id, "to": self.to, "readers": len(self.envelope.keys), "bytes": size_bytes}


class Shared(Body, frozen=True):
    """A message's key, for hosts that its sender did not know of."""

    kind = "mail.shared"
    stream = "fleet"
    authors = ("host",)

    message: MessageId
    keys: Annotated[tuple[SealedKey, ...], Meta(max_length=READERS_MAX)]

    def describe(self) -> dict[str, Any]:
        return {"message": self.message, "readers": [key.reader for key in self.keys]}


class Read(Body, frozen=True):
    """In the journal, so that no other owner learns what was read, or when."""

    kind = "mail.read"
    stream = "journal"
    authors = ("host",)

    message: MessageId


class Post:
    """Every message in the fleet, still sealed."""

    kinds = (Sent, Shared)

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.sent: dict[str, Sent] = {}
        self._shared: dict[tuple[str, str], set[SealedKey]] = defaultdict(set)

    def apply(self, entry: Entry[Sent | Shared]) -> None:
        match entry.body:
            case Sent(sender, _, envelope) as sent:
                if sender == entry.author.did and len(envelope.ciphertext) <= _CIPHERTEXT_BYTES_MAX:
                    self.sent[sent.id] = sent
            case Shared(message, keys):
                self._shared[message, entry.author.owner].update(keys)

    def keys(self, id: str, owners: set[str]) -> list[SealedKey]:
        """The sender's, and those added by hosts of `owners`. A stranger's could only be in the way."""
        added = {key for owner in owners for key in self._shared.get((id, owner), ())}
        return [*self.sent[id].envelope.keys, *sorted(added)]


class ReadMarks:
    """The messages that one host has read."""

    kinds = (Read,)

    def __init__(self, host: str) -> None:
        self.journal_of: str | None = host
        self.reset()

    def reset(self) -> None:
        self.ids: set[str] = set()

    def apply(self, entry: Entry[Read]) -> None:
        self.ids.add(entry.body.message)

    def save(self) -> bytes:
        return encode(sorted(self.ids))

    def load(self, saved: bytes) -> None:
        self.ids = set(decode(saved, list[str]))
