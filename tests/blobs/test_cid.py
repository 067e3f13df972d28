import base64
import hashlib

import pytest

from agent_neo.blobs.cid import block_cid, is_cid, list_blocks, listed_blocks, matches
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import BLOB_BYTES_MAX, BLOCK_BYTES

HELLO = "bafkreifzjut3te2nhyekklss27nh3k72ysco7y32koao5eei66wof36n5e"
EMPTY = "bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku"


def test_block_has_the_cid_that_ipfs_gives_it():
    assert [block_cid(b"hello world"), block_cid(b"")] == [HELLO, EMPTY]


def test_list_of_blocks_is_canonical_dag_json():
    cid, block = list_blocks([HELLO, EMPTY])
    assert block == f'[{{"/":"{HELLO}"}},{{"/":"{EMPTY}"}}]'.encode()
    version_codec_and_hash = bytes.fromhex("01 a902 1220")
    assert (
        base64.b32decode(cid[1:].upper() + "====") == version_codec_and_hash + hashlib.sha256(block).digest()
    )
    assert is_cid(cid)
    assert listed_blocks(block) == [HELLO, EMPTY]


@pytest.mark.parametrize("text", ["", HELLO[:-1], HELLO + "\n", HELLO.upper(), f"../{HELLO}"])
def test_other_text_is_no_cid(text):
    assert not is_cid(text)


def test_oversized_block_matches_no_cid():
    full = bytes(BLOCK_BYTES)
    assert matches(block_cid(full), full)
    assert not matches(block_cid(full + b"x"), full + b"x")


@pytest.mark.parametrize(
    "block",
    [
        b"\xff",
        list_blocks(["key.pem"])[1],
        list_blocks([list_blocks([HELLO])[0]])[1],
        list_blocks([HELLO] * (BLOB_BYTES_MAX // BLOCK_BYTES + 1))[1],
    ],
    ids=["not JSON", "not a CID", "nested", "too long"],
)
def test_malformed_list_of_blocks_is_refused(block):
    with pytest.raises(Invalid, match="malformed list"):
        listed_blocks(block)
