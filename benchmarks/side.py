"""What the job benchmark needs of each side, and how it times a client's command."""

import resource
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from benchmarks.processes import BenchmarkError, Command, CpuMeter, Server

WORKERS = 2
COMMAND_S = 600.0
SETTLE_S = 0.1  # for what servers still do about a job once its client has gone


class Side(Protocol):
    name: str
    servers: Sequence[Server]
    environment: dict[str, str]

    def command(self, inputs: Path, chunk: int) -> Command:
        """A client that prints a JSON line for each file in a folder."""

    def round_trips(self, files: Sequence[Path]) -> tuple[list[float], str]:
        """A job for each file in turn, over one connection: the seconds each took, and the JSON lines."""


class Run(NamedTuple):
    wall_s: float
    cpu_s: float  # of the client and of every server
    printed: str


def run_command(side: Side, inputs: Path, chunk: int) -> Run:
    # Into a file, so that we take none of the cores to read it.
    with tempfile.TemporaryFile("w+") as output:
        servers, clients_before_s = CpuMeter(side.servers), _clients_cpu_s()
        began_s = time.perf_counter()
        try:
            done = subprocess.run(
                side.command(inputs, chunk),
                env=side.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                timeout=COMMAND_S,
            )
        except subprocess.TimeoutExpired:
            raise BenchmarkError(f"{side.name}'s client did not finish in {COMMAND_S:g} s.") from None
        wall_s = time.perf_counter() - began_s
        if done.returncode:
            raise BenchmarkError(f"{side.name}'s client failed: {done.stderr[-1000:].strip()}")
        time.sleep(SETTLE_S)
        output.seek(0)
        return Run(wall_s, _clients_cpu_s() - clients_before_s + servers.spent_s(), output.read())


def _clients_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
