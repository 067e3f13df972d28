"""Where each batch of each log lies in the file."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from agent_neo.ledger.record import Batch, Head, LogId, empty_head

_last_seq = attrgetter("last_seq")


class Place(NamedTuple):
    first_seq: int
    last_seq: int
    hash: bytes
    offset: int  # of the commit
    position: int  # within the commit


class Index:
    """A log's head ends its unbroken run from record 1. Batches beyond a gap stay readable."""

    def __init__(self, founder: str) -> None:
        self.heads: dict[LogId, Head] = {}
        self._founder = founder
        self._places: dict[LogId, list[Place]] = {}

    def __iter__(self) -> Iterator[LogId]:
        return iter(self._places)

    def head(self, log: LogId) -> Head:
        return self.heads.get(log) or empty_head(self._founder, log)

    def add(self, batch: Batch, offset: int, position: int) -> None:
        log = batch.log
        place = Place(batch.first_seq, batch.last_seq, batch.hash, offset, position)
        insort(self._places.setdefault(log, []), place, key=_last_seq)
        for place in self.places(log, after=self.head(log).seq):
            if place.first_seq != self.head(log).seq + 1:
                break
            self.heads[log] = Head(log, place.last_seq, place.hash)

    def places(self, log: LogId, after: int = 0) -> Iterator[Place]:
        """The batches that hold records later than `after`, in order."""
        places = self._places.get(log, [])
        return (places[i] for i in range(bisect_left(places, after + 1, key=_last_seq), len(places)))

    def place_of(self, log: LogId, seq: int) -> Place | None:
        place = next(self.places(log, after=seq - 1), None)
        return place if place and place.first_seq <= seq else None

    def holds(self, head: Head) -> bool:
        place = self.place_of(head.log, head.seq)
        return place is not None and (place.last_seq, place.hash) == (head.seq, head.hash)
