"""`neoctl proposals`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_neo.ledger.kinds import Body
from agent_neo.proposals.queue import Proposal, ProposalQueue, Voted, decide, proposal_id, propose
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption, OfflineOption, by_prefix, default_to_list
from neoctl.printing import print_json, print_table, say
from neoctl.session import Session, catch_up, in_session

app = typer.Typer(help="The queue of things that wait for a person's decision.")
IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A proposal's id, or the start of it.")]


@app.command("list")
def list_proposals(
    as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None
) -> None:
    """Show all proposals, the open ones first."""
    queue = ProposalQueue()
    with open_fleet(fleet, offline=offline) as opened:
        catch_up(opened, offline=offline)
        opened.ledger.attach(queue)
    if as_json:
        print_json([_fields(proposal) for proposal in queue.proposals()])
    elif proposals := queue.proposals():
        _print(proposals)
    else:
        say("There are no proposals. Add one with `neoctl proposals add TEXT`.")


default_to_list(app, list_proposals)


@app.command()
def add(text: str, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Propose something."""
    body = propose(text)

    async def work(session: Session, queue: ProposalQueue) -> str:
        return proposal_id(await session.record(body))

    _show_after(fleet, as_json, work)


@app.command()
def vote(name: IdArgument, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Move a proposal up the list. Each owner has one vote for it."""
    _answer(fleet, as_json, name, lambda proposal, owner: Voted(proposal.id))


@app.command()
def accept(name: IdArgument, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Decide for a proposal."""
    _answer(fleet, as_json, name, lambda proposal, owner: decide(proposal, "accepted", owner))


@app.command()
def reject(name: IdArgument, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Decide against a proposal."""
    _answer(fleet, as_json, name, lambda proposal, owner: decide(proposal, "rejected", owner))


@app.command()
def done(name: IdArgument, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Say that an accepted proposal has been carried out."""
    _answer(fleet, as_json, name, lambda proposal, owner: decide(proposal, "done", owner))


def _answer(fleet: Path | None, as_json: bool, name: str, answer: Callable[[Proposal, str], Body]) -> None:
    async def work(session: Session, queue: ProposalQueue) -> str:
        proposal = _find(queue, name)
        await session.record(answer(proposal, session.fleet.me.owner), after=[proposal.ref])
        return proposal.id

    _show_after(fleet, as_json, work)


def _show_after(
    fleet: Path | None, as_json: bool, work: Callable[[Session, ProposalQueue], Awaitable[str]]
) -> None:
    queue = ProposalQueue()
    with open_fleet(fleet) as opened:
        opened.ledger.attach(queue)
        proposal = _find(queue, in_session(opened, lambda session: work(session, queue)))
    if as_json:
        print_json(_fields(proposal))
    else:
        _print([proposal])


def _find(queue: ProposalQueue, prefix: str) -> Proposal:
    return by_prefix({proposal.id: proposal for proposal in queue.proposals()}, prefix, "proposal")


def _fields(proposal: Proposal) -> dict[str, Any]:
    return {"id": proposal.id, "text": proposal.text, "status": proposal.status, "votes": proposal.votes}


def _print(proposals: list[Proposal]) -> None:
    print_table(("ID", "STATUS", "VOTES", "TEXT"), ((p.id, p.status, p.votes, p.text) for p in proposals))
