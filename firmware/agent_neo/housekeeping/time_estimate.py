"""The time as an interval that is known to hold it, and what several such intervals prove together."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

#: Twice what a board's crystal is sold as, to allow for heat, cold and age.
DRIFT = 100e-6


def drift_ms(elapsed_ms: int) -> int:
    return math.ceil(abs(elapsed_ms) * DRIFT)


class Estimate(NamedTuple):
    """The bounds are kept apart from the best guess, so that passing it on does not double them."""

    earliest_ms: int
    best_ms: int
    latest_ms: int
    steady_ms: int  # when that was so, by this machine's monotonic clock

    @classmethod
    def around(cls, wall_ms: int, error_ms: int, steady_ms: int) -> Estimate:
        return cls(wall_ms - error_ms, wall_ms, wall_ms + error_ms, steady_ms)

    @property
    def error_ms(self) -> int:
        return max(self.best_ms - self.earliest_ms, self.latest_ms - self.best_ms)

    def at(self, steady_ms: int) -> Estimate:
        passed_ms = steady_ms - self.steady_ms
        slack_ms = drift_ms(passed_ms)
        return Estimate(
            self.earliest_ms + passed_ms - slack_ms,
            self.best_ms + passed_ms,
            self.latest_ms + passed_ms + slack_ms,
            steady_ms,
        )

    def answered_at(self, steady_ms: int) -> Estimate:
        """For a reading taken at some moment between our question, at `self.steady_ms`, and its answer."""
        trip_ms = steady_ms - self.steady_ms
        latest_ms = self.latest_ms + trip_ms + drift_ms(trip_ms) + 1  # for rounding
        return Estimate(self.earliest_ms - 1, self.best_ms + trip_ms // 2, latest_ms, steady_ms)

    def gap_ms(self, other: Estimate) -> int:
        """0 if both can be right. Both must be of the same moment."""
        return max(0, self.earliest_ms - other.latest_ms, other.earliest_ms - self.latest_ms)

    def within(self, other: Estimate) -> Estimate:
        """Both must be of the same moment, and overlap."""
        earliest_ms = max(self.earliest_ms, other.earliest_ms)
        latest_ms = min(self.latest_ms, other.latest_ms)
        return Estimate(earliest_ms, _clamp(self.best_ms, earliest_ms, latest_ms), latest_ms, self.steady_ms)


def agreement(votes: Sequence[Estimate]) -> Estimate | None:
    """Marzullo's algorithm, on estimates of one moment. It needs a majority, of at least two.

    If at most one vote is wrong, the truth is in all the others. So the result spans every point that all
    but one vote cover, and not just the best overlap, which a liar could place at the edge of the truth.
    """

    def covering(point_ms: int) -> int:
        return sum(vote.earliest_ms <= point_ms <= vote.latest_ms for vote in votes)

    edges = sorted((edge, covering(edge)) for vote in votes for edge in (vote.earliest_ms, vote.latest_ms))
    most = max((count for _, count in edges), default=0)
    if most < 2 or 2 * most <= len(votes):
        return None
    needed = min(most, len(votes) - 1)
    possible = [edge for edge, count in edges if count >= needed]
    seconded = [edge for edge, count in edges if count >= max(needed, 2)]
    best_ms = _clamp(round(median(vote.best_ms for vote in votes)), seconded[0], seconded[-1])
    return Estimate(possible[0], best_ms, possible[-1], votes[0].steady_ms)


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
