"""A fresh ext4 on a loop device of our own, whose counter says how many bytes reach it. Linux only."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from agent_neo.runtime import durable
from agent_neo.runtime.guarded import PAGE_BYTES
from agent_neo.runtime.limits import MIB
from benchmarks.processes import BenchmarkError

IMAGE_BYTES = 4096 * MIB  # sparse
MEMORY_FOLDER = Path("/dev/shm")
_MEMORY_NEEDED_BYTES = 768 * MIB
_SECTOR_BYTES = 512
_SECTORS_WRITTEN = 6  # its place in the kernel's `stat` file
_SYNCS_TIMED = 100


@dataclass(frozen=True)
class Device:
    folder: Path
    is_loop: bool

    def written_bytes(self) -> int | None:
        """So far, once all that is owed has been written. None for a plain folder."""
        if not self.is_loop:
            return None
        _run("sync", "--file-system", self.folder)
        number = self.folder.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}/stat").read_text().split()
        return int(counters[_SECTORS_WRITTEN]) * _SECTOR_BYTES

    def written_since(self, before: int | None) -> int | None:
        now = self.written_bytes()
        return None if now is None or before is None else now - before

    def sync_s(self) -> float:
        """The median time to overwrite one page and sync it."""
        path, times_s = self.folder / "sync-probe", []
        durable.write_file(path, bytes(PAGE_BYTES * _SYNCS_TIMED))
        for page in range(_SYNCS_TIMED):
            began_s = time.perf_counter()
            durable.write_at(path, page * PAGE_BYTES, b"\1" * PAGE_BYTES)
            times_s.append(time.perf_counter() - began_s)
        path.unlink()
        return median(times_s)


@dataclass(frozen=True)
class Devices:
    """Makes devices whose images are in `home`, or plain folders there."""

    home: Path
    are_loops: bool

    @contextmanager
    def fresh(self) -> Iterator[Device]:
        with ExitStack() as cleanup:
            own = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.home)))
            image, folder = own / "image", own / "disk"
            folder.mkdir()
            if self.are_loops:
                image.touch()
                os.truncate(image, IMAGE_BYTES)
                eager = "lazy_itable_init=0,lazy_journal_init=0"  # or a kernel thread adds its own writes
                _run("mkfs.ext4", "-q", "-b", str(PAGE_BYTES), "-E", eager, image)
                cleanup.callback(_unmount, folder)
                _run("mount", "-o", "loop,noatime,lazytime", image, folder)
            yield Device(folder, self.are_loops)


def why_no_loops(home: Path) -> str | None:
    if os.geteuid():
        return "making a loop device needs root"
    try:
        with Devices(home, are_loops=True).fresh() as device:
            device.written_bytes()
    except (BenchmarkError, OSError) as error:
        return str(error)
    return None


def memory_folder() -> Path | None:
    """Where an image costs next to nothing to sync, if there is room."""
    if os.access(MEMORY_FOLDER, os.W_OK) and shutil.disk_usage(MEMORY_FOLDER).free >= _MEMORY_NEEDED_BYTES:
        return MEMORY_FOLDER
    return None


def allocated_bytes(*paths: Path) -> int:
    """Whole blocks, of these and of everything under them."""
    return sum(one.stat().st_blocks * _SECTOR_BYTES for path in paths for one in (path, *path.rglob("*")))


def _unmount(folder: Path) -> None:
    """The kernel then frees the loop device, since `mount` made it."""
    if folder.is_mount():
        _run("umount", "--lazy", folder)  # after an error, a store may still be open


def _run(program: str, *arguments: str | Path) -> None:
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not found:
        raise BenchmarkError(f"{program} is not installed")
    done = subprocess.run([found, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{program} failed: {done.stderr.strip()}")
