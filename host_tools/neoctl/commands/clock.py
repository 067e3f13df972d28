"""`neoctl clock show` and `overrule`."""

from typing import Annotated

import typer
from msgspec import Struct

from agent_neo.ledger.membership import Member
from agent_neo.runtime.errors import NeoError
from neoctl.clocks import ClockStatus, difference
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption
from neoctl.printing import print_json, print_table, say, timestamp
from neoctl.session import Session, in_session

app = typer.Typer(no_args_is_help=True, help="See how sure the nodes are of the time, or correct them.")


class NodeClock(Struct):
    name: str
    clock: ClockStatus | None  # None if it did not answer


@app.command()
def show(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Ask each of your nodes how sure it is of the time, and whether it agrees with this computer."""

    async def work(session: Session) -> list[NodeClock]:
        session.clocks.warns = False  # until every node has answered
        await session.connect()
        nodes, clocks = _own_nodes(session), session.clocks
        await clocks.compare(node.did for node in nodes)
        clocks.warn()
        return [
            NodeClock(n.name, clocks.status_of(n.did) if n.did in clocks.verdicts else None) for n in nodes
        ]

    with open_fleet(fleet) as opened:
        rows = in_session(opened, work, offline=True)
    if as_json:
        return print_json({"nodes": rows})
    return print_table(("NODE", "CLOCK", "FROM", "THIS COMPUTER"), map(_cells, rows))


@app.command()
def overrule(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", show_default=False)] = None,
    fleet: FleetOption = None,
) -> None:
    """Make your nodes, or those named, take this computer's time however sure they are of another."""

    async def work(session: Session) -> list[str]:
        session.clocks.warns = False  # it would only advise running this command
        await session.connect()
        nodes, clocks = (
            [session.fleet.own_node(n) for n in names or ()] or _own_nodes(session),
            session.clocks,
        )
        await clocks.compare((node.did for node in nodes), overrule=True)
        failures = {node.name: _failure(session, node) for node in nodes}
        if done := [name for name, failure in failures.items() if not failure]:
            say(f"It is now {timestamp(session.clock.wall_ms())} on {', '.join(done)}.")
        return [f"{name} {failure}." for name, failure in failures.items() if failure]

    with open_fleet(fleet) as opened:
        failures = in_session(opened, work, offline=True)
    if failures:
        raise NeoError(" ".join(failures))


def _own_nodes(session: Session) -> list[Member]:
    membership = session.mesh.membership
    nodes = [node for node in membership.nodes() if membership.same_owner(node.did, session.mesh.did)]
    if not nodes:
        raise NeoError("You have no nodes yet. Add one with `neoctl enroll NAME`.")
    return nodes


def _failure(session: Session, node: Member) -> str | None:
    verdict = session.clocks.verdicts.get(node.did)
    if verdict is None and session.mesh.reaches(node.did):
        return "did not answer. Try again"
    if verdict is None:
        return f"is {session.why_unreached(node.did)}. Run this again when it is"
    if verdict.host_ahead_ms:
        return "follows its own NTP, which disagrees. Mend or stop NTP there, and run this again"
    return None


def _cells(row: NodeClock) -> tuple[object, ...]:
    if row.clock is None:
        return row.name, None, None, "no answer"
    ahead_s = row.clock.host_ahead_s
    return row.name, row.clock, ", ".join(row.clock.by) or None, difference(ahead_s) if ahead_s else "agrees"
