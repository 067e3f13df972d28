"""The record kinds of jobs. Those that say anything of the work are in journals, and stay with one owner."""

from typing import Any

from msgspec import structs

from agent_neo.identity.signed import Signed
from agent_neo.jobs.receipt import open_receipt, verify_outcomes
from agent_neo.jobs.request import Count, job_id, open_request
from agent_neo.ledger.kinds import Body


class _WithRequest(Body, frozen=True):
    request: Signed

    def audit(self) -> None:
        open_request(self.request)

    def describe(self) -> dict[str, Any]:
        request = open_request(self.request)
        return {
            "job": job_id(self.request),
            "skill": request.skill.name,
            "inputs": request.count,
            "skill_cid": request.skill.code,
            "inputs_cid": request.inputs,
            **structs.asdict(request.limits),
        }


class _WithReceipt(Body, frozen=True):
    receipt: Signed

    def audit(self) -> None:
        open_receipt(self.receipt)

    def describe(self) -> dict[str, Any]:
        receipt = open_receipt(self.receipt)
        return {
            "job": receipt.job,
            "inputs": len(receipt.inputs),
            "failed": len(receipt.failed),
            "cpu_s": round(receipt.usage.cpu_s, 6),
            "wall_s": round(receipt.usage.wall_s, 6),
            "peak_bytes": receipt.usage.peak_bytes,
            "energy_j": round(receipt.energy_j, 6),
            "worker": self.receipt.author,
            "signature": self.receipt.signature,
        }


class Submitted(_WithRequest, frozen=True):
    kind = "job.submitted"
    stream = "journal"
    authors = ("host", "node")


class Adopted(_WithRequest, frozen=True):
    """A node holds all of a job's blobs, and coordinates it from here on."""

    kind = "job.adopted"
    stream = "journal"
    authors = ("node",)

    done: list[tuple[Count, Count]]  # ranges of inputs whose results the host already has


class HandedOver(Body, frozen=True):
    kind = "job.handed_over"
    stream = "journal"
    authors = ("host",)

    job: str
    node: str


class Ran(_WithReceipt, frozen=True):
    """The worker's copy of its receipt."""

    kind = "job.receipt"
    stream = "journal"
    authors = ("node",)


class Accepted(_WithReceipt, frozen=True):
    """The coordinator's copy, with the outcomes themselves."""

    kind = "job.results"
    stream = "journal"
    authors = ("host", "node")

    outcomes: bytes
    late: list[Count]  # inputs of the receipt that already had a result

    def audit(self) -> None:
        verify_outcomes(open_receipt(self.receipt), self.outcomes)


class Closed(Body, frozen=True):
    """Ends a job early. Inputs with no result fail for this reason."""

    kind = "job.closed"
    stream = "journal"
    authors = ("host", "node")

    job: str
    reason: str


class Recalled(Body, frozen=True):
    """The job is over, so the node that holds it can stop. In the fleet log, to reach one that is off."""

    kind = "job.recalled"
    stream = "fleet"
    authors = ("host",)

    job: str
