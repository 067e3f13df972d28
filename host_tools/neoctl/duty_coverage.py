"""Coverage: a duty's slots, laid against what its node recorded. No I/O and no clock.

The slots come from the schedule, and only a recorded run covers any. So whatever is left over is a gap,
with or without a record that says why.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from agent_neo.metabolism.duties.account import slots_of
from agent_neo.metabolism.duties.records import Terms
from agent_neo.metabolism.schedule import Slot

State = Literal["covered", "missed", "unheard"]

NOT_HEARD = "the node has not been heard from about this time"
NOT_HELD = "no record of this time is held here"
NOT_REACHED = "the duty had not yet reached the node"
SLIVER_S = 1.0  # a shorter gap is only the rounding of two clocks, and is not counted as due


class Stretch(NamedTuple):
    start_s: float
    end_s: float
    reason: str | None = None  # None: it ran
    clock: str = "set"


@dataclass
class History:
    """Of one duty on one node, in corrected time."""

    terms: list[tuple[float, Terms | None]] = field(default_factory=list)  # and since when
    stretches: list[Stretch] = field(default_factory=list)  # as they were written
    heard_s: float = 0.0

    def take(self, time_s: float, terms: Terms | None, *, is_heard: bool = True) -> None:
        """A new duty is due from when its owner set it. A change counts from when the node took it."""
        last_s, last = self.terms[-1] if self.terms else (0.0, None)
        if terms and (last is None or not is_heard):
            since_s = terms.set_ms / 1000
            if is_heard and time_s > since_s:
                self.stretches.append(Stretch(since_s, time_s, NOT_REACHED))
            time_s = since_s
        self.terms.append((max(time_s, last_s, terms.set_ms / 1000 if terms else 0), terms))


@dataclass
class Period:
    """Neighbouring slots, or parts of them, that fared alike."""

    start_s: float
    end_s: float
    state: State
    reason: str | None
    clock: str
    due_s: float
    slots: int = 1


def periods(history: History, from_s: float, until_s: float, now_s: float) -> list[Period]:
    found: list[Period] = []
    index, until_s = _Index(history), min(until_s, now_s)
    for (since_s, terms), (next_s, _) in pairwise([*history.terms, (until_s, None)]):
        start_s, end_s = max(since_s, from_s), min(next_s, until_s)
        for slot in slots_of(terms, start_s, end_s):
            part = Slot(max(slot.start_s, start_s), min(slot.end_s, end_s))
            is_cron = bool(terms and terms.timing.cron)
            if is_cron and slot.end_s > next_s and next_s < until_s and not index.run_of(slot):
                continue  # the next terms have this time, or the duty was removed
            for place, new in enumerate(index.judge_run(slot, part) if is_cron else index.judge_window(part)):
                last = found[-1] if found else None
                if last and (last.state, last.reason, last.clock) == (new.state, new.reason, new.clock):
                    last.end_s, last.due_s = new.end_s, last.due_s + new.due_s
                    last.slots += place == 0
                else:
                    found.append(new)
    return found


class _Index:
    def __init__(self, history: History) -> None:
        self._history = history
        self._sorted = sorted(enumerate(history.stretches), key=lambda pair: pair[1].start_s)
        self._starts = [stretch.start_s for _, stretch in self._sorted]
        self._reach = list(accumulate((stretch.end_s for _, stretch in self._sorted), max))

    def run_of(self, slot: Slot) -> Stretch | None:
        """By its middle, so that a run which a correction has moved still counts for one slot only."""
        runs = (one for one in self._touching(slot) if one.reason is None)
        return next((run for run in runs if slot.start_s <= (run.start_s + run.end_s) / 2 < slot.end_s), None)

    def judge_run(self, slot: Slot, part: Slot) -> Iterator[Period]:
        def overlap_s(gap: Stretch) -> int:
            return round(min(gap.end_s, slot.end_s) - max(gap.start_s, slot.start_s))

        gaps = [one for one in self._touching(slot) if one.reason and overlap_s(one)]
        is_open = slot.end_s > self._history.heard_s + SLIVER_S  # it may yet be run
        gaps = [gap for gap in gaps if not is_open or gap.end_s > slot.end_s - SLIVER_S]
        yield self._period(part, self.run_of(slot) or max(gaps, key=overlap_s, default=None), slot.end_s)

    def judge_window(self, part: Slot) -> Iterator[Period]:
        touching = sorted(self._touching(part), key=lambda stretch: stretch.reason is not None)
        inner = {edge for one in touching for edge in one[:2]} | {self._history.heard_s}
        for piece in pairwise(sorted({*part, *(edge for edge in inner if part.start_s < edge < part.end_s)})):
            known = next((one for one in touching if one.start_s <= piece[0] and piece[1] <= one.end_s), None)
            period = self._period(Slot(*piece), known, piece[1])
            if period.state == "covered" or period.due_s >= SLIVER_S:
                yield period

    def _touching(self, slot: Slot) -> Sequence[Stretch]:
        near = self._sorted[bisect_right(self._reach, slot.start_s) : bisect_left(self._starts, slot.end_s)]
        return [stretch for _, stretch in sorted(near) if stretch.end_s > slot.start_s]

    def _period(self, part: Slot, known: Stretch | None, end_s: float) -> Period:
        due_s = part.end_s - part.start_s
        if known:
            return Period(*part, "missed" if known.reason else "covered", known.reason, known.clock, due_s)
        return Period(
            *part, "unheard", NOT_HEARD if end_s > self._history.heard_s else NOT_HELD, "set", due_s
        )
