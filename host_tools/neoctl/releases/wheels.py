"""Finds the wheels that a platform needs, and keeps them for the next build.

pip fetches them but does not choose them, because it judges markers by the computer that it runs on.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import BadZipFile
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.update.release import this_platform

# From the glibc that `neoctl flash` brings to 32-bit systems, older than Bookworm's, down to manylinux2014's.
_GLIBC_MINORS = range(34, 16, -1)


class Target:
    """A platform, as markers and pip each name it."""

    def __init__(self, platform: str) -> None:
        self.name = platform
        self.markers: dict[str, str] = {}
        self.pip_options: list[str] = []
        if platform == this_platform() and sys.platform != "linux":
            return
        if not (parts := re.fullmatch(r"(\w+)-cp3(\d\d)", platform, re.ASCII)):
            raise BadInput(f"{platform!r} is not a platform. Give one such as aarch64-cp314, or `this`.")
        machine, python = parts[1], f"3.{parts[2]}"
        self.markers = {
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": machine,
            "platform_release": "",
            "platform_version": "",
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "python_version": python,
            "python_full_version": f"{python}.0",
            "implementation_version": f"{python}.0",
        }
        tags = [*(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS), "manylinux2014"]
        self.pip_options = [f"--platform={tag}_{machine}" for tag in tags]
        self.pip_options += [f"--python-version={python}", "--implementation=cp", f"--abi=cp3{parts[2]}"]

    def needs(self, requirements: Iterable[str], extra: str = "") -> list[Requirement]:
        facts = {**self.markers, "extra": extra}
        return [one for one in map(Requirement, requirements) if not one.marker or one.marker.evaluate(facts)]


def wheels_for(
    requirements: Iterable[str], pins: Mapping[str, Version], target: Target, cache: Path
) -> list[Path]:
    """With all that they need in turn, each at its pinned version."""
    chosen: dict[str, Path] = {}
    followed: set[tuple[str, str]] = set()
    wanted = target.needs(requirements)
    while wanted:
        versions = dict(_pin(requirement, pins) for requirement in wanted)
        chosen |= obtain(versions, target, cache)
        parts = {(canonicalize_name(one.name), extra) for one in wanted for extra in ("", *one.extras)}
        wanted = [
            requirement
            for name, extra in sorted(parts - followed)
            for requirement in target.needs(_requirements_of(chosen[name]), extra)
        ]
        followed |= parts
    return sorted(chosen.values())


def _pin(requirement: Requirement, pins: Mapping[str, Version]) -> tuple[str, Version]:
    name = canonicalize_name(requirement.name)
    if name not in pins or not requirement.specifier.contains(pins[name], prereleases=True):
        raise BadInput(
            f"The firmware needs {name}{requirement.specifier}, but constraints.txt pins "
            f"{pins.get(name, 'no version of it')}. Pin one that fits, so that every build is the same."
        )
    return name, pins[name]


def obtain(versions: Mapping[str, Version], target: Target, cache: Path) -> dict[str, Path]:
    """Each by its name. Only those that are not in the cache are fetched."""
    cache = cache / target.name
    held = _held(cache)
    if lacking := [f"{name}=={version}" for name, version in versions.items() if (name, version) not in held]:
        _download(lacking, target, cache)
        held = _held(cache)
    return {name: held[name, version] for name, version in versions.items()}


def _held(cache: Path) -> dict[tuple[str, Version], Path]:
    return {parse_wheel_filename(path.name)[:2]: path for path in sorted(cache.glob("*.whl"))}


def _download(pinned: list[str], target: Target, cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:  # so that the cache never holds half a wheel
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"]
        options = ["--only-binary=:all:", f"--dest={scratch}", *target.pip_options]
        done = subprocess.run([*pip, *options, *pinned], capture_output=True, text=True, errors="replace")
        if done.returncode:
            reason = (done.stderr.strip().splitlines() or ["it gave no reason"])[-1].removeprefix("ERROR: ")
            raise NeoError(
                f"pip could not fetch the wheels for {target.name}: {reason.rstrip('.')}. "
                "The first build needs the internet, and each dependency needs a wheel for the platform."
            )
        for wheel in Path(scratch).iterdir():
            wheel.replace(cache / wheel.name)


def _requirements_of(wheel: Path) -> list[str]:
    try:
        (about,) = (folder for folder in ZipPath(wheel).iterdir() if folder.name.endswith(".dist-info"))
        return PathDistribution(about).requires or []
    except BadZipFile, ValueError:
        raise damaged_wheel(wheel) from None


def damaged_wheel(wheel: Path) -> NeoError:
    return NeoError(f"{wheel} is damaged. Delete it, and build again.")
