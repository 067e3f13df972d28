"""What a start costs with a long history, against a short one."""

import json
import os
import subprocess
import sys
import time
from statistics import median

from agent_neo.runtime.durable import forget_cached
from agent_neo.runtime.limits import MIB
from benchmarks.ledger import opening
from benchmarks.ledger.comparing import Findings
from benchmarks.ledger.history import History
from benchmarks.processes import BIN, BenchmarkError, await_ready, serving
from benchmarks.report import Growth

GOAL = 1.5
_READY = "Listening for"  # logged once the folds are up to date and the broker answers
_POLL_S = 0.002


def measure_startup(large: History, small: History, repeats: int, linger_s: float) -> Findings:
    findings, both = Findings(), (large, small)
    opens = list(zip(*([_open(history) for history in both] for _ in range(repeats)), strict=True))
    for history, runs in zip(both, opens, strict=True):
        if (found := runs[0]["records"]) != history.records:
            findings.faults.append(f"a ledger of {history.records:,} records opened with {found:,}")
    # The first start also writes the broker's files and claims the board, so it is not timed.
    peaks_mib = [_run_neod(history, linger_s)[1] / MIB for history in both]
    starts_s = zip(*([_run_neod(history, 0)[0] for history in both] for _ in range(repeats)), strict=True)

    def medians(cost: str, scale: float) -> list[float]:
        return [median(run[cost] for run in runs) * scale for runs in opens]

    findings.rows += [
        Growth("Ledger and folds: time to open", "ms", *medians("open_s", 1e3), goal=GOAL),
        Growth("Ledger and folds: peak memory", "MiB", *medians("peak_bytes", 1 / MIB), goal=GOAL),
        Growth("The same, less Python and imports", "MiB", *medians("added_bytes", 1 / MIB), goal=GOAL),
        Growth("`neod`: time until it listens", "ms", *(median(runs) * 1e3 for runs in starts_s), goal=GOAL),
        Growth("`neod`: peak memory", "MiB", *peaks_mib, goal=GOAL),
    ]
    return findings


def _open(history: History) -> dict[str, float]:
    _forget(history)
    done = subprocess.run([sys.executable, opening.__file__, history.node], capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"A ledger did not open: {done.stderr[-1000:]}")
    costs: dict[str, float] = json.loads(done.stdout)
    return costs


def _run_neod(history: History, linger_s: float) -> tuple[float, int]:
    """The time until it was ready, and its peak memory `linger_s` later."""
    _forget(history)
    log, began_s = history.node.parent / "neod.log", time.perf_counter()
    with serving([BIN / "neod", "run", "--state", history.node], log, os.environ) as server:
        await_ready([server], lambda: _READY in log.read_text(), _POLL_S)
        ready_s = time.perf_counter() - began_s
        time.sleep(linger_s)
        return ready_s, opening.peak_bytes(server.process.pid)


def _forget(history: History) -> None:
    """A node starts after a boot, with none of its files in memory."""
    for path in history.node.rglob("*"):
        if path.is_file():
            forget_cached(path)
