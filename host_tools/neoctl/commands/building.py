"""`neoctl release build` and `diff`."""

import typer

app = typer.Typer()
