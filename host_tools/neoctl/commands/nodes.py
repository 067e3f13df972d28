"""`neoctl status`, `budget`, `pause`, `resume` and `logs`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_neo.ledger.settings import PAUSED
from agent_neo.logs import LogLines, LogsWanted
from agent_neo.mesh.joining import ANSWER_S
from agent_neo.metabolism.report import report_of
from agent_neo.metabolism.statement import Statement, StatementWanted
from agent_neo.runtime.limits import MIB
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption
from neoctl.printing import plain, print_json, print_table, say
from neoctl.releases.signed import expiry_warning
from neoctl.session import Session, in_session
from neoctl.status import FleetStatus, fleet_status, print_status

app = typer.Typer()


@app.command()
def status(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show each node's state, and how long its battery and disk will last."""

    async def work(session: Session) -> FleetStatus:
        return fleet_status(session)

    with open_fleet(fleet) as opened:
        found = in_session(opened, work)
        if warning := expiry_warning(opened):
            say(warning)
    if as_json:
        print_json(found)
    elif found.nodes:
        print_status(found)
    else:
        say("The fleet has no nodes yet. Add one with `neoctl enroll NAME`.")


@app.command()
def budget(name: str, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show what a node may spend, why it is awake, and what each skill has cost it."""
    with open_fleet(fleet) as opened:
        found = in_session(opened, lambda session: session.require_answer(name, StatementWanted(), Statement))
    if as_json:
        return print_json(found)
    print_table(
        ("BUDGET", "NOW", "STOPS"),
        (
            (
                line.name,
                None if line.now is None else f"{line.now:,g} {line.unit}",
                f"{'under' if line.is_floor else 'over'} {line.limit:,g} {line.unit}",
            )
            for line in found.budgets
        ),
    )
    if found.skills:
        print()
        print_table(
            ("SKILL", "INPUTS", "CPU EACH", "ENERGY EACH", "MEMORY"),
            (
                (
                    s.name,
                    f"{s.inputs:,}",
                    f"{s.cpu_s:.3g} s",
                    f"{s.energy_j:.3g} J",
                    f"{s.peak_bytes // MIB} MiB",
                )
                for s in found.skills
            ),
        )
    why = f": {found.reason}" if found.reason else ""
    return say(f"It is {found.state}{why}. It is awake because {found.awake_because}.")


@app.command()
def pause(name: str, fleet: FleetOption = None) -> None:
    """Stop a node's jobs and duties, and keep it awake, also after a restart."""
    _set_paused(fleet, name, True)


@app.command()
def resume(name: str, fleet: FleetOption = None) -> None:
    """Let a paused node work again."""
    _set_paused(fleet, name, False)


@app.command()
def logs(
    name: str,
    lines: Annotated[int, typer.Option(min=1, help="How many of the latest lines.")] = 50,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show what a node has logged since it started."""
    with open_fleet(fleet) as opened:
        answer = in_session(opened, lambda session: session.require_answer(name, LogsWanted(), LogLines))
    latest = answer.lines[-lines:]
    if as_json:
        print_json({"lines": latest})
    else:
        print("\n".join(plain(line) for entry in latest for line in entry.split("\n")))


def _set_paused(fleet: Path | None, name: str, paused: bool) -> None:
    async def work(session: Session) -> None:
        node = session.fleet.own_node(name)
        await session.record(session.settings.change(PAUSED, node, str(paused).lower()))

        def obeyed() -> bool:
            report = report_of(session.mesh, node.did) if node.did in session.mesh.reachable else None
            return report is not None and (report.state == "stalled" or (report.state == "paused") == paused)

        await session.mesh.until(lambda: obeyed() or node.did not in session.mesh.reachable, ANSWER_S)
        if obeyed() and (now := report_of(session.mesh, node.did)):
            why = f": {now.reason}" if now.state in ("conserving", "stalled") else ""
            say(f"{node.name} is {now.state}{why}.")
        else:
            say(f"{node.name} will {'pause' if paused else 'resume'} when this reaches it.")

    with open_fleet(fleet) as opened:
        in_session(opened, work)
