"""`neoctl ledger collect`, `repair` and `clear`."""

from typing import Annotated

import typer

from agent_neo.feature import Feature
from agent_neo.housekeeping.healing import Healing, Repair, Repaired
from agent_neo.ledger.forks import Cleared
from agent_neo.runtime.errors import NeoError
from neoctl.dispatch import Dispatch
from neoctl.fleet import Fleet, open_fleet
from neoctl.options import FleetOption, JsonOption
from neoctl.passphrase import existing_passphrase
from neoctl.printing import count_of, print_json, say
from neoctl.session import Session, catch_up, in_session

app = typer.Typer()


@app.command()
def collect(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Copy every record from the nodes in reach to this host, which lets them make room."""

    async def work(session: Session) -> list[str]:
        return sorted(map(session.mesh.membership.name_of, session.mesh.own_nodes_in_reach()))

    with open_fleet(fleet) as opened:
        before = _count(opened)
        reached = in_session(opened, work, journals=True)
        collected = _count(opened) - before
    if as_json:
        print_json({"records": collected, "nodes": reached})
    if not reached:
        raise NeoError("No node is in reach. `neoctl status` says why.")
    say(f"Collected {count_of(collected, 'new record')} from {count_of(len(reached), 'node')}.")


@app.command()
def repair(
    name: Annotated[str | None, typer.Argument(help="A node. Default: this host.")] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Stop reporting the records and blocks that no peer has.")
    ] = False,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Read a whole ledger now, set aside what is damaged, and refill it from peers."""

    async def work(session: Session) -> Repaired:
        if name is None:
            session.plug_in(Feature(pins=Dispatch(session).pinned))
            return await Healing(session).repair(accept_loss)
        node = session.fleet.own_node(name)
        answer = await session.ask(node.did, Repair(accept_loss), Repaired, None)
        if answer is None:
            raise NeoError(
                f"{node.name} is {session.why_unreached(node.did)}. Try again when it is in reach."
            )
        for incident in answer.incidents:
            say(incident)
        return answer

    with open_fleet(fleet) as opened:
        outcome = in_session(opened, work, journals=True)
    if as_json:
        print_json({"incidents": outcome.incidents, "missing": outcome.missing})
    for loss in outcome.missing:
        say(loss)
    if outcome.trouble:
        raise NeoError(f"Nothing can be repaired, because {outcome.trouble}.")
    if outcome.missing:
        raise NeoError("Try again with more nodes in reach, or add --accept-loss.")
    say("The ledger is sound.")


@app.command()
def clear(name: str, fleet: FleetOption = None) -> None:
    """End the quarantine of a member whose log has forked. Both sides count. Needs the owner's passphrase."""
    from neoctl import enrolment

    with open_fleet(fleet) as opened:
        catch_up(opened, journals=True)
        member = opened.member(name)
        branches = sorted(log for log in opened.ledger.standing.forks.open if log.author == member.did)
        if not branches:
            raise NeoError(
                f"No node in reach knows of a fork by {member.name}, so there is nothing to clear."
            )
        if opened.me.owner not in (opened.credentials.founder, member.owner):
            raise NeoError(f"Only {member.name}'s owner or the fleet's founder can clear it.")
        owner = enrolment.unlock(opened, existing_passphrase)
        in_session(opened, lambda session: session.record(Cleared(tuple(branches)), key=owner))
    say(f"Cleared {member.name}. The records on each side of its fork are kept, and now count.")


def _count(fleet: Fleet) -> int:
    return sum(held.spans.count for held in fleet.ledger.store.logs.values())
