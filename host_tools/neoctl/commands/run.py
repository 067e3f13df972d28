"""`neoctl run` and `neoctl constitution`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_neo.jobs.constitution import ARTICLES
from agent_neo.jobs.skill import Limits
from agent_neo.runtime.errors import BadInput
from neoctl.dispatch import Dispatch
from neoctl.fleet import open_fleet
from neoctl.options import CsvOption, FleetOption, JsonOption
from neoctl.printing import print_json
from neoctl.results import choose_form
from neoctl.session import Session, in_session
from neoctl.submission import Order, detach_job, prepare, run_job, show_unusable

app = typer.Typer()
_DEFAULT = Limits()


@app.command()
def run(
    skill: Annotated[Path, typer.Argument(help="A .tflite model, or a .py file with run(data: bytes).")],
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Files or folders.")],
    on: Annotated[str | None, typer.Option(metavar="NAME", help="Use only this node.")] = None,
    cpu_seconds: Annotated[float, typer.Option(help="CPU time for each input.")] = _DEFAULT.cpu_seconds,
    memory_mb: Annotated[int, typer.Option(help="Memory for the skill.")] = _DEFAULT.memory_mb,
    pixel_range: Annotated[
        str | None,
        typer.Option(metavar="BLACK,WHITE", help="What a model expects of pixels: 0,1 or -1,1 or 0,255."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="One label a line. Default: labels.txt beside the model."),
    ] = None,
    tier: Annotated[str, typer.Option(help="How work is placed. micro: directly.")] = "micro",
    force: Annotated[bool, typer.Option("--force", help="Run it though the brain expects failure.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Leave the job with a node, and return.")] = False,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    fleet: FleetOption = None,
) -> None:
    """Apply a skill to inputs, on whichever nodes can afford it.

    Example: neoctl run birds.tflite photos/ --csv > birds.csv
    """
    form = choose_form(as_json, as_csv)
    if tier.lower() != "micro":
        raise BadInput(f"This release has no tier {tier!r}. Its only tier is micro.")
    with open_fleet(fleet) as opened:
        only_on = None if on is None else opened.own_node(on).did
        order = Order(skill, inputs, Limits(cpu_seconds, memory_mb), only_on, labels, pixel_range, force)
        request, listed = prepare(opened, order)
        if not request.count:
            show_unusable(listed, form)
            name, problem = listed.unusable[0]
            raise BadInput(f"No input could be used. {name}: {problem}")

        async def work(session: Session) -> int:
            dispatch = Dispatch(session)
            status = await (detach_job if detach else run_job)(dispatch, request, listed, form)
            dispatch.tidy()
            return status

        raise typer.Exit(in_session(opened, work))


@app.command()
def constitution(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show what no job may ask."""
    if as_json:
        print_json({"articles": [{"name": article.name, "text": article.text} for article in ARTICLES]})
    else:
        print("\n\n".join(f"{article.name}\n  {article.text}" for article in ARTICLES))
