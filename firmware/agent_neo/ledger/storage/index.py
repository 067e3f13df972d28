"""Finds the place that holds a record."""

from bisect import bisect_left, insort
from operator import itemgetter
from typing import NamedTuple

from agent_neo.ledger.record import LogId
from agent_neo.ledger.spans import NONE, Spans

_last = itemgetter(0)


class Held(NamedTuple):
    """What there is of one log."""

    spans: Spans = NONE
    seq: int = 0  # of its head, which damage does not take back
    hash: bytes = b""

    def __or__(self, other: Held) -> Held:
        head = self if self.seq >= other.seq else other
        return Held(self.spans | other.spans, head.seq, head.hash)


NOTHING = Held()


class Index[P]:
    """Places may overlap, as when a peer's batch fills a gap and runs on past it."""

    def __init__(self) -> None:
        self._places: dict[LogId, list[tuple[int, int, P]]] = {}

    def add(self, log: LogId, first: int, last: int, place: P) -> None:
        insort(self._places.setdefault(log, []), (last, first, place), key=_last)

    def find(self, log: LogId, seq: int) -> P | None:
        places = self._places.get(log, [])
        for position in range(bisect_left(places, seq, key=_last), len(places)):
            if places[position][1] <= seq:
                return places[position][2]
        return None
