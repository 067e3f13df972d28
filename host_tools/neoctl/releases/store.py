"""The releases that a host has built. They can be built again, so no backup holds them.

Releases share their identical files as hard links, so another costs little more than what changed.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from agent_neo.runtime.codec import encode
from agent_neo.runtime.durable import UNFINISHED_SUFFIX, make_folder, write_file
from agent_neo.runtime.errors import BadInput, Damaged, Invalid
from agent_neo.update.filling import sync_file_system
from agent_neo.update.release import FILES, LABEL, TREE, Release, release_in, write_label
from agent_neo.update.tree import File, Tree, damaged_files, holds, scan, tree_in

STORE_FOLDER = "releases"
_ABANDONED_AFTER_S = 24 * 3600
_TICK_NS = 2_000_000_000  # of the coarsest file system's times, FAT's


class ReleaseStore:
    def __init__(self, fleet_folder: Path) -> None:
        self.folder = fleet_folder / STORE_FOLDER
        self.wheels = self.folder / "wheels"

    def folder_of(self, cid: str) -> Path:
        return self.folder / cid

    def releases(self) -> list[Release]:
        """The last one built comes last. All have the number 0."""
        folders = sorted(self.folder.glob("b*"), key=lambda folder: folder.stat().st_mtime_ns)
        return [release for folder in folders if (release := release_in(folder))]

    def named(self, name: str) -> Release | None:
        """By name, CID, short id or version. Of several with one version, the last built."""
        for release in reversed(self.releases()):
            if release.is_called(name):
                return release
        return None

    def add(self, files: Path, version: str, platform: str) -> Release:
        """Copies in the files of a folder. A release that is here already is mended, and becomes the last."""
        if self.folder.resolve().is_relative_to(files.resolve()):
            raise BadInput(f"{files} holds the fleet's folder, and so its keys. Give a folder without it.")
        tree = tree_of_folder(files)
        release = _release_of(tree, version, platform)
        folder = self.folder_of(release.cid)
        others = self.releases()
        if not _is_whole(folder, tree):
            with self.scratch() as draft:
                self._fill(draft / "release", files, tree, others)
                self._remove(release.cid)
                (draft / "release").rename(folder)
        write_label(folder, release)
        # Later than the rest, even if the clock has gone back.
        times_ns = (self.folder_of(other.cid).stat().st_mtime_ns + _TICK_NS for other in others[-1:])
        built_ns = max([time.time_ns(), *times_ns])
        os.utime(folder, ns=(built_ns, built_ns))
        return release

    def _remove(self, cid: str) -> None:
        (self.folder_of(cid) / LABEL).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder_of(cid))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        make_folder(self.folder)
        for abandoned in self.folder.glob(f".*{UNFINISHED_SUFFIX}"):
            with suppress(OSError):  # another command may be clearing it too
                if time.time() - abandoned.stat().st_mtime > _ABANDONED_AFTER_S:
                    shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(UNFINISHED_SUFFIX, ".", self.folder) as folder:
            yield Path(folder)

    def _fill(self, folder: Path, files: Path, tree: Tree, others: list[Release]) -> None:
        twins: dict[File, Path] = {}
        for other in others:
            with suppress(Damaged):
                kept = self.folder_of(other.cid)
                twins |= dict.fromkeys(tree_in(kept).files, kept / FILES)
        for file in tree.files:
            path = folder / FILES / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            if not (file in twins and _link(twins[file] / file.path, path, file)):
                shutil.copyfile(files / file.path, path)
                path.chmod(file.mode)
                if not holds(path, file):
                    raise BadInput(f"{files / file.path} changed while it was being copied. Try again.")
        for parent, _, _ in folder.walk():
            parent.chmod(0o755)  # whatever the umask: a copy of it may be read by another user
        sync_file_system(folder)
        write_file(folder / TREE, encode(tree))


def tree_of_folder(files: Path) -> Tree:
    """Of a folder that a user named. Raises `BadInput` unless it could be a release."""
    if not files.is_dir():
        raise BadInput(f"{files} is not a folder. Give the one that would go on Python's path.")
    try:
        return scan(files)
    except Invalid as error:
        raise BadInput(f"{files} cannot be a release: {error}. Change that, and try again.") from None


def _release_of(tree: Tree, version: str, platform: str) -> Release:
    if not tree.files:
        raise BadInput("There are no files in that folder. Give the one that would go on Python's path.")
    release = Release(tree.cid, version, platform, tree.size_bytes, len(tree.files))
    try:
        return msgspec.convert(msgspec.to_builtins(release), Release)
    except msgspec.ValidationError:
        raise BadInput(
            f"A version or platform is up to 64 letters, digits and . + ! _ -, unlike {version!r} "
            f"or {platform!r}."
        ) from None


def _is_whole(folder: Path, tree: Tree) -> bool:
    try:
        return tree_in(folder) == tree and not any(damaged_files(folder, tree))
    except Damaged:
        return False


def _link(twin: Path, path: Path, file: File) -> bool:
    with suppress(OSError):  # FAT has no links
        if holds(twin, file):
            os.link(twin, path)
            return True
    return False
