"""The firmware that a release is built from: a checkout, or what was installed with this `neoctl`."""

import configparser
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

import agent_neo
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.tree import BYTECODE

_PACKAGES = ("agent_neo", "agent_neo_boards")
_PINS = "constraints.txt"


@dataclass(frozen=True)
class Source:
    files: dict[str, Path]  # by their path in a release
    requirements: list[str]
    pins: dict[str, Version]

    @property
    def version(self) -> str:
        path = self.files["agent_neo/__init__.py"]
        if not (found := re.search(r"""^__version__ = ["'](.+)["']""", _text_of(path), re.MULTILINE)):
            raise BadInput(f"{path} sets no __version__. Put it back.")
        return found[1]


def source_in(checkout: Path) -> Source:
    """It is read, and none of it is run."""
    setup = configparser.ConfigParser(interpolation=None)
    try:
        setup.read_string(_text_of(checkout / "setup.cfg"))
        roots = dict(line.split(" = ") for line in setup["options"]["package_dir"].strip().splitlines())
        files = {
            f"{package}/{path.relative_to(checkout / roots[package]).as_posix()}": path
            for package in _PACKAGES
            for path in _shipped(package, checkout / roots[package], setup["options.package_data"])
        }
        files["agent_neo/__init__.py"].stat()
        requirements = setup["options"]["install_requires"].strip().splitlines()
        return Source(files, requirements, _pins_in(checkout / _PINS))
    except FileNotFoundError, NotADirectoryError, KeyError, ValueError, configparser.Error:
        raise BadInput(
            f"{checkout} is not a checkout of Agent Neo. Give the folder with its setup.cfg and {_PINS}, "
            "or use --files to take a folder as it is."
        ) from None


def installed_source() -> Source:
    folder = Path(agent_neo.__file__).parent
    if (folder.parent.parent / "setup.cfg").is_file():  # an editable install, whose metadata may be stale
        return source_in(folder.parent.parent)
    installed = metadata.distribution("agent-neo")
    listed = installed.files or []
    files = {str(one): Path(one.locate()) for one in listed if one.parts[0] in _PACKAGES}
    pins = [Path(one.locate()) for one in listed if one.name == _PINS]
    if not pins:
        raise NeoError(f"This neoctl was installed without {_PINS}. Give the folder of a checkout.")
    files = {name: path for name, path in files.items() if BYTECODE not in name}
    return Source(files, installed.requires or [], _pins_in(pins[0]))


def _shipped(package: str, root: Path, package_data: configparser.SectionProxy) -> Iterator[Path]:
    """What a wheel would hold, and so nothing that an editor left lying about."""
    patterns = ["**/*.py"]
    for owner, listed in package_data.items():
        top, *below = owner.split(".")
        if top == package:
            patterns += ["/".join([*below, pattern.strip()]) for pattern in listed.split(",")]
    for pattern in patterns:
        for path in root.glob(pattern):
            if not any(part.startswith(".") for part in path.relative_to(root).parts):
                yield path


def _pins_in(path: Path) -> dict[str, Version]:
    pins = re.findall(r"^\s*([\w.-]+)\s*==\s*([^\s;#]+)", _text_of(path), re.MULTILINE)
    try:
        return {canonicalize_name(name): Version(version) for name, version in pins}
    except InvalidVersion as error:
        raise BadInput(f"{path} must pin exact versions. {error}.") from None


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
