"""A Pi's boot partition, in an image or mounted, and what makes it install a node."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from agent_neo.installer.order import FIRST_BOOT_WORDS
from agent_neo.runtime.durable import sweep, write_file
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import MIB

PAYLOAD = "neo"
_NAME_FILE = f"{PAYLOAD}/name.txt"
_COUNTRY_WORD = "cfg80211.ieee80211_regdom="
# Keeps the radio from offering WPA3, which a derived key cannot do (raspberrypi/linux#7634).
_WPA2_ONLY_WORD = "brcmfmac.feature_disable=0x2282000"
_CONFIG_HEADING = "# Added by `neoctl flash`, from here to the end."


class Partition(Protocol):
    def has(self, name: str) -> bool: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes) -> None: ...


class Mounted:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        return (self._folder / name).is_file()

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        sweep(self._folder / PAYLOAD)
        if shutil.disk_usage(self._folder).free < len(data) + MIB:
            raise no_room(name, data)
        write_file(self._folder / name, data)


def no_room(name: str, data: bytes) -> NeoError:
    return NeoError(
        f"The boot partition has no room for {name} ({len(data) / MIB:.0f} MiB). "
        f"It needs about 100 MiB in all. Delete its folder {PAYLOAD}, and make room or use a stock image."
    )


def require_fit(boot: Partition, where: Path, name: str) -> None:
    if not all(map(boot.has, ("cmdline.txt", "config.txt", "issue.txt", "kernel8.img"))):
        raise BadInput(
            f"{where} is not the boot partition of Raspberry Pi OS, "
            "which has cmdline.txt, config.txt, issue.txt and kernel8.img."
        )
    if not boot.has("initramfs8"):
        raise BadInput(f"{where} is from a Raspberry Pi OS older than Bookworm. Use Bookworm or Trixie.")
    if any(word.startswith("systemd.run") and word not in FIRST_BOOT_WORDS for word in _words(boot)):
        raise BadInput(
            f"{where} has a first-boot script already, probably from Imager's customisation. "
            "Write the card again without that, or boot it and use --ssh."
        )
    if not any(word.startswith("root=") for word in _words(boot)):
        raise BadInput(f"The cmdline.txt of {where} names no root, so it cannot boot. Use a stock image.")
    if boot.has(_NAME_FILE) and (holder := boot.read(_NAME_FILE).decode(errors="replace").strip()) != name:
        raise NeoError(f"{where} was flashed for {holder}. For another node, start from a stock image.")


def is_32_bit(boot: Partition) -> bool:
    """Only those images have a kernel for 32-bit boards."""
    return boot.has("kernel7.img")


def write_payload(boot: Partition, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        boot.write(f"{PAYLOAD}/{name}", data)


def arm(boot: Partition, name: str, config_lines: Sequence[str], country: str | None) -> None:
    """Last of all, and cmdline.txt last in this, so that a card left half-way boots as it did before."""
    boot.write(_NAME_FILE, f"{name}\n".encode())
    stock = boot.read("config.txt").partition(_CONFIG_HEADING.encode())[0].rstrip()
    ours = "\n".join(["\n", _CONFIG_HEADING, "[all]", "arm_64bit=1", *config_lines, ""])
    boot.write("config.txt", stock + ours.encode())

    replaced = ("systemd.unit=", *FIRST_BOOT_WORDS, *([_WPA2_ONLY_WORD, _COUNTRY_WORD] if country else []))
    words = [word for word in _words(boot) if not word.startswith(replaced)]
    words += [_WPA2_ONLY_WORD, f"{_COUNTRY_WORD}{country}"] if country else []
    boot.write("cmdline.txt", " ".join([*words, *FIRST_BOOT_WORDS]).encode("latin-1") + b"\n")


def _words(boot: Partition) -> list[str]:
    """The Pi reads only the first line."""
    return re.findall(r'(?:"[^"]*"|\S)+', boot.read("cmdline.txt").decode("latin-1").partition("\n")[0], re.A)
