"""Writes that a power cut leaves either whole or undone."""

import os
import sys
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

from agent_neo.runtime.errors import NeoError

T = TypeVar("T")

UNFINISHED_SUFFIX = ".unfinished"


class _Versioned(msgspec.Struct):
    version: int


def write_file(path: Path, data: bytes) -> None:
    """Replace `path` atomically and durably. Only this user can read it (0600), from its first byte."""
    make_folder(path.parent)
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, suffix=UNFINISHED_SUFFIX)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(scratch, path)
    except BaseException:
        os.unlink(scratch)
        raise
    _sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new name is durable only once its folder is. Windows cannot open a folder to sync it."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, version: int, value: msgspec.Struct) -> None:
    document = {"version": version, **msgspec.to_builtins(value)}
    write_file(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def read_json(path: Path, version: int, shape: type[T]) -> T:
    try:
        data = path.read_bytes()
        found = msgspec.json.decode(data, type=_Versioned).version
        if found != version:
            raise NeoError(f"{path} has format version {found}, not {version}. Upgrade Agent Neo to read it.")
        return msgspec.json.decode(data, type=shape)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NeoError(f"{path} cannot be read ({error}). Restore it from a copy.") from None
