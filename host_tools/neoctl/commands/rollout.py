"""`neoctl rollout`."""

import typer

app = typer.Typer()
