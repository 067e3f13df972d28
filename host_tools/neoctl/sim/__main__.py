"""Runs one scenario, given as JSON, and prints its findings. Started by `neoctl sim`."""

import gc
import sys
import tempfile
from pathlib import Path

import msgspec

from neoctl.sim.loop import run_virtually
from neoctl.sim.scenario import Findings, Scenario
from neoctl.sim.trial import Trial


def main() -> None:
    scenario = msgspec.json.decode(sys.argv[1], type=Scenario)
    gc.set_threshold(200_000, 50, 1000)  # most of what it makes lives to the end

    async def run(folder: str) -> Findings:
        return await Trial(scenario, Path(folder)).run()

    with tempfile.TemporaryDirectory(prefix="neo-sim-") as folder:
        sys.stdout.buffer.write(msgspec.json.encode(run_virtually(scenario.seed, run(folder))))
    gc.freeze()


if __name__ == "__main__":
    main()
