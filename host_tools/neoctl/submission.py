"""From the files that a person names to a job that has run, or that waits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs import constitution
from agent_neo.jobs.request import InputList, Request, job_id
from agent_neo.jobs.skill import Limits
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, NeoError
from neoctl.dispatch import Dispatch
from neoctl.fleet import Fleet
from neoctl.following import Follower
from neoctl.inputs import MODEL_SUFFIXES, find_inputs, pack_inputs
from neoctl.printing import count_of, print_json, say
from neoctl.results import Form, Result, ResultSheet
from neoctl.skills import labels_beside, store_skill


@dataclass(frozen=True)
class Order:
    skill: Path
    inputs: Sequence[str]
    limits: Limits = field(default_factory=Limits)
    only_on: str | None = None  # a DID
    labels: Path | None = None
    pixel_range: str | None = None
    force: bool = False
    expires_ms: int | None = None


def prepare(fleet: Fleet, order: Order) -> tuple[Request, InputList]:
    """Stores the skill and the inputs, unless it is plain already that every node would refuse them."""
    _require(constitution.HOMEOSTASIS, constitution.unbounded(order.limits))
    blobs = BlobStore(fleet.folder)
    skill = store_skill(blobs, order.skill, order.labels, order.pixel_range)
    is_model = skill.kind == "model"
    labels = order.labels or (labels_beside(order.skill) if is_model else None)
    found = find_inputs(order.inputs, for_model=is_model, own_files=[order.skill, *filter(None, [labels])])
    if found.passed_over:
        say(
            f"Passed over {count_of(len(found.passed_over), 'file')}, such as {found.passed_over[0]}: "
            f"from a folder, a model takes {', '.join(MODEL_SUFFIXES)}."
        )
    if not found.files and not found.unusable:
        raise BadInput(
            f"There is no input in {', '.join(order.inputs[:3])}. Give files, or a folder with some."
        )

    allowed_mb = max(
        fleet.settings.get(constitution.JOB_TRAFFIC_MB, m) for m in fleet.own_nodes() or [fleet.owner]
    )
    _require(
        constitution.TRAFFIC, constitution.excess_traffic(skill.code_bytes + found.total_bytes, allowed_mb)
    )
    inputs = pack_inputs(blobs, found)
    request = Request(
        nonce=secrets.token_bytes(8),
        skill=skill,
        limits=order.limits,
        inputs=blobs.put(encode(inputs)),
        count=len(inputs.names),
        input_bytes=found.total_bytes,
        only_on=order.only_on,
        force=order.force,
        expires_ms=order.expires_ms,
    )
    return request, inputs


def show_unusable(inputs: InputList, form: Form) -> None:
    """For when no input could be read, and so there is no job."""
    sheet = ResultSheet(form)
    with sheet.showing("", len(inputs.unusable)):
        sheet.add([Result.failed(name, None, problem) for name, problem in inputs.unusable])


async def run_job(dispatch: Dispatch, request: Request, inputs: InputList, form: Form) -> int:
    """Returns the exit status."""
    signed = dispatch.sign(request)
    with dispatch.claim(job_id(signed)):
        return await Follower(dispatch, await dispatch.submit(signed), inputs, form).coordinate()


async def detach_job(dispatch: Dispatch, request: Request, inputs: InputList, form: Form) -> int:
    signed = dispatch.sign(request)
    with dispatch.claim(job_id(signed)):
        job = await dispatch.submit(signed)
        why_waiting = await dispatch.hand_over(job)
    node = next(map(dispatch.session.mesh.membership.name_of, dispatch.current(job).coordinators), None)
    if form == "json":
        print_json({"job": job.id, "state": "running" if node else "waiting", "coordinator": node})
    else:
        print(job.id)
    for name, problem in inputs.unusable:
        say(f"{name}: {problem}")
    where = f"{node} has the job" if node else f"The job waits in the ledger: {why_waiting}"
    say(f"{where}. `neoctl jobs results {job.id}` fetches its results.")
    return 0


def _require(article: constitution.Article, breach: str | None) -> None:
    if breach:
        raise NeoError(f"Refused: {constitution.refusal_under(article, breach).reason}.")
