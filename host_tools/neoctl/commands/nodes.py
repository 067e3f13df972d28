"""`neoctl status`, `pause`, `resume` and `logs`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_neo.ledger.settings import PAUSED
from agent_neo.logs import LogLines, LogsWanted
from agent_neo.mesh.joining import ANSWER_S
from agent_neo.runtime.errors import NeoError
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption
from neoctl.printing import plain, print_json, say
from neoctl.session import Session, in_session
from neoctl.status import FleetStatus, fleet_status, print_status, status_of

app = typer.Typer()


@app.command()
def status(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show each node's state, battery and heat."""

    async def work(session: Session) -> FleetStatus:
        return fleet_status(session)

    with open_fleet(fleet) as opened:
        found = in_session(opened, work)
    if as_json:
        print_json(found)
    elif found.nodes:
        print_status(found)
    else:
        say("The fleet has no nodes yet. Add one with `neoctl enroll NAME`.")


@app.command()
def pause(name: str, fleet: FleetOption = None) -> None:
    """Make a node decline all jobs, also after a restart."""
    _set_paused(fleet, name, True)


@app.command()
def resume(name: str, fleet: FleetOption = None) -> None:
    """Let a paused node take jobs again."""
    _set_paused(fleet, name, False)


@app.command()
def logs(
    name: str,
    lines: Annotated[int, typer.Option(min=1, help="How many of the latest lines.")] = 50,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show what a node has logged since it started."""

    async def work(session: Session) -> list[str]:
        node = session.fleet.own_node(name)
        answer = await session.ask(node.did, LogsWanted(), LogLines, ANSWER_S)
        if answer is None:
            raise NeoError(f"{node.name} is {session.why_unreached(node.did)}. Try again when it is.")
        return answer.lines[-lines:]

    with open_fleet(fleet) as opened:
        latest = in_session(opened, work)
    if as_json:
        print_json({"lines": latest})
    else:
        print("\n".join(plain(line) for entry in latest for line in entry.split("\n")))


def _set_paused(fleet: Path | None, name: str, paused: bool) -> None:
    async def work(session: Session) -> None:
        node = session.fleet.own_node(name)
        await session.record(session.settings.change(PAUSED, node, str(paused).lower()))

        def obeyed() -> bool:
            state = status_of(session, node, {}).state
            return state == "stalled" or (state != "overdue" and (state == "paused") == paused)

        await session.mesh.until(lambda: obeyed() or node.did not in session.mesh.reachable, ANSWER_S)
        now = status_of(session, node, {})
        if obeyed():
            why = f": {now.reason}" if now.state in ("conserving", "stalled") else ""
            say(f"{node.name} is {now.state}{why}.")
        else:
            say(f"{node.name} will {'pause' if paused else 'resume'} when this reaches it.")

    with open_fleet(fleet) as opened:
        in_session(opened, work)
