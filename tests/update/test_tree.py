import os
import subprocess
import sys

import pytest

from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Damaged, Invalid
from agent_neo.runtime.limits import BLOCK_BYTES, RELEASE_BYTES_MAX
from agent_neo.update.release import FILES, TREE
from agent_neo.update.tree import File, Tree, damaged_files, scan, tree_in
from tests.update.folders import noise, write_files

SAMPLE = {"a/b.py": b"one", "a-b": b"", "run.sh": b"true", "large": noise(BLOCK_BYTES + 1)}


def test_a_tree_is_named_by_paths_contents_and_executable_bits_alone(tmp_path):
    first = scan(write_files(tmp_path / "first", SAMPLE)).cid
    folder = write_files(tmp_path / "second", dict(reversed(SAMPLE.items())) | {"a/__pycache__/b.pyc": b"x"})
    (folder / "empty").mkdir()
    (folder / "a-b").chmod(0o600)
    os.utime(folder / "large", (0, 0))
    assert scan(folder).cid == first
    cids = {first}
    for change in (
        lambda: (folder / "run.sh").chmod(0o644),
        lambda: (folder / "a-b").rename(folder / "a-c"),
        lambda: (folder / "a/b.py").write_bytes(b"two"),
    ):
        change()
        cids.add(scan(folder).cid)
    assert len(cids) == 4


@pytest.mark.parametrize("count", [1, 5000])
def test_a_tree_has_the_name_that_it_would_as_a_blob(shop, count):
    tree = Tree(1, tuple(File(f"{number:060}", False, 0, ()) for number in range(count)))
    assert shop.blobs.put(encode(tree)) == tree.cid


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: (folder / "link").symlink_to("a-b"),
        lambda folder: (folder / "loop").symlink_to("."),
        lambda folder: os.mkfifo(folder / "pipe"),
        lambda folder: (folder / "line\nfeed").touch(),
        lambda folder: (folder / "back\\slash").touch(),
        lambda folder: (folder / os.fsdecode(b"\xff")).touch(),
        lambda folder: write_files(folder, {"/".join(["long"] * 60): b""}),
        lambda folder: os.truncate(folder / "a-b", RELEASE_BYTES_MAX),
    ],
)
def test_what_no_release_may_hold_is_refused(tmp_path, make):
    make(write_files(tmp_path, SAMPLE))
    with pytest.raises(Invalid):
        scan(tmp_path)


def test_each_kind_of_damage_is_found(shop):
    folder = shop.folder(shop.release(SAMPLE | {"sound": b"ok", "piped": b""}))
    files, tree = folder / FILES, tree_in(folder)
    assert not list(damaged_files(folder, tree))
    (files / "large").write_bytes(SAMPLE["large"][:-1] + b"?")
    (files / "a/b.py").unlink()
    (files / "a-b").write_bytes(b"\0")
    (files / "run.sh").chmod(0o644)
    (files / "piped").unlink()
    os.mkfifo(files / "piped")
    assert {file.path for file in damaged_files(folder, tree)} == {*SAMPLE, "piped"}


@pytest.mark.parametrize("content", [b"", b"junk", encode(Tree(1, ()))])
def test_a_tree_that_the_label_does_not_name_is_damaged(shop, content):
    folder = shop.folder(shop.release(SAMPLE))
    (folder / TREE).write_bytes(content)
    with pytest.raises(Damaged):
        tree_in(folder)


def test_the_launcher_can_read_a_tree_without_heavy_imports():
    program = "import sys, agent_neo.update.tree; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"asyncio", "ctypes", "nacl", "numpy", "compression.zstd"} & set(loaded.stdout.split())
