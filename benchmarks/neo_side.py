"""Our side: real `neod` nodes on loopback, with simulated boards and default settings."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_neo.hardware.simulated import set_simulated
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from benchmarks.processes import BIN, Command, Server, await_ready, serving
from benchmarks.side import WORKERS
from neoctl import enrolment
from neoctl.dispatch import Dispatch
from neoctl.fleet import open_fleet
from neoctl.session import Session, in_session
from neoctl.submission import Order, prepare, run_job


@dataclass
class NeoSide:
    folder: Path
    model: Path
    servers: Sequence[Server]
    environment: dict[str, str]
    name: str = "Agent Neo"

    def command(self, inputs: Path, chunk: int) -> Command:
        """`chunk` is for the peer. A coordinator sizes its own leases."""
        return [BIN / "neoctl", "run", self.model, inputs, "--json", "--fleet", self.folder]

    def round_trips(self, files: Sequence[Path]) -> tuple[list[float], str]:
        async def one_by_one(session: Session) -> list[float]:
            dispatch, times_s = Dispatch(session), []
            for file in files:
                began_s = time.perf_counter()
                request, inputs = prepare(session.fleet, Order(self.model, [str(file)]))
                await run_job(dispatch, request, inputs, "json")
                times_s.append(time.perf_counter() - began_s)
            return times_s

        with tempfile.TemporaryFile("w+") as output, open(os.devnull, "w") as summaries:
            with redirect_stdout(output), redirect_stderr(summaries), open_fleet(self.folder) as fleet:
                times_s = in_session(fleet, one_by_one)
            output.seek(0)
            return times_s, output.read()

    def is_ready(self) -> bool:
        command: Command = [BIN / "neoctl", "status", "--json", "--fleet", self.folder]
        printed = subprocess.run(command, env=self.environment, capture_output=True).stdout
        return bool(printed) and all(node["state"] == "active" for node in json.loads(printed)["nodes"])


@contextmanager
def running_fleet(scratch: Path, model: Path) -> Iterator[NeoSide]:
    folder = Path(tempfile.mkdtemp(prefix="fleet-", dir=scratch))
    owner = enrolment.found_fleet(folder, "owner", secrets.token_urlsafe())
    states = [folder / "nodes" / f"node-{number + 1}" for number in range(WORKERS)]
    with open_fleet(folder) as fleet:
        for state in states:
            settings: dict[Setting[Any], str] = {BOARD: "simulated", ADDRESS: enrolment.trial_address(fleet)}
            enrolment.enroll_machine(fleet, owner, "node", state.name, state, settings)
            set_simulated(state, battery_pct=90)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NEO_")}
    with ExitStack() as running:
        servers = [
            running.enter_context(
                serving([BIN / "neod", "run", "--state", state], folder / f"{state.name}.log", environment)
            )
            for state in states
        ]
        side = NeoSide(folder, model, servers, environment)
        await_ready(servers, side.is_ready)
        yield side
