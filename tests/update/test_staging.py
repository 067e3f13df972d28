import os
import shutil

import pytest

from agent_neo.blobs.cid import block_cid
from agent_neo.runtime.errors import Damaged, DiskTrouble, Unavailable
from agent_neo.runtime.limits import BLOCK_BYTES
from agent_neo.update import filling
from agent_neo.update.release import FILES, LABEL, TREE, release_in
from agent_neo.update.staging import lacking_blocks, stage_from_blocks, stage_from_patch
from agent_neo.update.tree import scan, tree_in
from tests.update.folders import files_in, is_whole, noise, write_files

LARGE = noise(3 * BLOCK_BYTES)
OLD = {
    "app/same.py": b"same",
    "app/edited.py": b"x = 1",
    "app/gone.py": b"gone",
    "old/a": b"a",
    "large": LARGE,
}
NEW = {"app/same.py": b"same", "app/edited.py": b"x = 2", "old": b"a file now", "moved": LARGE[:-1]}
BYTECODE = {f"app/__pycache__/{name}.cpython-314.pyc": b"code" for name in ("same", "edited", "gone")}


@pytest.fixture(params=["patch", "blocks"])
def update(request, shop):
    """Stages NEW, over a slot that holds OLD and has been run."""
    old, new = shop.release(OLD), shop.release(NEW)
    write_files(shutil.copytree(shop.folder(old), shop.slot) / FILES, BYTECODE)
    shop.publish(new, NEW)

    def stage():
        if request.param == "patch":
            stage_from_patch(new, shop.slot, shop.folder(old), [shop.patch(old, new)])
        else:
            stage_from_blocks(new, shop.slot, shop.folder(old), shop.blobs)
        assert is_whole(shop.slot, new) and is_whole(shop.folder(old), old)

    stage.base = shop.folder(old)
    return stage


def test_right_files_stay_and_stale_ones_go_with_their_bytecode(shop, update):
    same = shop.slot / FILES / "app/same.py"
    os.utime(same, (0, 0))
    update()
    assert same.stat().st_mtime == 0
    assert files_in(shop.slot / FILES) == NEW | {"app/__pycache__/same.cpython-314.pyc": b"code"}


def test_no_bytecode_is_trusted_in_a_slot_that_was_left_unfinished(shop, update):
    (shop.slot / LABEL).unlink()
    update()
    assert files_in(shop.slot / FILES) == NEW


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_nothing_is_written_through_a_link(shop, update, link):
    (shop.slot / FILES / "app/edited.py").unlink()
    link(update.base / FILES / "app/edited.py", shop.slot / FILES / "app/edited.py")
    update()
    assert (shop.slot / FILES / "app/edited.py").lstat().st_nlink == 1


def test_the_label_is_durably_gone_before_any_write_and_returns_after_all_are_durable(
    shop, update, monkeypatch
):
    synced = []
    for name in "sync_folder", "sync_file_system":
        monkeypatch.setattr(filling, name, lambda slot: synced.append((release_in(slot), scan(slot / FILES))))
    update()
    assert synced == [(None, tree_in(update.base)), (None, tree_in(shop.slot))]


def test_a_card_that_does_not_keep_what_was_written_is_found_out(shop, update, monkeypatch):
    monkeypatch.setattr(
        filling, "sync_file_system", lambda slot: (slot / FILES / "old").write_bytes(bytes(10))
    )
    with pytest.raises(DiskTrouble, match="did not keep old"):
        update()
    assert not list(shop.slot.iterdir())


@pytest.mark.parametrize(
    ("path", "content"), [("files/large", LARGE[::-1]), ("files/large", b"short"), (TREE, b"")], ids=range(3)
)
def test_a_damaged_base_is_blamed_and_the_full_release_does_without_it(shop, path, content):
    old, new = shop.release(OLD), shop.release(NEW)
    patch = shop.patch(old, new)
    (shop.folder(old) / path).write_bytes(content)
    with pytest.raises(Damaged, match=path):
        stage_from_patch(new, shop.slot, shop.folder(old), [patch])
    assert release_in(shop.slot) is None
    stage_from_patch(new, shop.slot, shop.folder(old), [shop.patch(None, new)])
    assert is_whole(shop.slot, new)


def test_only_blocks_that_are_nowhere_on_the_card_are_lacking(shop):
    old, new = shop.release(OLD), shop.release(NEW)
    arguments = new, shop.slot, shop.folder(old), shop.blobs
    shop.publish(new, ["app/edited.py", "moved"])
    assert lacking_blocks(*arguments) == [block_cid(b"a file now")]
    with pytest.raises(Unavailable):
        stage_from_blocks(*arguments)
    assert release_in(shop.slot) is None

    shutil.rmtree(shop.blobs.folder)  # what the first try wrote is not needed again
    shop.publish(new, ["old"])
    assert lacking_blocks(*arguments) == []
    stage_from_blocks(*arguments)
    assert is_whole(shop.slot, new)


def test_a_running_release_is_mended_from_only_its_damaged_blocks(shop):
    release = shop.release(OLD)
    slot = shutil.copytree(shop.folder(release), shop.slot)
    arguments = release, slot, slot, shop.blobs
    rotten = LARGE[:BLOCK_BYTES] + bytes(9) + LARGE[BLOCK_BYTES + 9 :]
    write_files(slot / FILES, BYTECODE | {"large": rotten, "app/edited.py": b"x = ?"})
    shutil.rmtree(slot / FILES / "old")
    middle = LARGE[BLOCK_BYTES:-BLOCK_BYTES]
    assert lacking_blocks(*arguments) == list(map(block_cid, [b"x = 1", middle, b"a"]))

    shop.blobs.put(middle)
    with (slot / FILES / "large").open("rb") as in_use:
        with pytest.raises(Unavailable):
            stage_from_blocks(*arguments)
        assert in_use.read() == rotten
    assert release_in(slot) == release and (slot / FILES / "large").read_bytes() == LARGE

    (slot / TREE).write_bytes(b"rotten")
    shop.publish(release, ["app/edited.py", "old/a"])
    stage_from_blocks(*arguments)
    assert is_whole(slot, release)
    assert BYTECODE.keys() - files_in(slot / FILES).keys() == {"app/__pycache__/edited.cpython-314.pyc"}
