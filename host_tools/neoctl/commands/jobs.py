"""`neoctl jobs`."""

from typing import Annotated, Any

import typer

from agent_neo.jobs.book import Job
from agent_neo.runtime.errors import NeoError
from neoctl.dispatch import Dispatch
from neoctl.fleet import open_fleet
from neoctl.following import Follower
from neoctl.options import CsvOption, FleetOption, JsonOption, OfflineOption, default_to_list
from neoctl.printing import print_json, print_table, say, timestamp
from neoctl.results import choose_form
from neoctl.session import Session, in_session

app = typer.Typer(help="List jobs, send on those that wait, and fetch results.")
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or the start of it.")]


@app.command("list")
def list_jobs(as_json: JsonOption = False, offline: OfflineOption = False, fleet: FleetOption = None) -> None:
    """Show the jobs, and hand those that wait to a node in reach. For duties, see `neoctl duty results`."""

    async def work(session: Session) -> list[dict[str, Any]]:
        dispatch = Dispatch(session)
        waiting = await dispatch.tend()
        dispatch.tidy()
        listed = (job for job in dispatch.book.jobs.values() if not (job.request.duty and job.is_over))
        jobs = sorted(listed, key=lambda job: job.submitted_ms)
        return [_describe(dispatch, job, waiting.get(job.id)) for job in jobs]

    with open_fleet(fleet, offline=offline) as opened:
        jobs = in_session(opened, work, journals=True, offline=offline)
    if as_json:
        print_json({"jobs": jobs})
    elif jobs:
        fields = (
            "id",
            "submitted",
            "skill",
            "state",
            "inputs",
            "succeeded",
            "failed",
            "coordinator",
            "reason",
        )
        print_table([field.upper() for field in fields], ([job[field] for field in fields] for job in jobs))
    else:
        say("There are no jobs yet. Start one with `neoctl run`.")


default_to_list(app, list_jobs)


@app.command()
def results(
    name: JobArgument,
    wait: Annotated[bool, typer.Option(help="Wait while a node in reach is working on it.")] = True,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Fetch and show a job's results."""
    form = choose_form(as_json, as_csv)

    async def work(session: Session) -> int:
        dispatch = Dispatch(session)
        job = dispatch.find(name)
        why_waiting = (await dispatch.tend()).get(job.id, "another command is running it")
        follower = Follower(dispatch, job, await dispatch.inputs_of(job), form)
        return await follower.collect(wait=wait, why_waiting=why_waiting)

    with open_fleet(fleet, offline=offline) as opened:
        raise typer.Exit(in_session(opened, work, journals=True, offline=offline))


@app.command()
def resume(
    name: JobArgument, as_json: JsonOption = False, as_csv: CsvOption = False, fleet: FleetOption = None
) -> None:
    """Run what is left of a job from this host, as when the node that had it is lost."""
    form = choose_form(as_json, as_csv)

    async def work(session: Session) -> int:
        dispatch = Dispatch(session)
        job = dispatch.find(name)
        with dispatch.claim(job.id):
            follower = Follower(dispatch, job, await dispatch.inputs_of(job), form)
            try:
                return await follower.coordinate()
            finally:
                await dispatch.recall(job)

    with open_fleet(fleet) as opened:
        raise typer.Exit(in_session(opened, work, journals=True))


@app.command()
def cancel(name: JobArgument, fleet: FleetOption = None) -> None:
    """Stop a job. The results so far are kept."""

    async def work(session: Session) -> None:
        dispatch = Dispatch(session)
        job = dispatch.find(name)
        if job.is_over:
            raise NeoError(f"Job {job.id} is over already.")
        await dispatch.coordination.close(job, "the job was cancelled")
        await dispatch.recall(job)
        say(f"Cancelled job {job.id}.")
        for node in job.coordinators:
            if not session.mesh.reaches(node):
                say(f"{session.mesh.membership.name_of(node)} stops when this reaches it.")

    with open_fleet(fleet) as opened:
        in_session(opened, work, journals=True)


def _describe(dispatch: Dispatch, job: Job, why_waiting: str | None) -> dict[str, Any]:
    if job.is_over:
        state = "stopped" if job.waiting else "done"
    else:
        state = "running" if job.coordinators or dispatch.is_claimed(job) else "waiting"
        why_waiting = why_waiting or dispatch.why_stranded(job)
    name_of = dispatch.session.mesh.membership.name_of
    return {
        "id": job.id,
        "submitted": timestamp(job.submitted_ms),
        "skill": job.request.skill.name,
        "state": state,
        "inputs": job.request.count,
        "succeeded": job.succeeded,
        "failed": job.failed,
        "coordinator": name_of(min(job.coordinators, default=job.signed.author)),
        "reason": job.closed_because if state == "stopped" else why_waiting,
    }
