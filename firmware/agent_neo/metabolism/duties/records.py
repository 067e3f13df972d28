"""The record kinds of duties.

A journal record gives times as ages, so that whatever corrects its own time corrects them too.
"""

from typing import Any, Literal

from msgspec import Struct

from agent_neo.ledger.kinds import Body, NestedBody
from agent_neo.ledger.record import Ref
from agent_neo.ledger.spans import Seq
from agent_neo.metabolism.duties.duty import Duty, Name, Timing


class DutySet(NestedBody, frozen=True):
    kind = "duty.set"
    stream = "fleet"
    authors = ("owner",)

    duty: Duty
    nodes: tuple[str, ...]  # none: all of the owner's, and those that it enrolls later
    version: Seq  # one more than the last of this name, since clocks cannot order them


class DutyRemoved(NestedBody, frozen=True):
    """It names what it removes and carries no version, so a host can neither restore a duty nor bar one."""

    kind = "duty.removed"
    stream = "fleet"
    authors = ("host",)

    name: Name
    sets: tuple[Ref, ...]
    nodes: tuple[str, ...]


class Terms(Struct, frozen=True):
    """All that decides a duty's slots."""

    timing: Timing
    zone: str
    place: tuple[float, float] | None
    set_ms: int  # by the owner's clock


class DutyTaken(NestedBody, frozen=True):
    """From here on, the node keeps the duty on these terms, or not at all."""

    kind = "duty.taken"
    stream = "journal"
    authors = ("node",)

    name: Name
    terms: Terms | None


class _Stretch(Body, frozen=True):
    name: Name
    began_ago_s: float
    length_s: float


class DutyRan(_Stretch, frozen=True):
    """A part of a window, or the whole slot of a cron duty that succeeded."""

    kind = "duty.ran"
    stream = "journal"
    authors = ("node",)


class DutyGap(_Stretch, frozen=True):
    """Why the slots of a period were missed, however many they are."""

    kind = "duty.gap"
    stream = "journal"
    authors = ("node",)

    reason: str


class DutyState(NestedBody, frozen=True):
    """What a node must still know of a duty after a halt. Its times are as the node believed them."""

    kind = "duty.state"
    stream = "journal"
    authors = ("node",)

    name: Name
    serial: Seq = 0
    terms: Terms | None = None
    finished_s: tuple[float, ...] = ()  # the end of the last finished slot, and of one from a later clock
    last_ok_ms: int | None = None
    stall: str = ""
    strikes: int = 0
    writes: int = 0  # how often it has been seen to write a file, up to a habit


class Clip(Struct, frozen=True, array_like=True):
    path: bytes  # within the duty's folder
    size_bytes: int
    modified_ns: int  # by the system's clock, and only to tell whether it has changed
    ago_s: float


class DutyFiled(Body, frozen=True):
    """Complete files that will be the inputs of one job, in this order."""

    kind = "duty.filed"
    stream = "journal"
    authors = ("node",)

    name: Name
    batch: str  # and the nonce of that job
    serial: Seq  # orders a node's batches, whatever its clock does
    clips: tuple[Clip, ...]

    def describe(self) -> dict[str, Any]:
        files = [(clip.path.decode(errors="backslashreplace"), clip.ago_s) for clip in self.clips]
        return {"name": self.name, "batch": self.batch, "files": files}


class DutyHanded(Body, frozen=True):
    """A batch has become a job, which this node or another holds."""

    kind = "duty.handed"
    stream = "journal"
    authors = ("node",)

    batch: str
    job: str
    node: str


#: `left`: its files stay where they are, and are filed again if the duty still wants them.
Fate = Literal["ran", "shed", "left"]


class DutySettled(Body, frozen=True):
    """A batch has left the backlog. The counts are of its files that have no result."""

    kind = "duty.settled"
    stream = "journal"
    authors = ("node",)

    name: Name
    batch: str
    fate: Fate
    files: int
    size_bytes: int
    deleted_files: int
    reason: str


DUTY_KINDS: tuple[type[Body], ...] = (
    *(DutySet, DutyRemoved, DutyTaken, DutyRan, DutyGap, DutyState),
    *(DutyFiled, DutyHanded, DutySettled),
)
