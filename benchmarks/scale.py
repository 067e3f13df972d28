"""The mesh at 1,000 nodes beside itself at 100, in the simulator."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.report import Growth, Report, Table, progress
from neoctl.commands.sim import simulate
from neoctl.sim.scenario import Scenario

BYTES_GOAL, RUN_S_GOAL = 1.5, 30.0


def scenarios(nodes: int, seed: int) -> dict[str, Scenario]:
    return {
        "no loss": Scenario(nodes, seed),
        "20% loss and a partition": Scenario(nodes, seed, loss=0.2, partitions=1),
    }


def measure(few: int, many: int, seed: int) -> Report:
    report, growth, times = Report(""), [], []
    small, large = {}, scenarios(many, seed)
    for name, scenario in scenarios(few, seed).items():
        progress(f"{few} nodes, {name}")
        began_s = time.perf_counter()
        small[name] = simulate(scenario)
        times.append(Growth(f"{few} nodes, {name}", "s", time.perf_counter() - began_s, RUN_S_GOAL, goal=1))
    progress(f"{many:,} nodes")
    with ThreadPoolExecutor() as pool:
        found = dict(zip(large, pool.map(simulate, large.values()), strict=True))
    for name, one in found.items():
        pair = (one.bytes_per_delivery, small[name].bytes_per_delivery)
        growth.append(Growth(f"Bytes a delivery, {name}", "B", *pair, goal=BYTES_GOAL))
        pair = (one.joining_bytes_per_node, small[name].joining_bytes_per_node)
        growth.append(Growth(f"Bytes for a node to join, {name}", "B", *pair, goal=None))
        for nodes, run in (few, small[name]), (many, one):
            report.faults += run.faults
            if run.converged:
                report.context[f"{nodes:,} nodes, {name}"] = (
                    f"converged {run.settled_after_s:g} s after the last fault"
                )
            else:
                report.faults.append(f"{nodes:,} nodes did not converge with {name}")
    report.more_tables = [
        Table(growth, f"{many:,} nodes", f"{few} nodes"),
        Table(times, "Time to simulate", "Allowed"),
    ]
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="10 and 40 nodes")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    options, _ = parser.parse_known_args()
    report = measure(*((10, 40) if options.quick else (100, 1000)), options.seed)
    print(report.as_json() if options.json else report.as_markdown())
    sys.exit(1 if report.faults else 0)


if __name__ == "__main__":
    main()
