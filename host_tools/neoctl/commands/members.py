"""`neoctl init`, `enroll`, `revoke` and `members`. Certificates are slow to import, so each does it late."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from filelock import FileLock

from agent_neo.identity.credentials import MEMBER_FILE
from agent_neo.ledger.kinds import Role
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS, CLUSTER, MDNS
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.durable import make_folder
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.fleet import Fleet, open_fleet
from neoctl.inputs import shown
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
    passphrase = new_passphrase(name, PASSPHRASE_VARIABLE)
    make_folder(folder)
    try:
        (folder / enrolment.OWNER_KEY).touch(0o600, exist_ok=False)
    except FileExistsError:
        raise NeoError(f"Another command has just made a fleet in {folder}. Use that one.") from None
    key = enrolment.found_fleet(folder, name, passphrase)
    if as_json:
        print_json({"name": name, "did": key.did, "folder": shown(folder)})
    say(f"Made a fleet in {folder}. Nothing can replace it or its passphrase, so run `neoctl backup`.")
    say("Next: `neoctl flash` for each Pi, or `neoctl enroll NAME --address auto` for any other node.")


@app.command()
def enroll(
    name: str,
    role: Annotated[Literal["node", "host", "owner"], typer.Option(help="What the member is.")] = "node",
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Where a node is reached; auto: wherever mDNS finds it. "
            "Default: through your cluster if you have one, else on this computer only.",
        ),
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

    if role != "node" and (address, board) != (None, None):
        raise BadInput("--address and --board are for nodes only.")
    with open_fleet(fleet) as opened:
        name = enrolment.checked_name(name)
        folder = out or opened.folder / f"{role}s" / name
        _require_free(opened, name, role, folder)
        if role == "owner" and opened.me.owner != opened.credentials.founder:
            raise NeoError("Only the fleet's founder can enroll an owner.")
        settings: dict[Setting[Any], str] = {} if board is None else {BOARD: board}
        is_trial = role == "node" and address is None and not opened.settings.get(CLUSTER, opened.owner)
        if role == "node":
            settings[ADDRESS] = enrolment.trial_address(opened) if is_trial else address or ""
        for setting, text in settings.items():
            setting.checked(text)
        given = ADDRESS.parse(settings.get(ADDRESS, "").strip())
        is_hidden = given and given.is_auto and not opened.settings.get(MDNS, opened.owner)
        owner = enrolment.unlock(opened, existing_passphrase)
        passphrase = new_passphrase(name, NEW_PASSPHRASE_VARIABLE) if role == "owner" else ""
        with FileLock(opened.folder / enrolment.LOCK, mode=0o600):
            # Again, since another command may have taken the name or the folder while we asked.
            opened.ledger.refresh()
            _require_free(opened, name, role, folder)
            if role == "owner":
                key = enrolment.enroll_owner(opened, owner, name, folder, passphrase)
            else:
                key = enrolment.enroll_machine(opened, owner, role, name, folder, settings)
    if as_json:
        print_json({"name": name, "role": role, "did": key.did, "folder": shown(folder)})
    use = "`neod run --state DIR`" if role == "node" else "`neoctl --fleet DIR`"
    say(f"Enrolled {name}. Move {folder} to its computer, and use it there with {use}.")
    if is_hidden:
        say(enrolment.HIDDEN_REMARK)
    if is_trial:
        say(f"It listens on {settings[ADDRESS]}, so only this computer can dial it. On a Pi, give --address.")


def _require_free(fleet: Fleet, name: str, role: Role, folder: Path) -> None:
    from neoctl import enrolment

    enrolment.checked_name(name, fleet)
    if role == "owner":
        enrolment.checked_name(enrolment.host_name(name), fleet)
    enrolment.require_unused(folder)


@app.command()
def rebuild(
    name: str,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the node's new folder.")],
    fleet: FleetOption = None,
) -> None:
    """Make a node's folder again, when its card has died. Needs the owner's passphrase.

    The node keeps its name, key and settings, and fetches its journal from its peers. If the card was
    stolen, revoke the node instead.
    """
    from neoctl import enrolment

    with open_fleet(fleet) as opened:
        enrolment.require_unused(out)
        catch_up(opened, journals=True)
        node = opened.own_node(name)
        enrolment.rebuild_node(opened, enrolment.unlock(opened, existing_passphrase), node, out)
    say(f"Rebuilt {node.name}. Move {out} to its computer, and use it there with `neod run --state DIR`.")
    say("If it had a board.toml, put that back too: its peers have no copy.")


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
    with open_fleet(fleet, offline=offline) as opened:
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
        lines = ((*row[:3], "revoked" if row[3] else "member", row[4]) for row in rows)
        print_table(("NAME", "ROLE", "OWNER", "STANDING", "DID"), lines)
