"""`neoctl release sign`, and the maintainers' other `commands`."""

import typer

app = typer.Typer()
