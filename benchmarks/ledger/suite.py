"""Runs the parts in order: first all that is counted, side by side, then all that is timed, alone."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from agent_neo.runtime.limits import MIB
from benchmarks.ledger.comparing import Findings, compared
from benchmarks.ledger.day import DAY_MINUTES, SCENES, day_row, measure_day
from benchmarks.ledger.device import Devices
from benchmarks.ledger.history import History, build_ledger, sqlite_bytes
from benchmarks.ledger.ours import OURS
from benchmarks.ledger.peers import VERSIONS, SqliteBatches
from benchmarks.ledger.reading_back import build_shelf, measure_reading
from benchmarks.ledger.readings import DataSet
from benchmarks.ledger.speed import measure_speed
from benchmarks.ledger.startup import measure_startup
from benchmarks.ledger.wear import RESTING_GOAL, measure_wear
from benchmarks.processes import compile_checkout
from benchmarks.report import Report, Row, Table, describe_machine, figure, progress

SPEED_GOAL = 1.0
WORKERS_MAX = 2  # each has an image in memory


@dataclass(frozen=True)
class Plan:
    wear_laps: Mapping[int, int]  # by records a commit
    speed_laps: int
    small: int  # records
    large: int
    exported: int
    starts: int
    exports: int
    linger_s: float  # from a node's start to reading its peak memory
    day_minutes: int


# 20 laps of single records reach a checkpoint, and 8 laps a merge. A node begins its audit within 4 s.
FULL = Plan({1: 20, 10: 8, 100: 2}, 3, 100_000, 10_000_000, 300_000, 5, 3, 4.5, DAY_MINUTES)
QUICK = Plan({1: 1, 10: 1, 100: 1}, 1, 10_000, 100_000, 10_000, 1, 1, 0, 20)


def exit_when_terminated() -> None:
    """So that devices are unmounted on the way out."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


def measure(plan: Plan, room: DataSet, noisy: DataSet, on_disk: Devices, in_memory: Devices | None) -> Report:
    report = Report("SQLite", context={"Machine": describe_machine(on_disk.home), "Peers": VERSIONS})
    compile_checkout()
    counting = in_memory or on_disk  # the same bytes are written, only sooner
    with on_disk.fresh() as device:
        folder = device.folder
        progress("Counting bytes, building histories and simulating days")
        workers = min(WORKERS_MAX, len(os.sched_getaffinity(0)))
        with multiprocessing.get_context("spawn").Pool(workers, _start_worker) as pool:
            start = pool.apply_async
            large_due = start(build_ledger, (folder / "large", room, plan.large))
            days_due = [
                start(measure_day, (counting, room, scene, plan.day_minutes))
                for scene in reversed(SCENES)  # the longest first
                if counting.are_loops
            ]
            peer_due = start(sqlite_bytes, (folder / "peer", room, plan.large))
            wear_due = [
                start(measure_wear, (counting, data, size, laps))
                for data in (room, noisy)
                for size, laps in plan.wear_laps.items()
            ]
            shelf_due = start(build_shelf, (folder / "shelf", room, plan.exported))
            small_due = start(build_ledger, (folder / "small", room, plan.small))
            days, wear = [due.get() for due in reversed(days_due)], [due.get() for due in wear_due]
            large, small, shelf, peer_bytes = (
                large_due.get(),
                small_due.get(),
                shelf_due.get(),
                peer_due.get(),
            )
            pool.close()
            pool.join()
        device.written_bytes()  # so that nothing is still being written back
        progress("Starting")
        startup = measure_startup(large, small, plan.starts, plan.linger_s)
        progress("Reading back")
        reading = measure_reading(shelf, plan.exports)
    speeds, report.context["One synced page"] = _speeds(plan, room, noisy, on_disk, in_memory)

    report.rows += [one.written_row() for one in wear] + [one.resting_row() for one in wear]
    report.rows += _size_rows(room, large, peer_bytes)
    report.rows += [row for findings in (*speeds, reading) for row in findings.rows]
    day_rows = [row for day in days for row in day.rows] or [day_row(scene, None) for scene in SCENES]
    report.more_tables += [
        Table(startup.rows, f"{plan.large:,} records", f"{plan.small:,} records"),
        Table(day_rows, "Written in a simulated day"),
    ]
    report.faults += [fault for one in wear for fault in one.faults]
    report.faults += [fault for findings in (*speeds, reading, startup, *days) for fault in findings.faults]
    counts = ", ".join(f"{one.records:,}" for one in wear)
    report.context["Records"] = f"{counts} in the rows of bytes; {plan.exported:,} read back"
    if days:
        minutes = ", ".join(f"{min(plan.day_minutes, scene.minutes_max):,}" for scene in SCENES)
        report.context["Simulated"] = f"{minutes} minutes, each scaled to a day"
    return report


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the pool then terminates it
    exit_when_terminated()


def _size_rows(data: DataSet, large: History, peer_bytes: int) -> list[Row]:
    sizes_mib = {OURS: large.total_bytes / MIB, SqliteBatches.name: peer_bytes / MIB}
    return [
        compared("At rest: the ring, left out above", "MiB", {OURS: large.ring_bytes / MIB}, None),
        compared(f"At rest, with the ring: {data.name}, {large.records:,}", "MiB", sizes_mib, RESTING_GOAL),
    ]


def _speeds(
    plan: Plan, room: DataSet, noisy: DataSet, on_disk: Devices, in_memory: Devices | None
) -> tuple[list[Findings], str]:
    """With what a sync costs on each device. The data matters only where commits are large."""
    sizes = list(plan.wear_laps)
    races = [(on_disk, room, sizes), (on_disk, noisy, sizes[-1:])]
    races += [(in_memory, room, sizes)] if in_memory else []
    speeds, syncs_s = [], {}
    for devices, data, some_sizes in races:
        title, goal = ("Appends", SPEED_GOAL) if devices is on_disk else ("Appends in memory", None)
        progress(f"{title}: {data.name}")
        with devices.fresh() as device:
            speeds.append(measure_speed(device, data, some_sizes, plan.speed_laps, title, goal))
            syncs_s["on disk" if devices is on_disk else "in memory"] = device.sync_s()
    return speeds, ", ".join(f"{figure(sync_s * 1e3)} ms {where}" for where, sync_s in syncs_s.items())
