"""`neoctl duty`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs import constitution
from agent_neo.jobs.duty_work import Work
from agent_neo.jobs.skill import Limits
from agent_neo.metabolism.duties.duty import Deletion, Duty, Then
from agent_neo.metabolism.duties.records import DutyRemoved, DutySet
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BACKLOG_FILES_MAX, MIB
from neoctl import duty_options, duty_views
from neoctl.duty_options import NodesOption, length_of
from neoctl.duty_orders import Orders
from neoctl.fleet import open_fleet
from neoctl.inputs import MODEL_SUFFIXES
from neoctl.options import FleetOption, JsonOption, default_to_list
from neoctl.passphrase import existing_passphrase
from neoctl.printing import print_json, print_table, say
from neoctl.session import Session, catch_up, in_session
from neoctl.skills import require_loadable, store_skill

app = typer.Typer(help="Run your own commands on a schedule, and see what was covered.")
app.command("list")(duty_views.list_duties)
app.command()(duty_views.report)
app.command()(duty_views.results)
default_to_list(app, duty_views.list_duties)

_LIMITS = Limits()
_MANY_NODES = 4
_FOR_THEN = (
    *("files", "here", "delete", "batch", "expire", "backlog_files", "backlog_mb"),
    *("labels", "pixel_range", "cpu_seconds", "memory_mb"),
)
_FATES = {
    "never": "Every file is kept, in classified/ or unclassified/, until the disk fills and the duty stops.",
    "classified": "A file is deleted once it has a result. The others are kept in unclassified/.",
    "always": "Every file is deleted when it leaves the backlog, even if it was shed or failed.",
}


@app.command()
def add(
    context: typer.Context,
    name: str,
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    on: NodesOption = None,
    window: Annotated[
        list[str] | None, typer.Option(metavar="W", help="06:00-08:00 or sunrise-30m/2h. May be repeated.")
    ] = None,
    cron: Annotated[str | None, typer.Option(metavar="LINE", help="Run once at each match.")] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="A cron duty's time limit. Default: 5m.")
    ] = None,
    priority: Annotated[int, typer.Option(min=1, max=9, help="In a shortage, 9 gives way first.")] = 5,
    watts: Annotated[float, typer.Option(min=0, max=1000, help="What it draws above the idle board.")] = 0,
    silence: Annotated[
        str, typer.Option(metavar="TIME|off", help="How long it may write no file before it is stalled.")
    ] = "15m",
    then: Annotated[Path | None, typer.Option(metavar="SKILL", help="Apply this to its new files.")] = None,
    files: Annotated[
        str | None,
        typer.Option(metavar="PATTERN", help="Such as '*.wav'. Default: all that the skill reads."),
    ] = None,
    here: Annotated[bool, typer.Option("--here", help="Never send the files to another node.")] = False,
    delete: Annotated[
        Deletion, typer.Option(help="Which files to delete as they leave the backlog.")
    ] = "never",
    batch: Annotated[str, typer.Option(metavar="TIME", help="How long files gather for one job.")] = "10m",
    expire: Annotated[str, typer.Option(metavar="TIME", help="How long they may wait for a result.")] = "14d",
    backlog_files: Annotated[
        int, typer.Option(min=1, max=BACKLOG_FILES_MAX, help="Above this, the oldest are shed.")
    ] = 10_000,
    backlog_mb: Annotated[int, typer.Option(min=1, max=10_000_000, help="Likewise.")] = 4096,
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="As for `neoctl run`.")] = None,
    pixel_range: Annotated[str | None, typer.Option(metavar="BLACK,WHITE", help="Likewise.")] = None,
    cpu_seconds: Annotated[float, typer.Option(help="CPU time for each file.")] = _LIMITS.cpu_seconds,
    memory_mb: Annotated[int, typer.Option(help="Memory for the skill.")] = _LIMITS.memory_mb,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Add a duty, or replace the one of this name. Needs the owner's passphrase.

    Example: neoctl duty add dawn --on ridge --window sunrise-30m/2h -- sh -c 'arecord -d 15 $NEO_STARTED.wav'
    """
    from neoctl import enrolment

    name, arguments = duty_options.checked_name(name), duty_options.checked_command(command or ())
    timing = duty_options.timing_of(window or (), cron, length)
    silence_s = None if silence.lower() == "off" else length_of(silence, "--silence")
    if math.isnan(watts):
        raise BadInput("--watts takes a number from 0 to 1000.")
    for option in _FOR_THEN if then is None else ():
        if (source := context.get_parameter_source(option)) and source.name != "DEFAULT":
            raise BadInput(f"--{option.replace('_', '-')} is about the job of --then. Add --then SKILL.")
    if breach := constitution.unbounded(limits := Limits(cpu_seconds, memory_mb)):
        raise BadInput(f"{breach}.")

    def job_of(path: Path) -> Then:
        skill = store_skill(BlobStore(opened.folder), path, labels, pixel_range)
        require_loadable(BlobStore(opened.folder), skill, limits)
        readable = ",".join(f"*{suffix}" for suffix in MODEL_SUFFIXES) if skill.kind == "model" else "*"
        times_s = length_of(batch, "--batch"), length_of(expire, "--expire")
        work = encode(Work(skill, limits))
        return Then(work, files or readable, here, delete, *times_s, backlog_files, backlog_mb * MIB)

    async def work(session: Session) -> None:
        version = orders.roster.next_version(owner.did, name)
        await session.record(
            DutySet(duty, tuple(node.did for node in nodes) if on else (), version), key=owner
        )
        if duty.then:
            await orders.leave_skills(session)

    with open_fleet(fleet) as opened:
        duty = Duty(name, arguments, timing, priority, watts, silence_s, job_of(then) if then else None)
        orders = Orders(opened)
        catch_up(opened)
        orders.check(duty, nodes := orders.nodes(on))
        verb = "Replaced" if any(name in orders.roster.of(node) for node in nodes) else "Added"
        owner = enrolment.unlock(opened, existing_passphrase)
        in_session(opened, work)
        shown = 1 if len(nodes) > _MANY_NODES else None
        slots = [(node.name, *slot) for node in nodes for slot in orders.next_slots(duty, node)[:shown]]
    if as_json:
        listed = [{"node": node, "start": start, "end": end} for node, start, end in slots]
        print_json({"name": name, "nodes": [node.name for node in nodes], "next": listed})
    elif slots:
        rows = (
            (
                node,
                f"{start:%a %F %T}",
                f"{end:%T}" if end.date() == start.date() else f"{end:%a %F %T}",
                start.tzinfo,
            )
            for node, start, end in slots
        )
        print_table(("NODE", "NEXT", "UNTIL", "ZONE"), rows)
    where = (
        ", ".join(node.name for node in nodes) if on else "all your nodes, and those that you enroll later"
    )
    say(f"{verb} {name} on {where}.{f' {_FATES[delete]}' if then else ''}")


@app.command()
def remove(name: str, on: NodesOption = None, fleet: FleetOption = None) -> None:
    """Stop a duty for good. Its files and records are kept."""

    async def work(session: Session) -> None:
        orders = Orders(session.fleet)
        known, nodes = orders.require_known(name), orders.nodes(on)
        members = nodes if on else [session.fleet.owner, *nodes]
        refs = {order.ref for _, order in orders.standing(members) if order.body.duty.name == known}
        where = ", ".join(node.name for node in nodes) if on else "your nodes"
        if not refs:
            raise BadInput(f"{known} is not a duty of {where}. `neoctl duty list` shows them all.")
        await session.record(
            DutyRemoved(known, tuple(sorted(refs)), tuple(n.did for n in nodes) if on else ())
        )
        say(f"Removed {known} from {where}. Its files stay where they are.")

    with open_fleet(fleet) as opened:
        in_session(opened, work)
