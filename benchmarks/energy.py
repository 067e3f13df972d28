"""The energy planner through a simulated year at each site, beside the optimum and two tuned thresholds."""

import argparse
import csv
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle, product
from pathlib import Path

from agent_neo.hardware.board import load_board
from agent_neo.metabolism.planner import GAUGE_ERROR_PCT, Plant
from agent_neo.metabolism.schedule import parse_window
from agent_neo.metabolism.settings import BATTERY_FLOOR_PCT, BATTERY_HALT_PCT
from benchmarks.report import Growth, Report, Row, Table, progress
from neoctl.planning.optimum import run_optimum
from neoctl.planning.policies import Thresholds, run_planner, run_thresholds
from neoctl.planning.station import Gauge, GaugeFault, Station
from neoctl.planning.weather import Weather, read_weather
from neoctl.planning.year import Outcome

COVERAGE_GOAL, WORK_GOAL, MISSES_GOAL, YEAR_S_GOAL = 0.99, 0.95, 0.5, 5.0
DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "solar"
WINDOWS = (parse_window("sunrise-1h/2h"), parse_window("sunset-1h/2h"))
#: A board's draw when awake, and the ranges of its panels in W and its batteries in Wh.
BOARDS = {"pi-zero-2w": (0.85, (10, 20), (37, 77)), "pi-4": (3.25, (30, 60), (142, 300))}
#: Each node's place, in sevenths, within the ranges of sun, panel and battery. No two ranges rise together.
NODES = ((0, 4, 5), (1, 1, 2), (2, 7, 0), (3, 2, 7), (4, 5, 3), (5, 0, 4), (6, 6, 6), (7, 3, 1))
FAULTS: tuple[GaugeFault, ...] = ("offset", "sag", "noise", "scale")
FAULTY_GAUGES = [Gauge(sign * GAUGE_ERROR_PCT, fault) for sign, fault in product((1, -1), FAULTS)]
DUTIES_PCT = range(16, 60)
JOBS_PCT = (40, 60, 80, 99)


@dataclass(frozen=True)
class Total:
    """Of several nodes."""

    coverage: float
    missed_hours: float
    work_wh: float
    brownouts: int
    dark_hours: float

    @classmethod
    def of(cls, years: Sequence[Outcome]) -> Total:
        coverage, *sums = (sum(getattr(year, name) for year in years) for name in cls.__annotations__)
        return cls(coverage / len(years), *sums)


@dataclass(frozen=True)
class Peer:
    thresholds: Thresholds
    total: Total


@dataclass(frozen=True)
class Trial:
    """One board's nodes at one site."""

    optimum: Total
    planner: Total
    faulty: Total  # the planner, with gauges that lie
    peers: dict[str, Peer]  # by aim
    year_s: float


def stations(weather: Weather, board: str, nodes: Sequence[tuple[int, int, int]]) -> list[Station]:
    def within(ends: tuple[float, float], sevenths: int) -> float:
        return ends[0] + (ends[1] - ends[0]) * sevenths / 7

    profile, (awake_w, panels_w, batteries_wh) = load_board(board), BOARDS[board]
    levels = [setting.parse(setting.default) for setting in (BATTERY_HALT_PCT, BATTERY_FLOOR_PCT)]
    draws = awake_w, profile.busy_w, profile.halted_w, profile.boot_s
    return [
        Station(
            Plant(within(batteries_wh, battery), *draws, *levels),
            weather,
            within(panels_w, panel),
            WINDOWS,
            shade=1 - within((0.2, 1), sun),
        )
        for sun, panel, battery in nodes
    ]


def tuned(nodes: list[Station], jobs_pct: float) -> Peer:
    """Duties go as low as the planner's rule allows: a gauge that reads high must run no battery flat."""
    lying = [replace(node, gauge=Gauge(GAUGE_ERROR_PCT)) for node in nodes]

    def is_safe(pair: Thresholds) -> bool:
        return not any(year.brownouts or year.dark_s for year in (run_thresholds(one, pair) for one in lying))

    pairs = [Thresholds(duties_pct, jobs_pct) for duties_pct in DUTIES_PCT]
    pair = next(filter(is_safe, pairs), pairs[-1])
    return Peer(pair, Total.of([run_thresholds(node, pair).outcome() for node in nodes]))


def tuned_peers(nodes: list[Station], work_wh: float) -> dict[str, Peer]:
    """With hindsight, for each of two aims: a higher threshold for jobs trades work for coverage."""
    careful = tuned(nodes, JOBS_PCT[-1])

    def works_enough(jobs_pct: float) -> bool:
        pair = careful.thresholds._replace(jobs_pct=jobs_pct)
        return sum(sum(run_thresholds(node, pair).work_wh) for node in nodes) >= work_wh

    jobs_pct = next(filter(works_enough, reversed(JOBS_PCT[1:-1])), JOBS_PCT[0])
    return {"tuned for coverage": careful, "tuned for the planner's work": tuned(nodes, jobs_pct)}


def run_trial(nodes: list[Station]) -> Trial:
    years, year_s = [], 0.0
    for node in nodes:
        began_s = time.process_time()
        years.append(run_planner(node).outcome())
        year_s = max(year_s, time.process_time() - began_s)
    planner = Total.of(years)
    # The most shaded nodes come first, and so get the gauges that read high.
    faulty = [
        run_planner(replace(node, gauge=gauge)).outcome() for node, gauge in zip(nodes, cycle(FAULTY_GAUGES))
    ]
    optimum = Total.of([run_optimum(node).outcome() for node in nodes])
    return Trial(optimum, planner, Total.of(faulty), tuned_peers(nodes, planner.work_wh), year_s)


def read_sites(folder: Path) -> dict[str, Weather]:
    with (folder / "sites.csv").open(encoding="utf-8", newline="") as file:
        return {
            site["name"]: replace(
                read_weather(folder / f"{site['name']}.csv"),
                place=(float(site["latitude"]), float(site["longitude"])),
                utc_offset_h=float(site["utc_offset_h"]),
            )
            for site in csv.DictReader(file)
        }


class Misses(Growth):
    """None at all meets the goal, whatever the peer does."""

    @property
    def verdict(self) -> str | None:
        return "met" if not self.ours else "over" if not self.peer else super().verdict


def as_report(trials: dict[str, Trial]) -> Report:
    report, shares, misses = Report(""), [], defaultdict(list)
    for name, trial in trials.items():
        best, ours = trial.optimum, trial.planner
        coverages, works = (100 * ours.coverage, 100 * best.coverage), (ours.work_wh, best.work_wh)
        shares.append(Row(f"Coverage, {name}", "%", *coverages, more_is_better=True, goal=COVERAGE_GOAL))
        shares.append(Row(f"Spare work, {name}", "Wh", *works, more_is_better=True, goal=WORK_GOAL))
        for aim, peer in trial.peers.items():
            avoidable = (round(one.missed_hours - best.missed_hours, 1) for one in (ours, peer.total))
            misses[aim].append(Misses(f"Avoidable misses, {name}", "h", *avoidable, goal=MISSES_GOAL))
            report.context[f"Thresholds {aim}, {name}"] = (
                f"{peer.thresholds.duties_pct}% and {peer.thresholds.jobs_pct}%, "
                f"for {peer.total.work_wh / best.work_wh:.1%} of the optimum's work"
            )
        totals = [ours, trial.faulty, *(peer.total for peer in trial.peers.values())]
        if any(total.coverage > best.coverage + 1e-6 for total in totals):
            report.faults.append(f"a policy covered more than the optimum, at {name}")
    for gauges, totals in {
        "true gauges": [trial.planner for trial in trials.values()],
        f"{GAUGE_ERROR_PCT:g} points of gauge error": [trial.faulty for trial in trials.values()],
    }.items():
        brownouts, dark_hours = sum(one.brownouts for one in totals), sum(one.dark_hours for one in totals)
        report.context[f"Brown-outs, {gauges}"] = (
            f"{brownouts} ({'over' if brownouts else 'met'}), and {dark_hours:,.0f} h with a flat battery"
        )
    slowest = Growth(
        "Slowest node-year, CPU", "s", max(t.year_s for t in trials.values()), YEAR_S_GOAL, goal=1
    )
    report.more_tables = [
        Table(sorted(shares, key=lambda row: row.unit), "Planner, simulated", "Optimum"),
        *(Table(rows, "Planner, simulated", f"Thresholds {aim}") for aim, rows in misses.items()),
        Table([slowest], "Time to simulate", "Allowed"),
    ]
    return report


def measure(sites: dict[str, Weather], nodes: Sequence[tuple[int, int, int]]) -> Report:
    fleets = {
        f"{site}, {board}": stations(sites[site], board, nodes) for site, board in product(sites, BOARDS)
    }
    progress(f"{len(fleets) * len(nodes)} node-years")
    with ProcessPoolExecutor() as pool:
        return as_report(dict(zip(fleets, pool.map(run_trial, fleets.values()), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one node of each board at each site")
    parser.add_argument("--data", type=Path, default=DATA, help="holds sites.csv, and NAME.csv for each site")
    parser.add_argument("--json", action="store_true")
    options, _ = parser.parse_known_args()
    if not (options.data / "sites.csv").is_file():
        parser.error(f"{options.data} has no sites.csv. Name a folder of weather with --data.")
    report = measure(read_sites(options.data), NODES[4:5] if options.quick else NODES)
    print(report.as_json() if options.json else report.as_markdown())
    sys.exit(1 if report.faults else 0)


if __name__ == "__main__":
    main()
