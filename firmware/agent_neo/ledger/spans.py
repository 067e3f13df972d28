"""Sets of positions in a log, held as ranges."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

SEQ_MAX = 2**62
Seq = Annotated[int, Meta(ge=0, le=SEQ_MAX)]


class Spans(Struct, frozen=True, array_like=True, gc=False):
    ranges: tuple[tuple[Seq, Seq], ...] = ()  # first and last; in order, and neither touching nor empty

    @classmethod
    def of(cls, first: int, last: int) -> Spans:
        return cls(((first, last),)) if first <= last else NONE

    @classmethod
    def joining(cls, ranges: Iterable[tuple[int, int]]) -> Spans:
        """From ranges in any order, such as a peer's."""
        joined: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = (joined[-1][0], max(last, joined[-1][1]))
            elif first <= last:
                joined.append((first, last))
        return cls(tuple(joined))

    @property
    def last(self) -> int:
        return self.ranges[-1][1] if self.ranges else 0

    @property
    def count(self) -> int:
        return sum(last - first + 1 for first, last in self.ranges)

    def next_from(self, seq: int) -> int | None:
        return next((max(first, seq) for first, last in self.ranges if last >= seq), None)

    def up_to(self, last: int) -> Spans:
        return self if last >= self.last else self - Spans.of(last + 1, SEQ_MAX)

    def __contains__(self, seq: int) -> bool:
        return self.next_from(seq) == seq

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __or__(self, other: Spans) -> Spans:
        mine, theirs = self.ranges, other.ranges
        if len(mine) == len(theirs) == 1 and mine[0][0] <= theirs[0][0] <= mine[0][1] + 1 <= theirs[0][1]:
            return Spans(((mine[0][0], theirs[0][1]),))  # a log that grows, as at every commit
        return Spans.joining(mine + theirs)

    def __and__(self, other: Spans) -> Spans:
        return self - (self - other)

    def __sub__(self, other: Spans) -> Spans:
        left, holes, place = [], other.ranges, 0
        for first, last in self.ranges:
            while place < len(holes) and holes[place][0] <= last:
                hole_first, hole_last = holes[place]
                if first < hole_first:
                    left.append((first, hole_first - 1))
                first = max(first, hole_last + 1)
                if hole_last > last:
                    break  # it may reach into the next range too
                place += 1
            if first <= last:
                left.append((first, last))
        return Spans(tuple(left))

    def __str__(self) -> str:
        shown = [str(first) if first == last else f"{first} to {last}" for first, last in self.ranges]
        return f"{'record' if self.count == 1 else 'records'} {', '.join(shown)}"


NONE = Spans()
ALL = Spans.of(1, SEQ_MAX)
