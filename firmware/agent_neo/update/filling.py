"""Writes a release into a slot that does not run, touching only the blocks that differ.

While the slot has no label nothing relies on it, so its files are changed in place and synced once.
"""

import ctypes
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agent_neo.blobs.cid import block_cid
from agent_neo.runtime.codec import encode
from agent_neo.runtime.durable import forget_cached, make_folder, remove, sweep, sync_folder, write_file
from agent_neo.runtime.errors import DiskTrouble
from agent_neo.update.release import FILES, LABEL, TREE, Release, release_in, write_label
from agent_neo.update.tree import BYTECODE, File, Tree, damaged_files, folders_of


class Filling:
    """Takes the slot's label away, and clears it of all but `files`."""

    def __init__(self, slot: Path, files: Sequence[File]) -> None:
        self._slot = slot
        self._written: list[File] = []
        # After a power cut, a file's new bytes may be on the card with its old time and its old bytecode.
        was_whole = release_in(slot) is not None
        make_folder(slot)
        _unlabel(slot)
        sweep(slot)
        (slot / FILES).mkdir(0o755, exist_ok=True)
        remove_strays(slot / FILES, files, keep_bytecode=was_whole)

    def put(self, file: File, blocks: Iterable[bytes]) -> File:
        """Returns `file` with the names of the blocks that it now holds."""
        path = self._slot / FILES / file.path
        path.parent.mkdir(0o755, parents=True, exist_ok=True)
        status = path.stat() if path.exists() else None
        if status and (status.st_nlink > 1 or not os.access(path, os.R_OK | os.W_OK)):
            path.unlink()  # or else another name for it would change too
            status = None
        forget_cached(path)
        is_changed = status is None or status.st_size != file.size_bytes
        cids = []
        with open(path, "r+b" if status else "xb") as target:
            for block in blocks:
                cids.append(block_cid(block))
                if status and _is_next(target.fileno(), target.tell(), block):
                    target.seek(len(block), os.SEEK_CUR)
                else:
                    target.write(block)
                    is_changed = True
            if status and status.st_size > file.size_bytes:
                target.truncate()
        if status is None or stat.S_IMODE(status.st_mode) != file.mode:
            path.chmod(file.mode)
        file = replace(file, blocks=tuple(cids))
        if is_changed:
            remove_bytecode_of(path)
            self._written.append(file)
        return file

    def finish(self, release: Release, tree: Tree) -> None:
        sync_file_system(self._slot)
        for file in damaged_files(self._slot, Tree(1, tuple(self._written))):
            raise DiskTrouble(f"The card did not keep {file.path} as it was written. Replace the card.")
        write_file(self._slot / TREE, encode(tree))
        write_label(self._slot, release)


def empty(slot: Path) -> None:
    with suppress(OSError):  # if the label cannot go, neither may the files
        _unlabel(slot)
        for path in list(slot.iterdir()):
            _delete(path)


def remove_strays(folder: Path, files: Sequence[File], *, keep_bytecode: bool) -> None:
    """Whatever is not one of `files`, a folder above one or, if that is kept, the bytecode of one."""
    paths = {file.path for file in files}
    folders = folders_of(paths)

    def clear(prefix: str) -> None:
        for entry in list(os.scandir(folder / prefix)):
            name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if is_folder and name in folders:
                clear(f"{name}/")
            elif is_folder and entry.name == BYTECODE and keep_bytecode:
                for cached in list(Path(entry).iterdir()):
                    if f"{prefix}{cached.name.rsplit('.', 2)[0]}.py" not in paths:
                        _delete(cached)
            elif name not in paths or not entry.is_file(follow_symlinks=False):
                _delete(Path(entry))

    clear("")


def remove_bytecode_of(source: Path) -> None:
    """Python would trust it if the size and time matched, as they can on a node with no clock."""
    if source.suffix == ".py":
        with suppress(FileNotFoundError):
            for name in os.listdir(source.parent / BYTECODE):
                if name.startswith(f"{source.stem}."):
                    remove(source.parent / BYTECODE / name)


def _unlabel(slot: Path) -> None:
    remove(slot / LABEL)
    sync_folder(slot)


def _delete(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        remove(path)


def _is_next(descriptor: int, offset: int, block: bytes) -> bool:
    try:
        return os.pread(descriptor, len(block), offset) == block
    except OSError:  # writing over a sector that cannot be read often cures it
        return False


def sync_file_system(folder: Path) -> None:
    """One flush for thousands of files. Unlike `os.sync`, it waits for no other disk, and reports errors."""
    if sys.platform == "linux":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        finally:
            os.close(descriptor)
    elif sys.platform != "win32":
        os.sync()
