"""`neoctl sim`."""

import math
import os
import subprocess
import sys
from typing import Annotated

import msgspec
import typer

from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import SIM_NODES_MAX
from neoctl.options import FleetOption, JsonOption
from neoctl.printing import count_of, print_json, print_table, say
from neoctl.sim.scenario import DEFAULT_DAYS, Findings, Scenario

app = typer.Typer()


def _count(help: str) -> object:
    return typer.Option(min=0, max=100_000, metavar="K", help=help)


@app.command()
def sim(
    nodes: Annotated[int, typer.Option(min=1, max=SIM_NODES_MAX, metavar="N")] = 20,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="S", help="One seed gives one run.")] = 0,
    loss: Annotated[float, typer.Option(metavar="P", help="The share of packets lost, such as 0.2.")] = 0.0,
    partitions: Annotated[int, _count("Times that the field is cut in two.")] = 0,
    days: Annotated[float | None, typer.Option(metavar="D", help="By default, five minutes.")] = None,
    sleeps: Annotated[int, _count("Times that a node stops in order, and returns.")] = 4,
    crashes: Annotated[int, _count("Times that a node loses power, and returns.")] = 2,
    clock_jumps: Annotated[int, _count("Times that a node's clock jumps by months.")] = 2,
    records: Annotated[int, _count("Fleet records of 200 characters.")] = 100,
    jobs: Annotated[int, _count("Jobs of 16 inputs.")] = 2,
    solar: Annotated[int, _count("Nodes that live by the sun, with a duty at dawn and dusk.")] = 0,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Run the real mesh, ledger, job and energy logic on a virtual clock, with faults. Touches no fleet."""
    days = DEFAULT_DAYS if days is None else days
    if not 0 <= loss < 1:
        raise BadInput(f"--loss cannot be {loss:g}. Give a share from 0 to under 1, such as 0.2 for 20%.")
    if not 0 < days <= 3660 or math.isnan(days):
        raise BadInput(f"--days cannot be {days:g}. Give more than 0, and at most 3660.")
    if solar >= nodes:
        raise BadInput(
            f"--solar cannot be {solar}. Give fewer than --nodes, so that one node is always awake."
        )
    found = simulate(
        Scenario(nodes, seed, loss, partitions, days, sleeps, crashes, clock_jumps, records, jobs, solar)
    )
    if as_json:
        print_json(found)
    else:
        print_table(("MEASURE", "SIMULATED"), _rows(found))
    for fault in found.faults:
        say(fault)
    if not found.converged or found.faults:
        outcome = "met faults" if found.converged else "did not converge"
        raise NeoError(
            f"{count_of(nodes, 'node')} {outcome}. The same command, with --seed {seed}, repeats it."
        )


def simulate(scenario: Scenario) -> Findings:
    """In a process of its own, where sets keep one order from run to run."""
    command = [sys.executable, "-P", "-m", "neoctl.sim", msgspec.json.encode(scenario).decode()]
    done = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "0"}, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NeoError(f"The simulation stopped: {cause or 'it was killed, perhaps for want of memory'}.")
    return msgspec.json.decode(done.stdout, type=Findings)


def _rows(found: Findings) -> list[tuple[str, object]]:
    settled = f"yes, {found.settled_after_s:g} s after the last fault" if found.converged else "no"
    solar = [("duty time covered", f"{found.duty_coverage or 0:.1%}"), ("halts", f"{found.halts:,}")]
    return [
        ("converged", settled),
        ("records lost", f"{found.records_lost:,}"),
        ("deliveries", f"{found.deliveries:,}"),
        ("bytes a delivery", f"{found.bytes_per_delivery:,.0f}"),
        ("duplicates", f"{found.duplicates:,}"),
        ("jobs done", f"{found.jobs_done} of {found.jobs_accepted} accepted"),
        *([] if found.duty_coverage is None else [*solar, ("brown-outs", f"{found.brownouts:,}")]),
        ("most links of a node", found.links_max),
        ("bytes for a node to join", f"{found.joining_bytes_per_node:,}"),
        ("fingerprint", found.fingerprint),
    ]
