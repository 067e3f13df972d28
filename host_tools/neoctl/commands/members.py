"""`neoctl init`, `enroll`, `revoke` and `members`. Certificates are slow to import, so each does it late."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from agent_neo.identity.credentials import MEMBER_FILE
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption, OfflineOption, fleet_folder
from neoctl.passphrase import (
    NEW_PASSPHRASE_VARIABLE,
    PASSPHRASE_VARIABLE,
    existing_passphrase,
    new_passphrase,
)
from neoctl.printing import print_json, print_table, say
from neoctl.session import Session, catch_up, in_session

app = typer.Typer()


@app.command()
def init(
    owner: Annotated[str, typer.Option(metavar="NAME", help="The first owner's name.")] = "owner",
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Make a fleet, with you as its first owner and this computer as a host."""
    from neoctl import enrolment

    folder, name = fleet_folder(fleet), enrolment.checked_name(owner)
    if (folder / MEMBER_FILE).exists():
        raise NeoError(f"There is a fleet in {folder} already. Give --fleet DIR to make another.")
    enrolment.require_unused(folder)
    key = enrolment.found_fleet(folder, name, new_passphrase(name, PASSPHRASE_VARIABLE))
    if as_json:
        print_json({"name": name, "did": key.did, "folder": str(folder)})
    say(f"Made a fleet in {folder}. Keep a copy of that folder and its passphrase: nothing can replace them.")
    say("Next: `neoctl enroll NAME --address HOST` for each node.")


@app.command()
def enroll(
    name: str,
    role: Annotated[Literal["node", "host", "owner"], typer.Option(help="What the member is.")] = "node",
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Where a node is reached. Default: on this computer only."),
    ] = None,
    board: Annotated[str | None, typer.Option(help="A node's hardware, such as pi-zero-2w.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to put the member's folder.")] = None,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Add a member, and make the folder that it runs from. Needs the owner's passphrase.

    Example: neoctl enroll ridge --address 192.168.4.7 --board pi-zero-2w
    """
    from neoctl import enrolment

    if role != "node" and (address or board):
        raise BadInput("--address and --board are for nodes only.")
    with open_fleet(fleet) as opened:
        name = enrolment.checked_name(name, opened)
        folder = out or opened.folder / f"{role}s" / name
        enrolment.require_unused(folder)
        if role == "owner" and opened.me.owner != opened.credentials.founder:
            raise NeoError("Only the fleet's founder can enroll an owner.")
        settings: dict[Setting[Any], str] = {BOARD: board} if board else {}
        if role == "node":
            settings[ADDRESS] = enrolment.trial_address(opened) if address is None else address
        owner = enrolment.unlock(opened, existing_passphrase)
        if role == "owner":
            passphrase = new_passphrase(name, NEW_PASSPHRASE_VARIABLE)
            key = enrolment.enroll_owner(opened, owner, name, folder, passphrase)
        else:
            key = enrolment.enroll_machine(opened, owner, role, name, folder, settings)
    if as_json:
        print_json({"name": name, "role": role, "did": key.did, "folder": str(folder)})
    use = "`neod run --state DIR`" if role == "node" else "`neoctl --fleet DIR`"
    say(f"Enrolled {name}. Move {folder} to its computer, and use it there with {use}.")
    if role == "node" and address is None:
        say(f"It listens on {settings[ADDRESS]}, so only this computer can dial it. On a Pi, give --address.")


@app.command()
def revoke(name: str, fleet: FleetOption = None) -> None:
    """Shut a member out for good. What it recorded until now stands. Needs the owner's passphrase."""
    from neoctl import enrolment

    async def work(session: Session) -> None:
        await session.record(enrolment.revocation(opened, member), key=owner)

    with open_fleet(fleet) as opened:
        catch_up(opened)
        member = opened.member(name)
        enrolment.check_revocable(opened, member)
        owner = enrolment.unlock(opened, existing_passphrase)
        in_session(opened, work, journals=True)  # journals too: what is not collected now becomes void
    say(f"Revoked {member.name}.")


@app.command()
def members(as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None) -> None:
    """List the fleet's owners, hosts and nodes."""
    with open_fleet(fleet) as opened:
        catch_up(opened, offline=offline)
        membership = opened.ledger.membership
    found = sorted(
        membership.members.values(), key=lambda m: (("owner", "host", "node").index(m.role), m.name)
    )
    rows = [(m.name, m.role, membership.name_of(m.owner), m.revoked, m.did) for m in found]
    if as_json:
        fields = ("name", "role", "owner", "revoked", "did")
        print_json({"members": [dict(zip(fields, row, strict=True)) for row in rows]})
    else:
        shown = ((*row[:3], "revoked" if row[3] else "member", row[4]) for row in rows)
        print_table(("NAME", "ROLE", "OWNER", "STANDING", "DID"), shown)
