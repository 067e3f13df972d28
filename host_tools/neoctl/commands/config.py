"""`neoctl config`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_neo.catalogue import SETTINGS
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import find_setting
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import Fleet, open_fleet
from neoctl.link_checks import check_change
from neoctl.options import FleetOption, JsonOption, OfflineOption, default_to_list
from neoctl.printing import plain, print_json, print_table, say
from neoctl.session import Session, catch_up, in_session

app = typer.Typer(help="Show and change settings, for one node or for all of yours.")
NodeOption = Annotated[str | None, typer.Option("--node", "--on", metavar="NAME", help="For this node only.")]


@app.command("list")
def list_settings(
    node: NodeOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Show every setting, its value, and where that comes from."""
    with open_fleet(fleet, offline=offline) as opened:
        catch_up(opened, offline=offline)
        target = _target(opened, node)
        rows = [
            (setting.name, *opened.settings.lookup(setting, target), setting.help) for setting in SETTINGS
        ]
    if as_json:
        print_json(
            {"settings": [{"name": name, "value": text, "source": source} for name, text, source, _ in rows]}
        )
    else:
        print_table(("SETTING", "VALUE", "SOURCE", "MEANING"), rows)
        if node is None:
            say("A node may have values of its own. `neoctl config list --node NAME` shows them.")


default_to_list(app, list_settings)


@app.command()
def get(
    name: str,
    node: NodeOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Print one setting's value."""
    setting = find_setting(name, SETTINGS)
    with open_fleet(fleet, offline=offline) as opened:
        catch_up(opened, offline=offline)
        text, source = opened.settings.lookup(setting, _target(opened, node))
    if as_json:
        print_json({"name": setting.name, "value": text, "source": source})
    else:
        print(plain(text))


@app.command("set", context_settings={"ignore_unknown_options": True})  # so that -5 is a value
def set_value(name: str, value: str, node: NodeOption = None, fleet: FleetOption = None) -> None:
    """Change a setting.

    Example: neoctl config set battery_floor_pct 40 --node ridge
    """
    _change(fleet, node, name, value)


@app.command()
def unset(name: str, node: NodeOption = None, fleet: FleetOption = None) -> None:
    """Go back to the value for all your nodes, or to the default."""
    _change(fleet, node, name, None)


def _target(fleet: Fleet, node: str | None) -> Member:
    return fleet.owner if node is None else fleet.own_node(node)


def _change(fleet: Path | None, node: str | None, name: str, text: str | None) -> None:
    setting = find_setting(name, SETTINGS)
    if setting.one_node_only and node is None:
        raise BadInput(f"Each node has its own {setting.name}. Add --node NAME.")

    async def work(session: Session) -> None:
        target, settings = _target(session.fleet, node), session.settings
        change = settings.change(setting, target, text)
        check_change(session.fleet, setting, target, text)
        await session.record(change)
        value = settings.lookup(setting, target)[0] or "empty"
        say(f"{setting.name} is now {value} for {target.name if node else 'all your nodes'}.")
        apart = [n.name for n in session.fleet.own_nodes() if settings.lookup(setting, n)[1] == "node"]
        if apart and not node:
            say(f"These keep a value of their own: {', '.join(apart)}. `config unset --node` removes it.")

    with open_fleet(fleet) as opened:
        in_session(opened, work)
