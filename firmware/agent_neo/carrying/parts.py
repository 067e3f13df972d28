"""What the frames of a carried file hold, in the order in which they come."""

import zlib
from typing import Annotated

from msgspec import Meta, Struct

from agent_neo.blobs.cid import matches
from agent_neo.carrying.cargo import Cids
from agent_neo.identity.signed import Signed
from agent_neo.mesh.extents import Run
from agent_neo.runtime.errors import Malformed
from agent_neo.runtime.limits import BLOCK_BYTES, LOGS_MAX

LABEL_PURPOSE = "carried file"


class Records(Struct, frozen=True, array_like=True, tag=0):
    runs: Annotated[list[Run], Meta(max_length=LOGS_MAX)]


class Label(Struct, frozen=True, array_like=True):
    file_id: bytes
    time_ms: int


class Maker(Struct, frozen=True, array_like=True, tag=1):
    """Follows the fleet logs, which may be the first that the reader hears of the maker."""

    label: Signed


class Needed(Struct, frozen=True, array_like=True, tag=2):
    """The blobs that the maker's side needs, whether or not their blocks follow."""

    cids: Cids


class Block(Struct, frozen=True, array_like=True, tag=3):
    cid: Annotated[str, Meta(max_length=80)]
    is_deflated: bool
    data: bytes

    @classmethod
    def of(cls, cid: str, data: bytes) -> Block:
        # Photos and sound do not shrink, and a sample shows that for a sixteenth of the time.
        sample = data[-BLOCK_BYTES // 16 :]
        if len(zlib.compress(sample, 1)) < len(sample) and len(deflated := zlib.compress(data)) < len(data):
            return cls(cid, True, deflated)
        return cls(cid, False, data)

    def verified(self) -> bytes:
        try:
            data = zlib.decompressobj().decompress(self.data, BLOCK_BYTES) if self.is_deflated else self.data
        except zlib.error as error:
            raise Malformed(f"the block {self.cid} does not inflate ({error})") from None
        if not matches(self.cid, data):
            raise Malformed(f"the block {self.cid} does not match its name")
        return data


Part = Records | Maker | Needed | Block
