"""Writes that a power cut leaves either whole or undone. All that a member stores goes through here."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from agent_neo.runtime.errors import NeoError

UNFINISHED_SUFFIX = ".unfinished"
_BINARY = getattr(os, "O_BINARY", 0)  # Windows would otherwise translate line ends


class _Versioned(msgspec.Struct):
    version: int


def write_file(path: Path, data: bytes) -> None:
    """Replace `path` atomically and durably. Only this user can read it (0600), from its first byte."""
    with writing(path) as write:
        write(data)


@contextmanager
def writing(path: Path, *, replace: bool = True) -> Iterator[Callable[[bytes], None]]:
    """`write_file`, a piece at a time. Unless `replace`, a name that is taken is a `FileExistsError`."""
    make_folder(path.parent)
    scratch = path.with_name(os.urandom(8).hex() + UNFINISHED_SUFFIX)
    try:
        with _opened(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            yield partial(_write_all, descriptor)
            os.fsync(descriptor)
        (os.replace if replace else _rename_if_free)(scratch, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(scratch)
        raise
    sync_folder(path.parent)


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Overwrite part of a file, and make all of it durable. A power cut can garble the blocks touched."""
    descriptor = os.open(path, os.O_WRONLY | _BINARY)
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        _write_all(descriptor, data)
        getattr(os, "fdatasync", os.fsync)(descriptor)  # macOS and Windows have only the second
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """A power cut may bring the file back, until its folder is synced."""
    with suppress(FileNotFoundError):
        os.unlink(path)


def sweep(folder: Path) -> None:
    """Delete what interrupted writes left behind. Nobody else may be writing to `folder`."""
    for path in folder.glob(f"*{UNFINISHED_SUFFIX}"):
        remove(path)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        sync_folder(folder.parent)
    elif _is_empty(folder) and not os.path.ismount(folder):
        # Whoever made it may have been killed before that sync. Once it holds anything, the sync was done.
        with suppress(PermissionError):
            sync_folder(folder.parent)


def _is_empty(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        return next(entries, None) is None


def sync_folder(folder: Path) -> None:
    """A new name is durable only once its folder is. Windows cannot open a folder to sync it."""
    if sys.platform != "win32":
        with _opened(folder, os.O_RDONLY) as descriptor:
            os.fsync(descriptor)


def forget_cached(path: Path) -> None:
    """So that the next read tests the card, not the kernel's memory of it."""
    if sys.platform == "linux":
        with suppress(OSError), _opened(path, os.O_RDONLY) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags | _BINARY, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _rename_if_free(old: Path, new: Path) -> None:
    try:
        os.link(old, new)  # unlike a rename, it fails if the name is taken
    except OSError:
        if os.path.lexists(new):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(new)) from None
        os.replace(old, new)  # FAT has no links
    remove(old)


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def write_json(path: Path, version: int, value: msgspec.Struct) -> None:
    document = {"version": version, **msgspec.to_builtins(value)}
    write_file(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def read_json[T](path: Path, version: int, shape: type[T]) -> T:
    try:
        data = path.read_bytes()
        found = msgspec.json.decode(data, type=_Versioned).version
        if found != version:
            raise NeoError(f"{path} has format version {found}, not {version}. Upgrade Agent Neo to read it.")
        return msgspec.json.decode(data, type=shape)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NeoError(f"{path} cannot be read ({error}). Restore it from a copy.") from None
