"""Fits Raspberry Pi OS for years on a card and a battery."""

import os
from pathlib import Path

from agent_neo.helper.install import run_commands, write_files
from agent_neo.installer.order import FIRST_BOOT_WORDS
from agent_neo.runtime.durable import write_at

BOOT = "boot/firmware"

_JOURNAL = "[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\n"
# Each would rewrite its files at every wake that falls on a new day.
_DAILY_CHORES = ("apt-daily.timer", "apt-daily-upgrade.timer", "man-db.timer", "dpkg-db-backup.timer")
_ATIME_OPTIONS = ("atime", "relatime", "strictatime", "nolazytime")


def spare_card(root: Path) -> None:
    write_files({"/etc/fstab": sparing_fstab((root / "etc/fstab").read_text())}, root)


def sparing_fstab(text: str) -> str:
    """What the node must keep, it syncs. So the rest can wait a minute, and reading need write nothing."""
    lines = text.splitlines()
    for number, line in enumerate(lines):
        fields = line.split()
        if len(fields) >= 4 and fields[1:3] == ["/", "ext4"] and not fields[0].startswith("#"):
            options = [option for option in fields[3].split(",") if option not in _ATIME_OPTIONS]
            names = {option.partition("=")[0] for option in options}
            wanted = ("noatime", "lazytime", "commit=60")
            options += [option for option in wanted if option.partition("=")[0] not in names]
            lines[number] = "  ".join([*fields[:3], ",".join(options), *fields[4:]])
    return "".join(f"{line}\n" for line in lines)


def quieten(root: Path) -> None:
    write_files({"/etc/systemd/journald.conf.d/10-neod.conf": _JOURNAL}, root)
    run_commands([["systemctl", f"--root={root}", "--quiet", "mask", *_DAILY_CHORES]])
    if (root / "etc/cloud").is_dir() and not has_cloud_init_orders(root):
        write_files({"/etc/cloud/cloud-init.disabled": ""}, root)  # it would lengthen every wake


def has_cloud_init_orders(root: Path) -> bool:
    """Trixie's stock files hold only comments."""
    files = [path for name in ("user-data", "network-config") if (path := root / BOOT / name).exists()]
    lines = (line.strip() for path in files for line in path.read_bytes().splitlines())
    return any(line and not line.startswith(b"#") for line in lines)


def set_earliest_time(time_s: int, root: Path) -> None:
    """systemd never boots with the clock before this file's time. A Pi would start at its image's date."""
    epoch = root / "usr/lib/clock-epoch"
    epoch.touch()
    os.utime(epoch, (time_s, time_s))


def end_first_boot(root: Path) -> None:
    """FAT has no journal, and a board without cmdline.txt is dead. So the words are blanked in place."""
    path = root / BOOT / "cmdline.txt"
    line = path.read_bytes()
    for word in FIRST_BOOT_WORDS:
        line = line.replace(word.encode(), b" " * len(word))
    write_at(path, 0, line)
