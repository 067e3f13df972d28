"""Lets two members find where their sets differ, for far fewer bytes than a list of either."""

from hashlib import sha256
from typing import Annotated

from msgspec import Meta

from agent_neo.mesh.signal import Tag
from agent_neo.runtime.codec import encode

_ITEMS_A_BUCKET = 4
_BUCKETS_MAX = 4096

Sums = Annotated[list[int], Meta(min_length=1, max_length=_BUCKETS_MAX)]


class Digest:
    def __init__(self) -> None:
        self.total = 0
        self._prints: dict[Tag, int] = {}

    def set(self, tag: Tag, state: object) -> None:
        self.discard(tag)
        self._prints[tag] = fingerprint = int.from_bytes(sha256(encode((tag, state))).digest()[:8])
        self.total ^= fingerprint

    def discard(self, tag: Tag) -> None:
        self.total ^= self._prints.pop(tag, 0)

    def sums(self, buckets: int = 0) -> Sums:
        sums = [0] * (buckets or min(len(self._prints) // _ITEMS_A_BUCKET + 1, _BUCKETS_MAX))
        for tag, fingerprint in self._prints.items():
            sums[bucket_of(tag, len(sums))] ^= fingerprint >> 32
        return sums

    def differing(self, theirs: Sums) -> tuple[list[int], list[Tag]]:
        """The buckets that differ, and our items in them."""
        pairs = enumerate(zip(self.sums(len(theirs)), theirs, strict=True))
        buckets = dict.fromkeys(bucket for bucket, (one, other) in pairs if one != other)
        return list(buckets), [tag for tag in self._prints if bucket_of(tag, len(theirs)) in buckets]


def bucket_of(tag: Tag, buckets: int) -> int:
    return int.from_bytes(tag) % buckets
