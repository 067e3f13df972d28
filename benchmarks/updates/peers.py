"""xdelta3 and zstd, each over a reproducible tar of the same files."""

import filecmp
import shutil
import subprocess
import tarfile
import time
from compression import zstd
from pathlib import Path
from typing import NamedTuple

from agent_neo.runtime.limits import MIB
from agent_neo.update.tree import scan
from benchmarks.processes import BenchmarkError


class Delta(NamedTuple):
    size_bytes: int
    make_s: float
    apply_s: float


def write_tar(files: Path, tar: Path) -> None:
    """In order, with no times, owners or folders."""
    with tarfile.open(tar, "w", format=tarfile.GNU_FORMAT) as archive:
        for file in scan(files).files:
            entry = tarfile.TarInfo(file.path)
            entry.size, entry.mode = file.size_bytes, file.mode
            with (files / file.path).open("rb") as content:
                archive.addfile(entry, content)


def xdelta3(old: Path, new: Path) -> Delta:
    """Its best level, the best of its compressors, no file names, and all of the old tar in view."""
    if not shutil.which("xdelta3"):
        raise BenchmarkError("xdelta3 is not installed. Run `make tools`.")
    source = ["-f", "-B", str(max(64 * MIB, old.stat().st_size)), "-s", old]
    delta, result, deltas = new.with_suffix(".delta"), new.with_suffix(".result"), []
    for compressor in "lzma", "djw", "none":
        make_s = _timed("-e", "-9", "-A", "-S", compressor, "-W", str(16 * MIB), *source, new, delta)
        deltas.append(Delta(delta.stat().st_size, make_s, _timed("-d", *source, delta, result)))
        if not filecmp.cmp(new, result, shallow=False):
            raise BenchmarkError("xdelta3 did not give the new tar back.")
    return min(deltas)


def zstd_bytes(old: Path, new: Path) -> int:
    """As `zstd -19 --long --patch-from`. Applying it takes memory for both tars."""
    window_log = max(old.stat().st_size, new.stat().st_size).bit_length() + 1
    options = {
        zstd.CompressionParameter.compression_level: 19,
        zstd.CompressionParameter.window_log: window_log,
        zstd.CompressionParameter.enable_long_distance_matching: True,
    }
    prefix = zstd.ZstdDict(old.read_bytes(), is_raw=True).as_prefix
    return len(zstd.compress(new.read_bytes(), options=options, zstd_dict=prefix))


def _timed(*arguments: str | Path) -> float:
    began_s = time.perf_counter()
    subprocess.run(["xdelta3", *arguments], check=True)
    return time.perf_counter() - began_s
