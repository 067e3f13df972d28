"""Staging on a small ext4 file system of its own, which can fill up and lose power."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from agent_neo.runtime.errors import DiskTrouble
from agent_neo.runtime.limits import BLOCK_BYTES, MIB
from agent_neo.update.release import FILES, release_in
from agent_neo.update.staging import stage_from_blocks, stage_from_patch
from benchmarks.ledger.device import Device
from tests.needs import missing, program
from tests.update.folders import files_in, is_whole, noise

pytestmark = pytest.mark.slow

OLD = {"a/same": b"same", "a/edited": noise(9000), "a/gone": b"gone", "large": noise(4 * BLOCK_BYTES)}
NEW = {"a/same": b"same", "a/edited": noise(9000, 1), "b/added": noise(5000, 2), "large": OLD["large"][:-9]}
CHANGING_CALLS = {
    "fsync",
    "replace",
    "unlink",
    "rmdir",
    "mkdir",
    "chmod",
    "write",
    "truncate",
    "posix_fadvise",
}


@contextmanager
def mounted(image):
    folder = image.with_suffix(".mounted")
    folder.mkdir(exist_ok=True)
    subprocess.run([program("mount"), "-o", "loop,noatime", image, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run([program("umount"), folder], check=True)


@pytest.fixture
def card(tmp_path):
    if os.geteuid() or not os.path.exists("/dev/loop-control"):
        missing("root, with loop devices,")
    image = tmp_path / "card"
    subprocess.run([program("mkfs.ext4"), "-q", "-b4096", "-m0", image, "12M"], check=True)
    with mounted(image) as folder:
        yield image, folder


@pytest.fixture(params=["patch", "blocks"])
def stage(request, shop):
    def staged(old, new, slot):
        if request.param == "patch":
            stage_from_patch(new, slot, shop.folder(old), [shop.patch(old, new)])
        else:
            shop.publish(new, files_in(shop.folder(new) / FILES))
            stage_from_blocks(new, slot, shop.folder(old), shop.blobs)

    return staged


def test_a_card_that_fills_is_left_with_no_partial_files(shop, card, stage):
    _, folder = card
    old, new = shop.release(OLD), shop.release(NEW | {"model": noise(3 * MIB, 3)})
    (folder / "ledger").write_bytes(bytes(shutil.disk_usage(folder).free - 2 * MIB))
    with pytest.raises(DiskTrouble, match="No space left"):
        stage(old, new, folder / "slot")
    assert not list((folder / "slot").iterdir())
    (folder / "ledger").unlink()
    stage(old, new, folder / "slot")
    assert is_whole(folder / "slot", new)


def test_the_card_is_written_little_more_than_what_changed(shop, card, stage):
    _, folder = card
    old, new = shop.release(OLD), shop.release(NEW)
    shutil.copytree(shop.folder(old), folder / "slot")
    device = Device(folder, is_loop=True)
    before = device.written_bytes()
    stage(old, new, folder / "slot")
    assert device.written_since(before) < len(NEW["large"]) / 2


@pytest.mark.parametrize("is_eager", [False, True], ids=["unsynced writes lost", "all written at once"])
def test_a_power_cut_at_any_step_leaves_a_slot_whole_or_unlabelled(shop, card, stage, tmp_path, is_eager):
    """The image holds only what the kernel has sent to the device, so a copy of it is a power cut."""
    image, folder = card
    old, new = shop.release(OLD), shop.release(NEW)
    shutil.copytree(shop.folder(old), folder / "slot")
    device, cuts = Device(folder, is_loop=True), []
    device.written_bytes()

    def cut_power():
        if is_eager:
            device.written_bytes()
        if (content := image.read_bytes()) not in cuts[-1:]:
            cuts.append(content)

    def after_each_call(frame, event, function):
        if event == "c_return" and function.__name__ in CHANGING_CALLS:
            cut_power()

    cut_power()
    sys.setprofile(after_each_call)
    try:
        stage(old, new, folder / "slot")
    finally:
        sys.setprofile(None)
    cut_power()

    found = []
    for content in cuts:
        (tmp_path / "cut").write_bytes(content)
        with mounted(tmp_path / "cut") as restarted:
            found.append(label := release_in(restarted / "slot"))
            assert label is None or is_whole(restarted / "slot", label)
            stage(old, new, restarted / "slot")
            assert is_whole(restarted / "slot", new)
    assert found[0] == old and None in found and found[-1] == new
