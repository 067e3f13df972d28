"""Makes and applies each patch, beside the peers, and judges the figures."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from agent_neo.runtime.limits import MIB, RELEASE_FILES_MAX
from agent_neo.update.release import FILES, Release
from agent_neo.update.tree import scan
from benchmarks.processes import BenchmarkError
from benchmarks.report import Growth, Report, Row, Table, describe_machine, progress
from benchmarks.updates import peers
from benchmarks.updates.pairs import CHECKOUT, Pair
from neoctl.releases.diffing import make_patch
from neoctl.releases.store import ReleaseStore

MEMORY_BYTES_MAX = 32 * MIB
SHARE_OF_FULL_GOAL = 10


@dataclass(frozen=True)
class Sending:
    size_bytes: int
    make_s: float
    apply_s: float
    memory_bytes: int


@dataclass(frozen=True)
class Trial:
    name: str
    bytes_max: int
    patch: Sending
    full: Sending
    xdelta3: peers.Delta
    zstd_bytes: int


def measure(pairs: Sequence[Pair], scratch: Path, *, with_largest: bool) -> Report:
    machine, store = describe_machine(scratch), ReleaseStore(scratch)
    trials = [_try(pair, store) for pair in pairs]
    report = as_report(trials, _largest(store) if with_largest else {})
    report.context["Machine"] = machine
    return report


def _try(pair: Pair, store: ReleaseStore) -> Trial:
    progress(pair.name)
    old, new = pair.add_to(store)
    with store.scratch() as scratch:
        tars = scratch / "old.tar", scratch / "new.tar"
        for release, tar in zip((old, new), tars, strict=True):
            peers.write_tar(store.folder_of(release.cid) / FILES, tar)
        theirs = peers.xdelta3(*tars), peers.zstd_bytes(*tars)
    return Trial(pair.name, pair.bytes_max, send(store, old, new), send(store, None, new), *theirs)


def send(store: ReleaseStore, old: Release | None, new: Release) -> Sending:
    """A patch goes into a slot that holds the old release, and a full release into an empty one."""
    base, goal = store.folder_of((old or new).cid), store.folder_of(new.cid)
    with store.scratch() as scratch:
        patch, slot = scratch / "patch", scratch / "slot"
        began_s = time.perf_counter()
        patch.write_bytes(b"".join(make_patch(base / FILES if old else None, goal / FILES)))
        make_s = time.perf_counter() - began_s
        if old:
            shutil.copytree(base, slot)
        subprocess.run(["sync", "--file-system", scratch], check=True)
        command = [sys.executable, "-m", "benchmarks.updates.applying", goal, slot, base, patch]
        done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
        if done.returncode or scan(slot / FILES).cid != new.cid:
            raise BenchmarkError(f"The patch did not give {new.name}. {done.stderr}")
        return Sending(patch.stat().st_size, make_s, *json.loads(done.stdout))


def _largest(store: ReleaseStore) -> dict[str, Sending]:
    """As long a listing as a release may have, and a file far larger than the memory allowed."""
    progress("the largest listing")
    random, releases = Random(1), []
    large = bytearray(random.randbytes(96 * MIB))
    with store.scratch() as files:
        for number in range(RELEASE_FILES_MAX - 1):
            path = files / f"package_{number // 5:04}/{number:062}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(random.randbytes(40))
        for version in "1", "2":
            (files / "weights").write_bytes(large)
            releases.append(store.add(files, version, "any"))
            large[::40] = random.randbytes(len(large[::40]))
            for start in range(0, len(large), 3 * MIB):
                large[start : start + MIB] = random.randbytes(MIB)
    name = f"{RELEASE_FILES_MAX:,} files, one of 96 MiB"
    return {f"{name}, patch": send(store, *releases), f"{name}, full": send(store, None, releases[1])}


def as_report(trials: Sequence[Trial], others: dict[str, Sending]) -> Report:
    report = Report("the better peer")
    for one in trials:
        sizes = {"xdelta3": one.xdelta3.size_bytes, "zstd": one.zstd_bytes}
        report.rows.append(Row(one.name, "B", one.patch.size_bytes, min(sizes.values()), peers=sizes))
        if one.patch.size_bytes > one.xdelta3.size_bytes:
            report.faults.append(f"the patch for {one.name} is larger than xdelta3's")
        if one.patch.size_bytes > one.bytes_max:
            report.faults.append(f"the patch for {one.name} has grown past {one.bytes_max:,} bytes")
    sendings = {f"{one.name}, {kind}": getattr(one, kind) for one in trials for kind in ("patch", "full")}
    memory = {name: sending.memory_bytes for name, sending in (sendings | others).items()}
    report.faults += [f"{name} took too much memory" for name in memory if memory[name] > MEMORY_BYTES_MAX]
    shares = [
        Row(one.name, "B", one.patch.size_bytes, one.full.size_bytes, goal=SHARE_OF_FULL_GOAL)
        for one in trials
    ]
    making = [Row(one.name, "s", one.patch.make_s, one.xdelta3.make_s, goal=None) for one in trials]
    applying = [Row(one.name, "s", one.patch.apply_s, one.xdelta3.apply_s, goal=None) for one in trials]
    peaks = [Growth(name, "MiB", peak / MIB, MEMORY_BYTES_MAX / MIB, goal=1) for name, peak in memory.items()]
    report.more_tables = [
        Table(shares, "Patch", "Full release"),
        Table(making, "Time to make", "xdelta3"),
        Table(applying, "Time to install and verify", "xdelta3, to a tar"),
        Table(peaks, "Extra memory to apply", "Allowed"),
    ]
    largest = max(trials, key=lambda one: one.full.size_bytes)
    report.context[f"The full release of {largest.name}"] = (
        f"made in {largest.full.make_s:.1f} s, and installed in {largest.full.apply_s:.1f} s"
    )
    return report
