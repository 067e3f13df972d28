"""A release, and the folder that holds one: a slot, the base, or a host's copy.

FOLDER/files/         what goes on Python's path
FOLDER/tree           the list of those files, whose CID names the release
FOLDER/release.json   written last and removed first, so it says that the rest is whole
"""

import platform
import sys
from pathlib import Path
from typing import Annotated, Final

from msgspec import Meta, Struct

from agent_neo.runtime.durable import read_json, write_json
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import RELEASE_BYTES_MAX

FILES: Final = "files"
TREE: Final = "tree"
LABEL: Final = "release.json"
LABEL_VERSION: Final = 1
ANY_PLATFORM: Final = "any"

_Word = Annotated[str, Meta(pattern=r"\A[\w.+!-]{1,64}\Z")]


class Release(Struct, frozen=True):
    cid: Annotated[str, Meta(pattern=r"\A[a-z2-7]{59,61}\Z")]  # of its tree
    version: _Word
    platform: _Word  # as `this_platform` gives it, or "any" if nothing in it is compiled
    size_bytes: Annotated[int, Meta(ge=0, le=RELEASE_BYTES_MAX)]  # of all its files
    file_count: Annotated[int, Meta(ge=0)]
    number: Annotated[int, Meta(ge=0)] = 0  # its place among the fleet's signed releases; 0 if unsigned

    @property
    def name(self) -> str:
        """Such as 0.1.0+x7k2m4qa, since two releases may share a version."""
        return f"{self.version}+{short_id(self.cid)}"

    def is_called(self, name: str) -> bool:
        return name in (self.name, self.cid, short_id(self.cid), self.version)

    def runs_on(self, machine: str) -> bool:
        return self.platform in (ANY_PLATFORM, machine)


class _Label(Struct):
    release: Release  # nested, since the file has a version of its own


def short_id(cid: str) -> str:
    """The start of a CID only says what kind it is, and its last letter is partly padding."""
    return cid[-9:-1]


def this_platform() -> str:
    """Such as aarch64-cp314."""
    return f"{platform.machine()}-cp{sys.version_info.major}{sys.version_info.minor}"


def release_in(folder: Path) -> Release | None:
    """None unless the folder was completed. Its files may have been damaged since."""
    try:
        return read_json(folder / LABEL, LABEL_VERSION, _Label).release
    except NeoError:
        return None


def write_label(folder: Path, release: Release) -> None:
    """Only once the files and the tree are durable."""
    write_json(folder / LABEL, LABEL_VERSION, _Label(release))
