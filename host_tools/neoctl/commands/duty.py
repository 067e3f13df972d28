"""`neoctl duty`."""

import typer

app = typer.Typer()
