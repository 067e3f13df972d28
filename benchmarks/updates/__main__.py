"""Patches between real versions of packages, beside xdelta3's and zstd's."""

import argparse
import sys
import tempfile
from pathlib import Path

from agent_neo.runtime.errors import NeoError
from benchmarks.processes import BenchmarkError
from benchmarks.updates.pairs import FULL, QUICK
from benchmarks.updates.suite import measure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.updates", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown tables")
    parser.add_argument("--quick", action="store_true", help="two small pairs")
    options, _ = parser.parse_known_args()
    try:
        with tempfile.TemporaryDirectory(prefix="neo-bench-") as scratch:
            report = measure(QUICK if options.quick else FULL, Path(scratch), with_largest=not options.quick)
    except (BenchmarkError, NeoError) as error:
        print(error, file=sys.stderr)
        return 1
    print(report.as_json() if options.json else report.as_markdown())
    return 1 if report.faults else 0


if __name__ == "__main__":
    sys.exit(main())
