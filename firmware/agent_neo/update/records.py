"""The record kinds of rollouts. All are fleet records, so that nodes can advance with no host."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent_neo.ledger.kinds import Body, NestedBody
from agent_neo.ledger.spans import Seq
from agent_neo.runtime.limits import BLOB_BYTES_MAX, ERROR_CHARS_MAX, PATCHES_MAX
from agent_neo.update.release import Release

SPAN_S_MAX = 90 * 86_400

_Reason = Annotated[str, Meta(max_length=ERROR_CHARS_MAX)]
_Span = Annotated[float, Meta(ge=1, le=SPAN_S_MAX)]


class Patch(Struct, frozen=True, array_like=True):
    base: str  # the CID of the release that it starts from; empty if it holds the whole release
    cid: Annotated[str, Meta(max_length=80)]
    size_bytes: Annotated[int, Meta(ge=0, le=BLOB_BYTES_MAX)]


class Started(NestedBody, frozen=True):
    kind = "rollout.started"
    stream = "fleet"
    authors = ("host",)

    release: Release  # only a claim: each node has it vouched for
    serial: Seq  # one more than the last, since clocks cannot order them
    waves: Annotated[tuple[tuple[str, ...], ...], Meta(min_length=1)]  # the canaries first
    patches: Annotated[tuple[Patch, ...], Meta(max_length=PATCHES_MAX)]
    soak_s: _Span
    silence_s: _Span


class Vitals(Struct, frozen=True, omit_defaults=True):
    """How a release has done on one node."""

    span_s: float = 0.0  # awake, or asleep as planned
    awake_s: float = 0.0
    idle_s: float = 0.0  # awake with no duty, job or update to show for it
    errors: float = 0.0
    memory_bytes: int = 0  # at its peak
    children_bytes: int | None = None  # the memory of its broker and other processes, at their least
    idle_cpu: float | None = None  # the share of a core, at its quietest
    duties: dict[str, tuple[float, float]] = {}  # the slots that were due, and those that were kept


class Trying(NestedBody, frozen=True):
    """Durable before the switch, so that a node which never returns is missed."""

    kind = "rollout.trying"
    stream = "fleet"
    authors = ("node",)

    rollout: str
    witnesses: tuple[str, ...]


class Verdict(NestedBody, frozen=True):
    kind = "rollout.verdict"
    stream = "fleet"
    authors = ("node",)

    rollout: str
    outcome: Literal["healthy", "failed"]
    reason: _Reason = ""
    before: Vitals | None = None
    after: Vitals | None = None

    def is_urgent(self) -> bool:
        return self.outcome == "failed"


class Silent(Body, frozen=True):
    """A fold reads no clock, so a witness says when the time is up."""

    kind = "rollout.silent"
    stream = "fleet"
    authors = ("node",)

    rollout: str
    node: str

    def is_urgent(self) -> bool:
        return True


class Stopped(Body, frozen=True):
    kind = "rollout.halted"
    stream = "fleet"
    authors = ("host",)

    rollout: str
    reverts: bool

    def is_urgent(self) -> bool:
        return True
