"""What housekeeping notes in a journal."""

from typing import Literal

from agent_neo.ledger.kinds import Body

TimeSource = Literal["network", "host", "peers", "rtc", "step"]


class Incident(Body, frozen=True):
    """Something was damaged, repaired, or could not be recorded."""

    kind = "ledger.incident"
    stream = "journal"
    authors = ("host", "node")

    what: str


class ClockSet(Body, frozen=True):
    """Corrects the times of its author's records from one spell with an unset clock."""

    kind = "clock.set"
    stream = "journal"
    authors = ("node",)

    spell: int
    offset_ms: int
    source: TimeSource  # a step is only a guess, until one of the others says


class ClockGuess(Body, frozen=True):
    """What one peer said of a spell's offset. It corrects nothing, but may be all that is ever known."""

    kind = "clock.guess"
    stream = "journal"
    authors = ("node",)

    spell: int
    offset_ms: int
    peer: str
