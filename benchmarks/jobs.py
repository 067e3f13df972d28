"""Runs the same inference jobs on two Agent Neo nodes and on Celery with Redis, and compares the cost."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from agent_neo.mesh.transports.mosquitto import find_mosquitto
from agent_neo.runtime.limits import MIB
from benchmarks.celery_side import FAST_PREFETCH, LEAN_PREFETCH, REPO, running_celery
from benchmarks.neo_side import running_fleet
from benchmarks.processes import BenchmarkError, CpuMeter, compile_checkout, pss_bytes
from benchmarks.report import Report, Row, describe_machine, figure, progress
from benchmarks.side import Run, Side, run_command
from benchmarks.workload import Workload
from neoctl import sample

KEYWORD_MODEL = REPO.parent / "shared" / "data" / "models" / "kws" / "micro_speech_quantized.tflite"
CHUNK = 100
WARM_UP_TRIPS = 5
BARE_INPUTS = 1_000


@dataclass(frozen=True)
class Case:
    count: int
    chunk: int  # inputs in each of Celery's tasks
    repeats: int

    def __str__(self) -> str:
        if self.count == 1:
            return "1 input"
        return f"{self.count:,} inputs, {self.chunk} a task"


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    round_trips: int
    idle_s: float
    rest_s: float | None  # from the last job to one that finds our sandboxes shut down, which takes 30 s


FULL = Plan(
    [Case(1, 1, 5), Case(100, 1, 5), Case(100, CHUNK, 5), Case(2_000, 1, 3), Case(20_000, CHUNK, 3)],
    round_trips=200,
    idle_s=25,
    rest_s=33,
)
QUICK = Plan([Case(1, 1, 1), Case(20, 1, 1), Case(300, CHUNK, 1)], round_trips=10, idle_s=2, rest_s=None)


def measure(plan: Plan, model: Path, seed: int, scratch: Path) -> Report:
    report = Report("Celery", context={"Machine": describe_machine(scratch)})
    compile_checkout()
    workload = Workload(model, scratch, seed)
    inference_s = workload.inference_s(BARE_INPUTS)
    memory, process_counts = _memory(workload, plan.cases[-1], model, scratch)
    with running_fleet(scratch, model) as ours, running_celery(scratch, model, FAST_PREFETCH) as peer:
        sides = (ours, peer)
        for case in plan.cases:
            report.rows += _commands(workload, sides, case)
        report.rows += [_round_trip(workload, sides, plan.round_trips), memory]
        report.rows += _idling(workload, sides, plan)
    report.faults = workload.faults
    report.context |= {
        "Model": f"{model.name}, whose inference alone takes {figure(inference_s * 1e3)} ms of CPU",
        "Agent Neo": f"{process_counts[0]} processes, with {'Mosquitto' if find_mosquitto() else 'amqtt'}",
        "Peer": f"{process_counts[1]} processes, {peer.versions}",
        "Checked": f"{workload.checked:,} inputs from seed {seed}, "
        f"with {len(workload.distinct_outputs):,} distinct outputs",
    }
    return report


def _memory(workload: Workload, case: Case, model: Path, scratch: Path) -> tuple[Row, list[int]]:
    """Each side by itself: together they would split the pages of Python, numpy and LiteRT."""
    progress("Memory")
    sizes_mib, process_counts, printed = [], [], {}
    with workload.batch(case.count) as batch:
        for running in (running_fleet(scratch, model), running_celery(scratch, model, LEAN_PREFETCH)):
            with running as side:
                printed[side.name] = run_command(side, batch.folder, case.chunk).printed
                size_bytes, process_count = pss_bytes(side.servers)
            sizes_mib.append(size_bytes / MIB)
            process_counts.append(process_count)
        workload.check("Memory", batch, printed)
    return Row(f"Memory (PSS) after {case.count:,} inputs", "MiB", *sizes_mib), process_counts


def _commands(workload: Workload, sides: Sequence[Side], case: Case) -> list[Row]:
    progress(str(case))
    _on_both(workload, sides, Case(CHUNK, CHUNK // 4, 1))  # so that every worker is warm
    rounds = [_on_both(workload, sides, case, turn) for turn in range(case.repeats)]
    runs_by_side = list(zip(*rounds, strict=True))
    ours_s, peer_s = (median(run.wall_s for run in runs) for runs in runs_by_side)
    ours_ms, peer_ms = (median(run.cpu_s for run in runs) / case.count * 1e3 for runs in runs_by_side)
    rate = Row(f"{case}: rate", "inputs/s", case.count / ours_s, case.count / peer_s, more_is_better=True)
    return [
        Row(f"{case}: wall time", "s", ours_s, peer_s),
        *([rate] if case.count > 1 else []),
        Row(f"{case}: CPU an input", "ms", ours_ms, peer_ms),
    ]


def _on_both(workload: Workload, sides: Sequence[Side], case: Case, turn: int = 0) -> list[Run]:
    """The sides take turns to go first."""
    with workload.batch(case.count) as batch:
        order = reversed(sides) if turn % 2 else sides
        runs = {side.name: run_command(side, batch.folder, case.chunk) for side in order}
        workload.check(str(case), batch, {name: run.printed for name, run in runs.items()})
    return [runs[side.name] for side in sides]


def _round_trip(workload: Workload, sides: Sequence[Side], count: int) -> Row:
    progress("Lone jobs")
    medians_ms, printed = [], {}
    with workload.batch(WARM_UP_TRIPS + count) as batch:
        for side in sides:
            times_s, printed[side.name] = side.round_trips(batch.files)
            medians_ms.append(median(times_s[WARM_UP_TRIPS:]) * 1e3)
        workload.check("Lone jobs", batch, printed)
    return Row("Lone job, already connected: round trip", "ms", *medians_ms)


def _idling(workload: Workload, sides: Sequence[Side], plan: Plan) -> list[Row]:
    progress("Idling")
    meters = [CpuMeter(side.servers) for side in sides]
    began_s = time.monotonic()
    time.sleep(plan.idle_s)
    ours_pct, peer_pct = (meter.spent_s() / (time.monotonic() - began_s) * 100 for meter in meters)
    rows = [Row("Idle CPU, share of a core", "%", ours_pct, peer_pct)]
    if plan.rest_s:
        time.sleep(plan.rest_s - plan.idle_s)
        ours, peer = _on_both(workload, sides, Case(1, 1, 1))
        rows.append(Row(f"1 input after {plan.rest_s:g} s idle: wall time", "s", ours.wall_s, peer.wall_s))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a Markdown table")
    parser.add_argument("--quick", action="store_true", help="small sizes and no repeats: rough figures")
    parser.add_argument("--seed", type=int, default=0, help="for the inputs")
    parser.add_argument(
        "--model",
        type=Path,
        default=KEYWORD_MODEL if KEYWORD_MODEL.exists() else sample.MODEL,
        help="a .tflite model with one input (default: %(default)s)",
    )
    options = parser.parse_args()
    if not options.model.is_file():
        parser.error(f"there is no model at {options.model}")
    try:
        with tempfile.TemporaryDirectory(prefix="neo-bench-") as scratch:
            plan = QUICK if options.quick else FULL
            report = measure(plan, options.model.resolve(), options.seed, Path(scratch))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    print(report.as_json() if options.json else report.as_markdown())
    return 1 if report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
