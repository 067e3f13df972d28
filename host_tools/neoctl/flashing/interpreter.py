"""The Pi's Python, from conda-forge, since Raspberry Pi OS ships an older one.

PyPI has no wheels for 32-bit ARM, but every supported board has a 64-bit CPU. So a 32-bit system gets the
same Python, with a C library of its own, and all nodes run one release.
"""

import asyncio
import hashlib
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import rattler
from rattler.exceptions import GatewayError, SolverError
from rattler.package_streaming import download_to_path

from agent_neo.installer.order import CURRENT
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import NeoError
from neoctl.flashing.archives import Entry, pack, with_bytecode
from neoctl.printing import say

_PYTHON = "python 3.14.* *_cp314"
_GLIBC = "sysroot_linux-aarch64 2.34.*"
_OLDEST_SYSTEM = {"__glibc": "2.34", "__linux": "6.1", "__unix": "0"}
_LAYOUT = b"1"  # raise it when the same packages give another archive

_LIBRARIES = "bz2|crypto|expat|ffi|gcc_s|lzma|mpdec|ssl|stdc\\+\\+|uuid|z|zstd"
_USED = re.compile(rf"bin/python3(\.14)?|lib/python3\.14/.*|lib/lib({_LIBRARIES})\.so[.\d]+")
# A node has no terminal or screen, and SQLite would bring 40 MB of Unicode tables.
_UNUSED = re.compile(
    r"lib/python3\.14/((test|idlelib|tkinter|turtledemo|ensurepip|curses|sqlite3|config-[^/]*)/"
    r"|lib-dynload/(_tkinter|_curses|readline|_sqlite3|_test)|(.*/)?__pycache__/)"
)
_C_LIBRARY = re.compile(
    r".*/sysroot/lib64/(lib(c|m|dl|rt|pthread|util|resolv)\.so\.\d|ld-linux-aarch64\.so\.1)"
)
_SYSTEM_LOADER = "ld-linux-aarch64.so.1"


def python_archive(cache: Path, *, is_32_bit: bool) -> bytes:
    """The newest. With no network, the last that was fetched."""
    prefix = "python-32" if is_32_bit else "python-64"
    held = sorted(cache.glob(f"{prefix}-*.tar.gz"))
    try:
        records = asyncio.run(_solve([_PYTHON, _GLIBC] if is_32_bit else [_PYTHON]))
    except (GatewayError, SolverError) as error:
        if not held:
            raise NeoError(
                f"Python for the Pi cannot be fetched from conda-forge. Go online. {error}"
            ) from None
        say("conda-forge is out of reach, so the Pi gets the Python that was fetched last.")
        return held[-1].read_bytes()
    digest = hashlib.sha256(_LAYOUT + b"".join(sorted(record.sha256 or b"" for record in records)))
    path = cache / f"{prefix}-{digest.hexdigest()[:16]}.tar.gz"
    if not path.exists():
        say("Fetching Python for the Pi.")
        entries = (entry for record in records for entry in _used_in(record))
        write_file(path, pack(with_bytecode(_self_contained(entries) if is_32_bit else entries)))
        for old in held:
            old.unlink(missing_ok=True)
    return path.read_bytes()


async def _solve(specs: list[str]) -> list[rattler.RepoDataRecord]:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(at), rattler.BuildString("0")
        )
        for name, at in _OLDEST_SYSTEM.items()
    ]
    return await rattler.solve(
        ["conda-forge"], specs, platforms=["linux-aarch64", "noarch"], virtual_packages=system
    )


def _used_in(record: rattler.RepoDataRecord) -> Iterator[Entry]:
    for member, content in _members(record):
        if found := _C_LIBRARY.fullmatch(member.name):
            yield Entry(f"python/lib/{found[1]}", content, 0o755)
        elif _USED.fullmatch(member.name) and not _UNUSED.match(member.name):
            mode = 0o755 if member.mode & 0o100 else 0o644
            yield Entry(f"python/{member.name}", content, mode, member.linkname if member.issym() else "")


def _members(record: rattler.RepoDataRecord) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "package.conda")
        try:
            asyncio.run(download_to_path(rattler.Client.default_client(), record.url, path))
        except Exception as error:  # rattler's network errors share no other class
            raise NeoError(f"{record.file_name} could not be fetched. Try again. {error}") from None
        if hashlib.sha256(path.read_bytes()).digest() != record.sha256:
            raise NeoError(f"{record.file_name} was damaged on its way from conda-forge. Try again.")
        with ZipFile(path) as package:
            (inner,) = (name for name in package.namelist() if name.startswith("pkg-"))
            with tarfile.open(fileobj=package.open(inner), mode="r|zst") as files:
                for member in files:
                    if member.issym():
                        yield member, b""
                    elif member.isfile() and (file := files.extractfile(member)):
                        yield member, file.read()


def _self_contained(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Python finds its C library beside it already. Only the loader's path is fixed in it."""
    for entry in entries:
        if entry.path == "python/bin/python3.14":
            yield _with_path_changed(entry, f"/lib/{_SYSTEM_LOADER}", f"{CURRENT}/ld.so")
        elif entry.path.endswith(_SYSTEM_LOADER):
            # The system's list names a 32-bit library, of which every start would complain.
            yield _with_path_changed(entry, "/etc/ld.so.preload", "/etc/ld.64.preload")
            yield Entry("ld.so", link=entry.path)
        else:
            yield entry


def _with_path_changed(program: Entry, old: str, new: str) -> Entry:
    before = old.encode() + b"\0"
    assert len(new) < len(before)
    if before not in program.content:
        raise NeoError(f"This build of {program.path} cannot run on a 32-bit system. Use a 64-bit image.")
    return program._replace(content=program.content.replace(before, new.encode().ljust(len(before), b"\0")))
