"""`neoctl flash`."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_neo.ledger.membership import Member
from agent_neo.mesh.settings import ADDRESS, MDNS
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.fleet import Fleet, open_fleet
from neoctl.inputs import shown
from neoctl.options import FleetOption, JsonOption
from neoctl.passphrase import existing_passphrase
from neoctl.printing import plain, print_json, say
from neoctl.session import Session, in_session

if TYPE_CHECKING:
    from neoctl.flashing.flasher import CardOptions, Flasher
    from neoctl.flashing.roster import Plan

app = typer.Typer()

Flashed = Iterator[tuple[Member, str]]  # each node, and where it went


@app.command()
def flash(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...")] = None,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A stock .img or .img.xz, to copy for each node.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where NAME.img goes. Default: here.")
    ] = None,
    boot: Annotated[Path | None, typer.Option(metavar="DIR", help="A card's mounted boot partition.")] = None,
    ssh: Annotated[
        str | None, typer.Option(metavar="USER@HOST", help="A running Pi. Run it again to renew its Python.")
    ] = None,
    ssh_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of ~/.ssh/config.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option("--csv", metavar="FILE", help="Columns: name, board, board_file, address, hostname."),
    ] = None,
    board: Annotated[str | None, typer.Option(help="The hardware, such as pi-zero-2w.")] = None,
    board_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The node's board.toml.")] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="Where it is reached. Default: auto, by mDNS.")
    ] = None,
    hostname: Annotated[str | None, typer.Option(help="Default: the node's name.")] = None,
    wifi: Annotated[
        str | None, typer.Option(metavar="SSID", help="Its password is asked for, or in NEO_WIFI_PASSWORD.")
    ] = None,
    country: Annotated[
        str | None, typer.Option(metavar="CODE", help="Where the radio is, such as NO.")
    ] = None,
    ssh_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A public key to log in as pi.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="Add a line to config.txt.")
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="The node exists, and its card is dead.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before changing a card or a Pi.")] = False,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Enrol nodes, and make Raspberry Pi OS Lite install them with no internet. Needs the owner's passphrase.

    Example: neoctl flash ridge creek --image raspios-lite.img.xz --board pi-zero-2w --wifi camp --country NO
    """
    from neoctl.enrolment import HIDDEN_REMARK
    from neoctl.flashing.flasher import Flasher
    from neoctl.flashing.roster import Plan, plans_for

    if [image, boot, ssh].count(None) != 2:
        raise BadInput("Say what to flash: one of --image FILE, --boot DIR and --ssh USER@HOST.")
    if (out and not image) or (ssh_config and not ssh):
        raise BadInput("--out goes with --image, and --ssh-config with --ssh.")
    plans = plans_for(names or [], table, Plan("", board, board_file, address, hostname))
    if len(plans) > 1 and not image:
        raise BadInput("A card or a Pi holds one node. Give one name, or make images with --image.")
    if ssh and any((plans[0].hostname, wifi, country, ssh_key, config)):
        raise BadInput("A running Pi keeps its host name, Wi-Fi, logins and config.txt. Leave those out.")

    with open_fleet(fleet) as opened:
        options = _card_options(wifi, country, ssh_key, config or [])
        if rebuild:
            _require_dead(opened, [plan.name for plan in plans])
        flasher = Flasher(opened, existing_passphrase, may_rebuild=rebuild)
        if image:
            flashed = list(_images(flasher, plans, options, image, out or Path(), rebuild))
        elif boot:
            flashed = list(_mounted(flasher, plans[0], options, boot, yes))
        else:
            flashed = list(_running(flasher, plans[0], ssh or "", ssh_config, yes))
        for node, _ in flashed:
            if (
                (at := opened.settings.get(ADDRESS, node))
                and at.is_auto
                and not opened.settings.get(MDNS, node)
            ):
                say(f"{node.name}: {HIDDEN_REMARK}")
    if rebuild and not all(plan.board_file for plan in plans):
        say("If it had a board.toml, flash it again with --board-file: its peers have no copy.")
    if as_json:
        nodes = [{"name": node.name, "did": node.did, "target": target} for node, target in flashed]
        release = flasher.software.release
        print_json({"release": release and release.name, "nodes": nodes})


def _require_dead(fleet: Fleet, names: list[str]) -> None:
    """It also collects their journals, which the new cards are told of."""

    async def in_reach(session: Session) -> list[str]:
        return [name for name in names if fleet.own_node(name).did in session.mesh.reachable]

    if alive := in_session(fleet, in_reach, journals=True):
        raise NeoError(
            f"{', '.join(alive)} answered just now, and a second card would be a clone. Switch it off first."
        )


def _card_options(wifi: str | None, country: str | None, key: Path | None, lines: list[str]) -> CardOptions:
    from neoctl.flashing import access
    from neoctl.flashing.flasher import CardOptions

    if wifi is not None and not country:
        raise BadInput(
            "The radio stays off until it knows its country. Give --country, such as GB, NO or US."
        )
    if not all(line.isascii() and line.isprintable() for line in lines):
        raise BadInput("--config takes one line of plain text. Give it again for each further line.")
    if odd := [
        line for line in lines if not re.match(r"[\w:]+=|\[.+\]$|#|include |initramfs ", line.strip())
    ]:
        raise BadInput(
            f"The Pi would ignore {odd[0][:80]!r}. A line of config.txt is like dtoverlay=w1-gpio."
        )
    if any(line.lstrip().startswith("arm_64bit") for line in lines):
        raise BadInput("The node needs the 64-bit kernel. Leave arm_64bit out of --config.")
    country, keys = country and access.checked_country(country), access.public_keys(key) if key else ()
    network = None if wifi is None else access.wifi_called(wifi)
    if network and not network.key:
        say(f"With no password, {wifi} is taken to be an open network.")
    return CardOptions(network, country, keys, tuple(lines))


def _images(
    flasher: Flasher, plans: list[Plan], options: CardOptions, stock: Path, out: Path, is_rebuild: bool
) -> Flashed:
    from neoctl.flashing.image import require_absent

    if out.exists() and not out.is_dir():
        raise BadInput(f"{out} is not a folder. Images are files: write each to its card with Imager or dd.")
    wanted = []
    for plan in plans:
        path = out / f"{plan.name}.img"
        if len(plans) > 1 and flasher.is_finished(plan.name) and not is_rebuild:
            say(f"{plan.name} was flashed before, and is left as it is. To change it, use --rebuild.")
        else:
            flasher.require_allowed(plan.name)
            require_absent(path)
            wanted.append((plan, path))
    for plan, path in wanted:
        flasher.unlock()
        node = flasher.to_image(plan, options, stock, path)
        say(f"Made {path}. It holds {node.name}'s key: write it to one card, and then delete it.")
        yield node, shown(path)


def _mounted(flasher: Flasher, plan: Plan, options: CardOptions, folder: Path, is_confirmed: bool) -> Flashed:
    from neoctl.flashing.boot import Mounted, require_fit

    require_fit(Mounted(folder), folder, plan.name)
    flasher.require_allowed(plan.name)
    _confirm(f"Make the card at {folder.resolve()} into {plan.name}?", is_confirmed)
    flasher.unlock()
    yield flasher.to_mounted(plan, options, folder), shown(folder)
    say(f"Eject the card. At its first boot it installs {plan.name}, and restarts by itself.")


def _running(
    flasher: Flasher, plan: Plan, destination: str, config: Path | None, is_confirmed: bool
) -> Flashed:
    from neoctl.flashing.ssh import RunningPi

    pi = RunningPi(destination, config)
    survey = pi.survey()
    if survey.has_node and not flasher.is_enrolled(plan.name):
        raise NeoError(
            f"{destination} is a node already, in /var/lib/neo. To renew it, give that node's name."
        )
    if survey.has_node:
        _confirm(f"Renew Python and the base on {destination}, and restart {plan.name}?", is_confirmed)
    else:
        flasher.require_allowed(plan.name)
        _confirm(f"Make {destination} into {plan.name}?", is_confirmed)
        flasher.unlock()
    yield flasher.to_running(plan, pi, survey), destination
    say(f"{plan.name} runs, and starts at every boot.")


def _confirm(question: str, is_confirmed: bool) -> None:
    if is_confirmed:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadInput(f"{question} There is no terminal to ask at, so give --yes.")
    if not typer.confirm(plain(question), err=True):
        raise NeoError("Nothing was changed.")
