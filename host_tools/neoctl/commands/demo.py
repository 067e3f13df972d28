"""`neoctl demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_neo.runtime.errors import NeoError

app = typer.Typer()


@app.command()
def demo(
    nodes: Annotated[int, typer.Option(min=1, max=32, help="How many nodes.")] = 3,
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="The fleet's folder. Default: neo-demo.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1024, max=65500, help="The first node's port; the others follow it.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop after the sample job.")] = False,
    # Not NEO_FLEET: that names the real fleet, which a demo must not fill with simulated nodes.
    fleet: Annotated[Path | None, typer.Option("--fleet", metavar="DIR", help="The same as --dir.")] = None,
) -> None:
    """Start a fleet of real nodes with simulated batteries on this computer, and give it a job."""
    if sys.platform != "linux":
        raise NeoError("The demo starts real nodes, and they run on Linux only.")
    from neoctl.demo import run_demo

    raise typer.Exit(run_demo(folder or fleet or Path("neo-demo"), nodes, port, once))
