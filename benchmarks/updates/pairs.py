"""The pairs of versions that are measured."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from packaging.version import Version

from agent_neo.update.release import Release
from neoctl.releases.building import PI_PLATFORM, build_release
from neoctl.releases.store import ReleaseStore
from neoctl.releases.wheels import Target, obtain

CHECKOUT = Path(__file__).resolve().parents[2]
_PLATFORM = "aarch64-cp313"  # these versions are older than Python 3.14


@dataclass(frozen=True)
class Package:
    """Two whole wheels from PyPI, unpacked."""

    package: str
    old: str
    new: str
    bytes_max: int  # a few percent over its patch when last measured; more is a regression

    @property
    def name(self) -> str:
        return f"{self.package} {self.old} to {self.new}"

    def add_to(self, store: ReleaseStore) -> tuple[Release, Release]:
        return self._add(self.old, store), self._add(self.new, store)

    def _add(self, version: str, store: ReleaseStore) -> Release:
        (wheel,) = obtain({self.package: Version(version)}, Target(_PLATFORM), store.wheels).values()
        with store.scratch() as files, ZipFile(wheel) as archive:
            archive.extractall(files)
            return store.add(files, version, _PLATFORM)


@dataclass(frozen=True)
class OneLine:
    """This firmware with all its dependencies, built before and after a line is added."""

    name: str = "this firmware, one line"
    bytes_max: int = 48

    def add_to(self, store: ReleaseStore) -> tuple[Release, Release]:
        with store.scratch() as copy:
            for name in "firmware", "boards":
                shutil.copytree(CHECKOUT / name, copy / name)
            for name in "setup.cfg", "constraints.txt":
                shutil.copy(CHECKOUT / name, copy)
            old = build_release(store, copy, PI_PLATFORM)
            with (copy / "firmware/agent_neo/runtime/limits.py").open("a") as limits:
                limits.write("RETRIES_MAX: Final = 12\n")
            return old, build_release(store, copy, PI_PLATFORM)


type Pair = Package | OneLine

#: The matcher's constants were chosen on these.
TUNED_ON = (
    Package("gpiozero", "2.0", "2.0.1", 1030),
    Package("paho-mqtt", "2.0.0", "2.1.0", 914),
    Package("tuf", "5.0.0", "5.1.0", 744),
    Package("urllib3", "2.4.0", "2.5.0", 1810),
    Package("tzdata", "2025.1", "2025.2", 900),
    Package("cffi", "1.17.0", "1.17.1", 983),
    Package("pydantic-core", "2.33.1", "2.33.2", 461_000),
    Package("numpy", "2.2.5", "2.2.6", 972_000),
)
HELD_OUT = (
    Package("rich", "13.9.4", "14.0.0", 1770),
    Package("pygments", "2.19.1", "2.19.2", 799),
    Package("typer", "0.15.3", "0.15.4", 160),
    Package("pycryptodome", "3.22.0", "3.23.0", 7700),
    Package("psutil", "6.1.1", "7.0.0", 14_500),
    Package("zeroconf", "0.146.5", "0.147.0", 80_400),
    Package("cryptography", "44.0.2", "44.0.3", 821_000),
    Package("pillow", "11.2.1", "11.3.0", 2_060_000),
)
FULL: tuple[Pair, ...] = (*TUNED_ON, *HELD_OUT, OneLine())
QUICK: tuple[Pair, ...] = (TUNED_ON[2], HELD_OUT[4])
