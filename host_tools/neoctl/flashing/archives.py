"""The archives that a Pi unpacks. They are made in memory, since hosts differ in links and modes."""

import marshal
import struct
import sys
import tarfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from neoctl.releases.building import PI_PLATFORM

_TIME_S = 1_600_000_000  # before any clock that a Pi can wake with


class Entry(NamedTuple):
    path: str
    content: bytes = b""
    mode: int = 0o644
    link: str = ""


def pack(entries: Iterable[Entry], *, level: int = 6) -> bytes:
    """As gzip, which every system has. All belongs to root."""
    packed = BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=level) as archive:
        for entry in entries:
            member = tarfile.TarInfo(entry.path)
            member.size, member.mode, member.mtime = len(entry.content), entry.mode, _TIME_S
            if entry.link:
                member.type, member.linkname = tarfile.SYMTYPE, entry.link
            archive.addfile(member, BytesIO(entry.content))
    return packed.getvalue()


def entries_in(folder: Path, top: str, mode: int = 0o644) -> Iterator[Entry]:
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            yield Entry(f"{top}/{path.relative_to(folder).as_posix()}", path.read_bytes(), mode)


def with_bytecode(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Saves a small board minutes. A host with another Python leaves the work to it."""
    is_same_python = PI_PLATFORM.endswith(f"-cp{sys.version_info.major}{sys.version_info.minor}")
    for entry in entries:
        yield entry
        path = PurePosixPath(entry.path)
        if is_same_python and path.suffix == ".py":
            with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
                code = compile(entry.content, entry.path, "exec", dont_inherit=True, optimize=0)
                header = MAGIC_NUMBER + struct.pack("<III", 0, _TIME_S, len(entry.content))  # PEP 552
                cached = path.parent / "__pycache__" / f"{path.stem}.{sys.implementation.cache_tag}.pyc"
                yield Entry(str(cached), header + marshal.dumps(code))
