"""Stores the same sensor readings in the ledger, SQLite and LMDB, and compares the cost."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.ledger import readings
from benchmarks.ledger.device import Devices, memory_folder, why_no_loops
from benchmarks.ledger.suite import FULL, QUICK, exit_when_terminated, measure
from benchmarks.processes import BenchmarkError

SENSOR_DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "sensors"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ledger", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown tables")
    parser.add_argument("--quick", action="store_true", help="small sizes and no repeats: rough figures")
    parser.add_argument("--no-loop-device", action="store_true", help="mount nothing, and count no writes")
    parser.add_argument("--seed", type=int, default=0, help="for synthetic readings")
    parser.add_argument(
        "--data",
        type=Path,
        default=SENSOR_DATA,
        help="a folder with occupancy/ and nab/, or else readings are synthetic (default: %(default)s)",
    )
    options = parser.parse_args()
    exit_when_terminated()
    room, noisy = readings.load(options.data, options.seed)
    try:
        with ExitStack() as cleanup:

            def scratch(parent: Path | None) -> Path:
                return Path(cleanup.enter_context(tempfile.TemporaryDirectory(None, "neo-bench-", parent)))

            home, memory = scratch(None).resolve(), memory_folder()
            obstacle = "--no-loop-device was given" if options.no_loop_device else why_no_loops(home)
            on_disk = Devices(home, are_loops=not obstacle)
            in_memory = Devices(scratch(memory), are_loops=not obstacle) if memory else None
            report = measure(QUICK if options.quick else FULL, room, noisy, on_disk, in_memory)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    is_real = readings.has_real_data(options.data)
    report.context["Readings"] = (
        f"{'real' if is_real else f'SYNTHETIC, from seed {options.seed}, as the data sets were not found'}; "
        + " and ".join(f"{data.name} repeats after {len(data.readings):,}" for data in (room, noisy))
    )
    report.context["Device"] = (
        f"plain folders, so bytes written were not measured: {obstacle}"
        if obstacle
        else "ext4 on loop devices, mounted noatime,lazytime"
    )
    print(report.as_json() if options.json else report.as_markdown())
    return 1 if report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
