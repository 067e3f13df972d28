"""Content identifiers: CIDv1, SHA-256, base32.

A blob of one block is named by that block. A larger one is named by a DAG-JSON list of its blocks, so
each block can be checked as it arrives, whoever sent it.
"""

import base64
import hashlib
import re
from typing import Annotated

import msgspec

from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import BLOB_BYTES_MAX, BLOCK_BYTES

_RAW = b"\x01\x55\x12\x20"  # version 1, codec raw, sha2-256, 32 bytes
_DAG_JSON = b"\x01\xa9\x02\x12\x20"
_RAW_PATTERN = r"bafkrei[a-z2-7]{52}"
_CID = re.compile(rf"{_RAW_PATTERN}|baguqeera[a-z2-7]{{52}}")


class _Link(msgspec.Struct, rename={"cid": "/"}):
    cid: Annotated[str, msgspec.Meta(pattern=rf"\A{_RAW_PATTERN}\Z")]


_Links = Annotated[list[_Link], msgspec.Meta(max_length=BLOB_BYTES_MAX // BLOCK_BYTES)]


def _cid(prefix: bytes, block: bytes) -> str:
    return "b" + base64.b32encode(prefix + hashlib.sha256(block).digest()).decode().lower().rstrip("=")


def block_cid(block: bytes) -> str:
    return _cid(_RAW, block)


def is_cid(text: str) -> bool:
    return _CID.fullmatch(text) is not None


def is_single_block(cid: str) -> bool:
    return cid.startswith("bafk")


def matches(cid: str, block: bytes) -> bool:
    return len(block) <= BLOCK_BYTES and cid == _cid(_RAW if is_single_block(cid) else _DAG_JSON, block)


def list_blocks(cids: list[str]) -> tuple[str, bytes]:
    """The CID and the bytes of the block that lists `cids`."""
    block = msgspec.json.encode([_Link(cid) for cid in cids])
    return _cid(_DAG_JSON, block), block


def listed_blocks(block: bytes) -> list[str]:
    try:
        return [link.cid for link in msgspec.json.decode(block, type=_Links)]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Invalid(f"malformed list of blocks: {error}") from None
