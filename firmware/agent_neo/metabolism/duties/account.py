"""One duty's account of its time: what is due, what ran, what was missed and why. No I/O and no clock.

Stretches are kept in monotonic time, so that a jump of the time of day moves none of them.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from agent_neo.ledger.kinds import Body
from agent_neo.metabolism.duties.records import DutyGap, DutyRan, DutyState, DutyTaken, Terms
from agent_neo.metabolism.schedule import DAY_S, Site, Slot
from agent_neo.metabolism.settings import TIMEZONE
from agent_neo.runtime.limits import DUTY_SLOTS_MAX

JUMP_S = 2.0
OUTLOOK_KEPT_S = 1800.0
STRIKES_TO_STALL = 3
WRITES_TO_A_HABIT = 3
#: A clock that is further behind than this has been lost, and waiting for it would stop the duty for good.
REPEAT_GUARD_S = DAY_S
WRONG_CLOCK = "the node's clock was wrong"


class _Stretch(NamedTuple):
    from_s: float
    to_s: float
    reason: str | None  # None: it ran


def slots_of(terms: Terms | None, from_s: float, until_s: float) -> Iterator[Slot]:
    if terms and from_s < until_s:
        site = Site(TIMEZONE.parse(terms.zone), terms.place)
        yield from terms.timing.schedule().slots(site, from_s, until_s)


class Account:
    def __init__(self, state: DutyState, written_s: float, now_s: float, time_s: float) -> None:
        """`written_s` is the time of day at which `state` was recorded."""
        self.state = self._saved = state
        #: The time of day less the monotonic time.
        self.origin_s = time_s - now_s
        self._stretches: list[_Stretch] = []
        self._taken: list[DutyTaken] = []
        self._steady_since_s = now_s
        self._has_succeeded = False
        self._outlook: tuple[Terms | None, Slot, list[Slot]] = None, Slot(0, 0), []
        self._off: Slot | None = Slot(written_s, time_s)  # until the clock has jumped

    @property
    def is_saved(self) -> bool:
        return not (self._stretches or self._taken) and self.state == self._saved

    def unfinished(self, from_s: float, until_s: float) -> Iterator[Slot]:
        return filter(self._is_unfinished, slots_of(self.state.terms, from_s, until_s))

    def outlook(self, from_s: float, until_s: float) -> list[Slot]:
        """`unfinished`, for one who asks often. Slots too many to list are joined into the last."""
        terms, period, slots = self._outlook
        if terms != self.state.terms or not period.start_s <= from_s <= until_s <= period.end_s:
            period = Slot(from_s, until_s + OUTLOOK_KEPT_S)
            slots = list(islice(slots_of(self.state.terms, *period), DUTY_SLOTS_MAX))
            if len(slots) == DUTY_SLOTS_MAX:
                slots[-1] = Slot(slots[-1].start_s, period.end_s)
            self._outlook = self.state.terms, period, slots
        return [
            one for one in slots if one.end_s > from_s and one.start_s < until_s and self._is_unfinished(one)
        ]

    def take(self, terms: Terms | None) -> None:
        if terms != self.state.terms:
            if not (terms and self.state.terms and terms.set_ms == self.state.terms.set_ms):
                self._change(stall="", strikes=0, writes=0)  # another command has a clean sheet
            self._change(terms=terms)
            self._taken = [DutyTaken(self.state.name, terms)]

    def note_time_off(self, why_off: Callable[[float], str]) -> None:
        assert self._off
        self._miss(*self._off, why_off)

    def follow_clock(self, now_s: float, time_s: float, why_off: Callable[[float], str]) -> bool:
        """Returns whether it has jumped."""
        jump_s, self.origin_s = time_s - now_s - self.origin_s, time_s - now_s
        if abs(jump_s) < JUMP_S:
            return False
        since_s = self._steady_since_s + self.origin_s
        if self._off:  # it was off for longer than it knew; what it did record moves with the clock
            self._miss(self._off.start_s, min(self._off) + jump_s, why_off)
        else:
            since_s -= max(jump_s, 0)
        # Slots that were run too early are not run again.
        skipped_s = [end_s for end_s in self.state.finished_s if end_s - time_s < REPEAT_GUARD_S]
        self._miss(since_s, max([time_s, *skipped_s * (jump_s < 0)]), lambda _: WRONG_CLOCK, or_done=True)
        if self.state.last_ok_ms and self._has_succeeded:
            self._change(last_ok_ms=self.state.last_ok_ms + round(jump_s * 1000))
        self._off, self._steady_since_s = None, now_s
        return True

    def note(self, from_s: float, to_s: float, reason: str | None) -> None:
        last = self._stretches[-1] if self._stretches else None
        if last and (last.to_s, last.reason) == (from_s, reason):
            self._stretches[-1] = last._replace(to_s=to_s)
        elif to_s > from_s:
            self._stretches.append(_Stretch(from_s, to_s, reason))

    def note_slot(self, from_s: float, to_s: float, reason: str | None) -> None:
        """Never joined to the last, since each stands for one run."""
        self._stretches.append(_Stretch(from_s, to_s, reason))

    def finish(self, slot: Slot) -> None:
        later = [end_s for end_s in self.state.finished_s if end_s > slot.end_s]
        self._change(finished_s=(slot.end_s, *later[-1:]))

    def succeed(self, now_s: float, *, has_written: bool) -> None:
        self._has_succeeded = True
        self._change(last_ok_ms=round((now_s + self.origin_s) * 1000), stall="", strikes=0)
        self._change(writes=min(self.state.writes + has_written, WRITES_TO_A_HABIT))

    def strike(self, stall: str, *, at_once: bool = False) -> None:
        strikes = STRIKES_TO_STALL if at_once else min(self.state.strikes + 1, STRIKES_TO_STALL)
        self._change(strikes=strikes, stall=self.state.stall or stall * (strikes == STRIKES_TO_STALL))

    @property
    def has_news(self) -> bool:
        """Whether it has stalled, recovered or been changed since it was saved."""
        return (self.state.stall, self.state.terms) != (self._saved.stall, self._saved.terms)

    def records(self, now_s: float, serial: int) -> list[Body]:
        """All that is unsaved, for one commit."""
        name, bodies = self.state.name, list[Body]()
        for from_s, to_s, reason in self._stretches:
            span = (name, round(now_s - from_s, 3), round(to_s - from_s, 3))
            bodies.append(DutyRan(*span) if reason is None else DutyGap(*span, reason))
        bodies += [*self._taken, replace(self.state, serial=serial)]
        self._stretches, self._saved = [], self.state
        return bodies

    def confirm(self, records: list[Body]) -> None:
        """The records are durable. Stretches that were lost understate; lost terms would mislead."""
        self._taken = [taken for taken in self._taken if taken not in records]

    def _is_unfinished(self, slot: Slot) -> bool:
        return not any(0 <= end_s - slot.end_s < REPEAT_GUARD_S for end_s in self.state.finished_s)

    def _miss(
        self, from_s: float, until_s: float, why: Callable[[float], str], *, or_done: bool = False
    ) -> None:
        """One gap for all the slots of a period of the day. A cron slot that is still open is not missed."""
        terms = self.state.terms
        first = next(slots_of(terms, from_s, until_s) if or_done else self.unfinished(from_s, until_s), None)
        if terms and first and (first.end_s <= until_s or not terms.timing.cron):
            self.note(from_s - self.origin_s, until_s - self.origin_s, why(max(from_s, first.start_s)))

    def _change(self, **fields: Any) -> None:
        self.state = replace(self.state, **fields)
