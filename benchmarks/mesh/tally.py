"""The work that every side is given, and the count of what became of it. No I/O and no clock."""

import math
import random
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

MESSAGE_BYTES = 200

Arrivals = Mapping[int, Mapping[bytes, float]]  # for each node, when each payload came


@dataclass(frozen=True)
class Message:
    """Its payload is all that is sent, and so is also its name."""

    author: int
    payload: bytes
    sent_s: float


@dataclass(frozen=True)
class Tally:
    delays_s: list[float]  # one for each delivery, shortest first
    missing: list[tuple[int, int]]  # the author, and the node that still lacks its message
    last_arrival_s: float

    @property
    def delivered(self) -> int:
        return len(self.delays_s)

    @property
    def due(self) -> int:
        return self.delivered + len(self.missing)

    @property
    def delivered_pct(self) -> float:
        """Rounded down, so that one loss in thousands never reads as 100."""
        return 1000 * self.delivered // self.due / 10

    def delay_s(self, share: float) -> float:
        """The delay that this share of the deliveries kept within."""
        return self.delays_s[math.ceil(share * self.delivered) - 1]


def schedule(
    draw: random.Random, authors: Collection[int], every_s: float, rounds: int
) -> list[tuple[float, int, bytes]]:
    """When, who and what. Each sends at a random moment of each round: in step, they would share packets."""
    return sorted(
        ((turn + draw.random()) * every_s, author, draw.randbytes(MESSAGE_BYTES))
        for turn in range(rounds)
        for author in authors
    )


def tally(messages: Iterable[Message], arrivals: Arrivals) -> Tally:
    """Among the nodes in `arrivals`: each one's messages are due at every other."""
    delays_s, missing, last_s = [], [], -math.inf
    for message in messages:
        for node, came_s in arrivals.items() if message.author in arrivals else ():
            if node == message.author:
                continue
            if message.payload in came_s:
                delays_s.append(came_s[message.payload] - message.sent_s)
                last_s = max(last_s, came_s[message.payload])
            else:
                missing.append((message.author, node))
    return Tally(sorted(delays_s), missing, last_s)


def count_corrupt(messages: Iterable[Message], arrivals: Arrivals) -> int:
    """Deliveries of what nobody sent."""
    sent = {message.payload for message in messages}
    return sum(len(came_s.keys() - sent) for came_s in arrivals.values())
