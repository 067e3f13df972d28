"""`neoctl flash`."""

import typer

app = typer.Typer()
