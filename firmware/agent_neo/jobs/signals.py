"""What coordinators, workers and hosts say to each other about a job."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent_neo.identity.signed import Signed
from agent_neo.jobs.request import Count
from agent_neo.mesh.signal import Message
from agent_neo.runtime.limits import LEASE_INPUTS_MAX

Stage = Literal["constitution", "budget", "brain", "queue", "transfer", "skill", "sandbox"]


class Refusal(Struct, frozen=True):
    stage: Stage
    reason: str

    @property
    def is_final(self) -> bool:
        """Whether asking the same node again is pointless."""
        return self.stage not in ("budget", "queue", "transfer")


class Lease(Message, frozen=True):
    """Asks a node to run some inputs of one pack. It answers once, with `Delivery` or `Declined`."""

    kind = "job.lease"

    id: int
    request: Signed
    pack: str
    pack_start: Count  # the place of the pack's first input in the job
    inputs: Annotated[list[Count], Meta(min_length=1, max_length=LEASE_INPUTS_MAX)]


class Delivery(Message, frozen=True):
    """May cover only the first inputs of the lease. The coordinator leases out the rest again."""

    kind = "job.delivery"

    job: str
    lease: int
    receipt: Signed
    outcomes: bytes


class Declined(Message, frozen=True):
    kind = "job.declined"

    job: str
    lease: int
    refusal: Refusal


class Renew(Message, frozen=True):
    """The coordinator still wants these leases. A worker drops those that are not renewed."""

    kind = "job.renew"

    job: str
    leases: list[int]


class Holding(Message, frozen=True):
    kind = "job.holding"

    job: str
    held: list[int]
    unknown: list[int]


class Release(Message, frozen=True):
    """The coordinator wants no more of this job."""

    kind = "job.release"

    job: str


class HandOver(Message, frozen=True):
    kind = "job.hand_over"

    request: Signed
    done: list[tuple[Count, Count]]


class Ending(Struct, frozen=True, array_like=True):
    """All that need be known of a job that is over."""

    succeeded: list[tuple[Count, Count]]  # ranges of inputs
    closed_because: str | None


class JobAsked(Message, frozen=True):
    """From the node that handed it over, which keeps its files until it knows."""

    kind = "job.asked"

    job: str


class JobTold(Message, frozen=True):
    kind = "job.told"

    job: str
    is_known: bool
    ending: Ending | None


class HandOverAnswer(Message, frozen=True):
    kind = "job.hand_over_answer"

    job: str
    refusal: Refusal | None
