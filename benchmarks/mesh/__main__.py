"""Sends the same messages over a grid of network namespaces with Agent Neo and three peers. Needs root."""

import argparse
import signal
import subprocess
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from agent_neo.mesh.transports.mosquitto import find_mosquitto
from benchmarks.ledger import readings
from benchmarks.mesh.grid import Grid
from benchmarks.mesh.network import what_is_missing
from benchmarks.mesh.scenes import FULL, QUICK
from benchmarks.mesh.sides import SIDES
from benchmarks.mesh.suite import MEASURES, Suite
from benchmarks.mesh.tables import Tables
from benchmarks.processes import BenchmarkError, compile_checkout
from benchmarks.report import Report, describe_machine

SENSOR_DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "sensors"


def main() -> int:
    options = _parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the nodes' folders are removed
    try:
        with tempfile.TemporaryDirectory(prefix="neo-bench-") as scratch:
            report = _measure(options, options.keep or Path(scratch))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    print(report.as_json() if options.json else report.as_markdown())
    return 1 if report.faults else 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mesh", description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON instead of Markdown tables")
    add("--quick", action="store_true", help="a 2x3 grid and short spells: rough figures")
    add("--sides", nargs="+", choices=SIDES, default=list(SIDES), help="(default: all)")
    add("--measures", nargs="+", choices=MEASURES, default=MEASURES, help="(default: all)")
    add("--loss", nargs="+", type=int, choices=range(100), default=[0, 20], metavar="PCT", help="(0 and 20)")
    add("--grid", type=Grid.parse, metavar="ROWSxCOLUMNS", help="at least 2x2 (default: 4x4)")
    add(
        "--seed", type=int, default=0, help="for payloads and their times, but not for which packets are lost"
    )
    add("--keep", type=lambda name: Path(name).resolve(), metavar="DIR", help="leave the nodes' logs here")
    add("--data", type=Path, default=SENSOR_DATA, help="as for benchmarks.ledger (default: %(default)s)")
    options = parser.parse_args()
    options.grid = options.grid or (Grid(2, 3) if options.quick else Grid(4, 4))
    if options.grid.rows < 2:
        parser.error("a single row cannot outlive a node: give --grid at least 2x2")
    return options


def _measure(options: argparse.Namespace, scratch: Path) -> Report:
    has_zenoh, plan = "zenoh" in options.sides, QUICK if options.quick else FULL
    if lacking := what_is_missing():
        raise BenchmarkError(f"This benchmark needs {lacking}.")
    if has_zenoh and not find_spec("zenoh"):
        raise BenchmarkError("Zenoh is not installed. Use `make bench-mesh`, or leave it out of --sides.")
    scratch.mkdir(parents=True, exist_ok=True)
    machine, (room, _) = describe_machine(scratch), readings.load(options.data, options.seed)
    compile_checkout()
    sides, losses_pct = [SIDES[name] for name in SIDES if name in options.sides], sorted(set(options.loss))
    suite = Suite(
        plan, options.grid, sides, options.measures, losses_pct, room.readings, scratch, options.seed
    )
    findings = suite.measure()
    report = Tables(findings, losses_pct).report()
    checked = sum(found.checked for found in findings.values())
    report.context = {
        "Machine": machine,
        "Grid": f"{options.grid}, with {len(options.grid.links)} links",
        "Peers": ", ".join([f"Zenoh {version('eclipse-zenoh')}"] * has_zenoh + [_mosquitto_version()]),
        "Checked": f"{checked:,} deliveries, from seed {options.seed}",
    }
    if "catch-up" in options.measures:
        source = "real" if readings.has_real_data(options.data) else "SYNTHETIC, as the data was not found"
        report.context["Readings"] = f"{plan.readings:,}, {source}"
    return report


def _mosquitto_version() -> str:
    usage = subprocess.run([str(find_mosquitto()), "-h"], capture_output=True, text=True).stdout
    return usage.partition("\n")[0].replace("mosquitto version", "Mosquitto")


if __name__ == "__main__":
    sys.exit(main())
