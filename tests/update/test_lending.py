import shutil

from agent_neo.blobs.cid import block_cid
from agent_neo.runtime.limits import BLOCK_BYTES
from agent_neo.update.lending import Lender
from agent_neo.update.release import FILES, LABEL, TREE
from agent_neo.update.staging import stage_from_patch
from agent_neo.update.tree import tree_in
from tests.update.folders import noise


def test_a_release_is_read_through_the_blob_store_with_no_copy(shop):
    long_names = {f"{number:0250}": b"" for number in range(1100)}  # a tree of two blocks
    release = shop.release(long_names | {"large": noise(2 * BLOCK_BYTES + 5)})
    folder = shop.folder(release)
    shop.blobs.lender = Lender(lambda: [shop.slot, folder]).block
    assert len(shop.blobs.blocks_of(release.cid)) == 2
    assert shop.blobs.read(release.cid) == (folder / TREE).read_bytes()
    assert b"".join(map(shop.blobs.block, tree_in(folder).files[-1].blocks)) == noise(2 * BLOCK_BYTES + 5)
    assert shop.blobs.block(block_cid(b"other")) is None and not shop.blobs.files()


def test_a_damaged_block_comes_from_the_other_folder_or_not_at_all(shop):
    folder = shop.folder(shop.release({"a": b"content"}))
    shutil.copytree(folder, shop.slot)
    lender = Lender(lambda: [shop.slot, folder])
    (shop.slot / FILES / "a").write_bytes(b"CONTENT")
    assert lender.block(block_cid(b"content")) == b"content"
    (folder / FILES / "a").unlink()
    assert lender.block(block_cid(b"content")) is None


def test_lending_follows_what_a_slot_holds(shop):
    lender = Lender(lambda: [shop.slot])
    for content in b"first", b"second":
        release = shop.release({"a": content})
        stage_from_patch(release, shop.slot, None, [shop.patch(None, release)])
        assert lender.block(block_cid(content)) == content
    lender.forget()
    assert lender.block(block_cid(b"first")) is None and lender.block(block_cid(b"second"))
    (shop.slot / LABEL).unlink()
    assert lender.block(block_cid(b"second")) is None
