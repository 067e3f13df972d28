"""The signed metadata of releases, as fleet records. The fold only collects it; `verifier` judges it."""

import asyncio
import zlib
from hashlib import sha256
from typing import Annotated, Any

from msgspec import Meta, Struct

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid, Malformed
from agent_neo.runtime.limits import METADATA_BYTES_MAX


class Documents(Struct, frozen=True, omit_defaults=True):
    """TUF's files. Those that belong together travel together, so no node ever holds half of them."""

    roots: tuple[bytes, ...] = ()
    timestamp: bytes = b""
    snapshot: bytes = b""
    targets: bytes = b""


class Published(Body, frozen=True):
    kind = "release.published"
    stream = "fleet"
    authors = ("owner", "host")

    packed: Annotated[bytes, Meta(max_length=METADATA_BYTES_MAX)]

    @classmethod
    def of(cls, documents: Documents) -> Published:
        return cls(zlib.compress(encode(documents), 9))

    def unpack(self) -> Documents:
        try:
            return decode(zlib.decompressobj().decompress(self.packed, METADATA_BYTES_MAX), Documents)
        except zlib.error as error:
            raise Malformed(f"malformed metadata: {error}") from None

    def describe(self) -> dict[str, Any]:
        try:
            found = self.unpack()
        except Invalid:
            return {"unreadable_bytes": len(self.packed)}
        files = (*found.roots, found.timestamp, found.snapshot, found.targets)
        return {"files": [file.decode(errors="replace") for file in files if file]}


class Offer(Struct, frozen=True):
    """All that a shelf holds."""

    founder: str
    by_founder: list[Published]  # only these may hold a first root
    by_others: list[Published]

    @property
    def hash(self) -> bytes:
        return sha256(encode(self)).digest()


class Shelf:
    kinds: tuple[type[Body], ...] = (Published,)

    def __init__(self, founder: str) -> None:
        self.founder = founder
        #: Goes up at every change.
        self.revision = 0
        #: Held while it is judged, so that an older verdict is never stored over a newer one.
        self.judging = asyncio.Lock()
        self._by_founder: set[bytes] = set()
        self._by_others: set[bytes] = set()

    def reset(self) -> None:
        self._by_founder.clear()
        self._by_others.clear()
        self.revision += 1

    def apply(self, entry: Entry[Published]) -> None:
        self.add(entry.author.did, entry.body)

    def add(self, author: str, body: Published) -> None:
        (self._by_founder if author == self.founder else self._by_others).add(body.packed)
        self.revision += 1

    def offer(self) -> Offer:
        by_founder, by_others = ([*map(Published, sorted(s))] for s in (self._by_founder, self._by_others))
        return Offer(self.founder, by_founder, by_others)
