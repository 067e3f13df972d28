"""Builds a release: the firmware and its dependencies, the same bytes wherever it is built.

Wheels are unpacked, not installed, so there are no scripts, bytecode, paths or times in it. No file is
executable, which a build on Windows could not record.
"""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from packaging.requirements import InvalidRequirement

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.release import Release
from agent_neo.update.tree import is_sound_path
from neoctl.releases.source import installed_source, source_in
from neoctl.releases.store import ReleaseStore
from neoctl.releases.wheels import Target, damaged_wheel, wheels_for

PI_PLATFORM = "aarch64-cp314"

_LIBRARY_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_LICENCE = re.compile(r"licen[cs]e|copying|notice|authors", re.IGNORECASE)
_UNUSED = re.compile(
    r"""
      ^[^/]+\.data/                                 # scripts and headers
    | ^[^/]+\.dist-info/(RECORD|WHEEL)              # for installers; RECORD's hashes would swell each patch
    | (^|/)(tests|test_data|SelfTest|__pycache__)/
    | \.(pyi|pyx|pxd|c|cc|cpp|h|hpp|a)$             # for type checkers and compilers
    | ^ai_edge_litert/(libLiteRtWebGpuAccelerator\.so|tools/apply_plugin_main)$  # a node uses the CPU
    """,
    re.VERBOSE,
)


def build_release(store: ReleaseStore, source: Path | None, platform: str = PI_PLATFORM) -> Release:
    """From a checkout, or else from the firmware that was installed with this `neoctl`."""
    firmware = source_in(source) if source else installed_source()
    try:
        wheels = wheels_for(firmware.requirements, firmware.pins, Target(platform), store.wheels)
    except InvalidRequirement as error:
        raise BadInput(f"A requirement cannot be read. Correct setup.cfg. {error}") from None
    with store.scratch() as files:
        for name, path in firmware.files.items():
            _place(files / name, _with_unix_lines(path.read_bytes()))
        for wheel in wheels:
            for name, content in _used_in(wheel):
                _place(files / name, content)
        return store.add(files, firmware.version, platform)


def _with_unix_lines(content: bytes) -> bytes:
    """Git for Windows checks text out with CRLF. Like git, this takes a zero byte to mean not text."""
    return content if b"\0" in content else content.replace(b"\r\n", b"\n")


def _used_in(wheel: Path) -> Iterator[tuple[str, bytes]]:
    try:
        with ZipFile(wheel) as archive:
            for member in archive.infolist():
                name = _LIBRARY_DATA.sub("", member.filename)
                is_licence = _LICENCE.match(name.rpartition("/")[2])
                if member.is_dir() or (_UNUSED.search(name) and not is_licence):
                    continue
                if not is_sound_path(name):
                    raise damaged_wheel(wheel)
                yield name, archive.read(member)
    except BadZipFile, zlib.error:
        raise damaged_wheel(wheel) from None


def _place(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() != content:
        raise NeoError(f"Two packages each have their own {path.name} in one folder. Leave one of them out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
