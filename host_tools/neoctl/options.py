"""Options that many commands share."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from agent_neo.runtime.errors import BadInput

FLEET_VARIABLE = "NEO_FLEET"

FleetOption = Annotated[
    Path | None,
    typer.Option("--fleet", metavar="DIR", envvar=FLEET_VARIABLE, help="The fleet's folder on this host."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Use what this host holds; dial no node.")]


def fleet_folder(given: Path | None) -> Path:
    return given or Path(typer.get_app_dir("agent-neo")) / "fleet"


def default_to_list(group: typer.Typer, list_command: Callable[..., None]) -> None:
    """Makes a group with no subcommand act as its `list`."""

    @group.callback(invoke_without_command=True)
    def bare(
        context: typer.Context,
        as_json: JsonOption = False,
        offline: OfflineOption = False,
        fleet: FleetOption = None,
    ) -> None:
        pass_fleet_down(fleet)
        if context.invoked_subcommand is None:
            list_command(as_json=as_json, offline=offline, fleet=fleet)
        elif as_json or offline:
            raise BadInput(f"Put --json and --offline after `{context.invoked_subcommand}`.")


def pass_fleet_down(fleet: Path | None) -> None:
    """So that --fleet may stand before a subcommand as well as after it."""
    if fleet:
        os.environ[FLEET_VARIABLE] = str(fleet)


def by_prefix[T](known: Mapping[str, T], prefix: str, noun: str) -> T:
    """Ids are long, so the start of one will do."""
    found = [item for name, item in known.items() if prefix and name.startswith(prefix.lower())]
    if len(found) != 1:
        how_many = f"Several {noun}s start" if found else f"No {noun} starts"
        raise BadInput(f"{how_many} with {prefix!r}. `neoctl {noun}s` lists them.")
    return found[0]
