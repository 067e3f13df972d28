"""python -m benchmarks.power_cuts [--cuts N] [--seed S] [--json]"""

import argparse
import json
import sys
from collections.abc import Sequence

from benchmarks.power_cuts.rig import cut_power

FAULTS_SHOWN_MAX = 20


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.power_cuts", description="Simulate power cuts."
    )
    parser.add_argument("--cuts", type=int, default=10_000, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    if options.cuts < 1:
        parser.error("--cuts takes a number from 1")
    outcome = cut_power(options.cuts, options.seed)
    phases = dict(sorted(outcome.phases.items()))
    if options.json:
        totals = {"seed": outcome.seed, "cuts": outcome.cuts, "acknowledged_records_lost": outcome.lost}
        print(json.dumps({**totals, "phases": phases, "faults": outcome.faults}, indent=2))
    else:
        for phase, count in phases.items():
            print(f"{count:>8,}  {phase}")
        print(f"{outcome.cuts:>8,}  power cuts, with seed {outcome.seed}")
        print(f"{outcome.lost:>8,}  acknowledged records lost")
        print(f"{len(outcome.faults):>8,}  faults of any kind", *outcome.faults[:FAULTS_SHOWN_MAX], sep="\n")
    return 1 if outcome.faults else 0


if __name__ == "__main__":
    sys.exit(main())
