"""What members say to each other about the time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from agent_neo.housekeeping.time_estimate import Estimate, drift_ms
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime import chance
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import CLOCK_QUESTIONS_MAX, CLOCK_REPORTS_CACHED_MAX, CLOCK_WITNESSES_MAX
from agent_neo.runtime.recent import Recent

ROUND_TRIP_MS = 120_000  # an answer that takes longer is ignored

Ms = Annotated[int, Meta(ge=0, le=2**48)]
Nonce = Annotated[bytes, Meta(min_length=8, max_length=8)]
_Names = Annotated[tuple[Annotated[str, Meta(max_length=64)], ...], Meta(max_length=CLOCK_WITNESSES_MAX)]


class ClockReport(Struct, frozen=True, array_like=True):
    """Part of a status. Readers work out how the bound has grown, so that it need not be sent again."""

    source: Annotated[str, Meta(max_length=16)]  # a `Source`, or one that a later release adds
    by: _Names = ()
    error_ms: Ms = 0
    as_of_ms: Ms | None = None  # None while NTP keeps the bound from growing

    @property
    def is_set(self) -> bool:
        return self.source not in ("unset", "unconfirmed")

    def error_at(self, wall_ms: int) -> int:
        return self.error_ms + (0 if self.as_of_ms is None else drift_ms(max(0, wall_ms - self.as_of_ms)))


class TimeOffer(Message, frozen=True, array_like=True):
    """From a host. It sets nothing, since it may be old: a node that wants the time asks."""

    kind = "clock.offer"

    wall_ms: Ms
    error_ms: Ms
    insists: bool = False  # on being asked


class TimeWanted(Message, frozen=True, array_like=True):
    kind = "clock.wanted"

    nonce: Nonce


class TimeIs(Message, frozen=True, array_like=True):
    kind = "clock.is"

    nonce: Nonce
    wall_ms: Ms
    before_ms: Ms  # how much earlier it may be
    after_ms: Ms
    overrules: bool = False  # heeded only from a host

    @classmethod
    def of(cls, nonce: bytes, now: Estimate) -> TimeIs:
        return cls(nonce, now.best_ms, now.best_ms - now.earliest_ms, now.latest_ms - now.best_ms)


class Verdict(Message, frozen=True, array_like=True):
    """A node's last word on an offer."""

    kind = "clock.verdict"

    report: ClockReport
    host_ahead_ms: int = 0  # 0 unless they disagree


class Questions:
    """Turns answers into samples. Each counts once, and only for the question that it names."""

    def __init__(self, send: Callable[[Peer, Message], None], clock: Clock) -> None:
        self._send = send
        self._clock = clock
        self._open = Recent[Peer, tuple[bytes, int] | None](CLOCK_QUESTIONS_MAX)

    def ask(self, peer: Peer) -> None:
        nonce = chance.source.randbytes(8)
        self._open.put(peer, (nonce, steady_ms(self._clock)))
        self._send(peer, TimeWanted(nonce))

    def is_open(self, peer: Peer) -> bool:
        question = self._open.get(peer)
        return question is not None and steady_ms(self._clock) - question[1] <= ROUND_TRIP_MS

    def sample_of(self, peer: Peer, answer: TimeIs) -> Estimate | None:
        question = self._open.get(peer)
        if not (question and question[0] == answer.nonce and self.is_open(peer)):
            return None
        self._open.put(peer, None)
        wall_ms = answer.wall_ms
        reading = Estimate(wall_ms - answer.before_ms, wall_ms, wall_ms + answer.after_ms, question[1])
        return reading.answered_at(steady_ms(self._clock))


def steady_ms(clock: Clock) -> int:
    return round(clock.now_s() * 1000)


def clock_report_of(mesh: Mesh, node: str) -> ClockReport | None:
    heard = mesh.statuses.heard.get(node)
    return _clock_in(heard.status.report) if heard else None


class _Report(Struct):
    """The one field of a node's report that concerns us."""

    clock: ClockReport | None = None


@lru_cache(CLOCK_REPORTS_CACHED_MAX)
def _clock_in(report: bytes) -> ClockReport | None:
    try:
        return decode(report, _Report).clock
    except Invalid:
        return None
