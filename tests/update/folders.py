"""Releases made from a few files, for tests of patches and slots."""

import tempfile
from contextlib import contextmanager
from pathlib import Path
from random import Random

from agent_neo.blobs.store import BlobStore
from agent_neo.update.release import FILES, TREE, release_in
from agent_neo.update.tree import scan, tree_in
from neoctl.releases.diffing import make_patch
from neoctl.releases.store import ReleaseStore


def noise(size_bytes, seed=0):
    return Random(seed).randbytes(size_bytes)


def write_files(folder, files):
    """A name that ends in .sh is executable."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        (folder / name).chmod(0o755 if name.endswith(".sh") else 0o644)
    return folder


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def is_whole(slot, release):
    return release_in(slot) == release and scan(slot / FILES).cid == tree_in(slot).cid == release.cid


class Workshop:
    def __init__(self, folder):
        self.store = ReleaseStore(folder)
        self.blobs = BlobStore(folder)
        self.slot = folder / "slot"

    def release(self, files):
        with self.store.scratch() as scratch:
            return self.store.add(write_files(scratch, files), "1.0", "any")

    def folder(self, release):
        return self.store.folder_of(release.cid)

    def patch(self, old, new):
        return b"".join(make_patch(old and self.folder(old) / FILES, self.folder(new) / FILES))

    def publish(self, release, paths=()):
        """Its tree and these of its files, as blobs."""
        for path in (TREE, *(f"{FILES}/{path}" for path in paths)):
            self.blobs.put((self.folder(release) / path).read_bytes())


@contextmanager
def workshop():
    """In memory, where a sync does not wait for what other tests have written."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Workshop(Path(folder))
