"""`neoctl ledger export` beside a script that prints the same bytes from SQLite, and `ledger verify`."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.ledger import sqlite_export
from benchmarks.ledger.comparing import Findings, compared
from benchmarks.ledger.ours import OURS, NeoStore
from benchmarks.ledger.peers import SQLITES
from benchmarks.ledger.readings import DataSet, Feed
from benchmarks.processes import BIN, BenchmarkError, Command

COMMIT_SIZE = 100
_FORMS = {"json": "JSON lines", "csv": "CSV"}


@dataclass(frozen=True)
class Shelf:
    """The same records in a ledger and in each SQLite layout."""

    records: int
    node: Path
    databases: dict[str, Path]
    origin: tuple[str, str, str]  # the author's name, its DID and the epoch


def build_shelf(folder: Path, data: DataSet, records: int) -> Shelf:
    ours = NeoStore.create(folder)
    peers = [layout(folder / layout.__name__) for layout in SQLITES]
    for commit in Feed(data).commits(records, COMMIT_SIZE):
        for store in (ours, *peers):
            store.append(commit)
    for store in (ours, *peers):
        store.close()
    log = ours.journal
    origin = (ours.ledger.membership.name_of(log.author), log.author, log.epoch)
    return Shelf(records, ours.node.folder, {peer.name: peer.path for peer in peers}, origin)


def measure_reading(shelf: Shelf, repeats: int) -> Findings:
    findings, count = Findings(), shelf.records
    for form, title in _FORMS.items():
        commands: dict[str, Command] = {
            OURS: [BIN / "neoctl", "ledger", "export", "--state", shelf.node, "--kind=sensor", f"--{form}"]
        }
        for name, path in shelf.databases.items():
            commands[name] = [sys.executable, sqlite_export.__file__, path, form, *shelf.origin]
        times_s: dict[str, list[float]] = {name: [] for name in commands}
        outputs = set()
        for _ in range(repeats):
            for name, command in commands.items():
                time_s, printed = _timed(command)
                times_s[name].append(time_s)
                outputs.add((hashlib.sha256(printed).digest(), printed.count(b"\n") - (form == "csv")))
        if [lines for _, lines in outputs] != [count]:
            findings.faults.append(f"the exports as {title} differ, or are not of {count:,} records")
        rates = {name: count / median(runs) for name, runs in times_s.items()}
        findings.rows.append(compared(f"Export as {title}", "/s", rates, None, more_is_better=True))

    verify: Command = [BIN / "neoctl", "ledger", "verify", "--state", shelf.node, "--json"]
    runs = [_timed(verify) for _ in range(repeats)]
    if (verified := json.loads(runs[0][1])["records"]) < count:
        findings.faults.append(f"`neoctl ledger verify` saw {verified:,} of {count:,} records")
    rate = count / median(time_s for time_s, _ in runs)
    findings.rows.append(compared("Verify", "/s", {OURS: rate}, None, more_is_better=True))
    return findings


def _timed(command: Command) -> tuple[float, bytes]:
    """A new process, from start to exit, printing to a file."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with tempfile.TemporaryFile() as output:
        began_s = time.perf_counter()
        done = subprocess.run(command, env=environment, stdout=output, stderr=subprocess.PIPE, text=True)
        time_s = time.perf_counter() - began_s
        if done.returncode:
            raise BenchmarkError(f"{' '.join(map(str, command))} failed: {done.stderr[-1000:]}")
        output.seek(0)
        return time_s, output.read()
