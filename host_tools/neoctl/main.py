"""The `neoctl` command."""

import io
import logging
import sys
from typing import Annotated

import typer

from agent_neo import __version__
from agent_neo.runtime.errors import NeoError
from neoctl.commands import (
    backup,
    building,
    carry,
    clock,
    cluster,
    config,
    demo,
    duty,
    flash,
    jobs,
    ledger,
    links,
    mail,
    members,
    nodes,
    plan,
    proposals,
    rollout,
    run,
    signing,
    sim,
)
from neoctl.options import FleetOption, pass_fleet_down
from neoctl.printing import say

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (demo, members, flash, backup, nodes, links, cluster, run, mail, carry, plan, sim):
    app.add_typer(module.app)
for name, group in {"jobs": jobs, "config": config, "proposals": proposals, "ledger": ledger}.items():
    app.add_typer(group.app, name=name)
app.add_typer(clock.app, name="clock")
app.add_typer(duty.app, name="duty")
release = typer.Typer(no_args_is_help=True, help="Build and sign versions of the firmware.")
release.add_typer(building.app)
release.add_typer(signing.app)
app.add_typer(release, name="release")
app.add_typer(rollout.app, name="rollout")


@app.callback(invoke_without_command=True)
def neoctl(
    fleet: FleetOption = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run and watch a fleet of Agent Neo nodes. `neoctl demo` shows one at work."""
    pass_fleet_down(fleet)
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="neoctl")
    except NeoError as error:
        say(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"{error.filename or 'The output'} cannot be used: {error.strerror}.")
        sys.exit(1)
