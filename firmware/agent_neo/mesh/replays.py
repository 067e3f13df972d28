"""Lets each relayed signal through once, however often and however late its copies come."""

import heapq

from agent_neo.mesh.signal import Peer
from agent_neo.runtime.limits import SENDERS_MAX, SIGNALS_REMEMBERED_MAX
from agent_neo.runtime.recent import Recent


class Replays:
    def __init__(self) -> None:
        self.refused = 0
        self._seen = Recent[tuple[Peer, int], list[int]](SENDERS_MAX)  # the highest numbers, as a heap

    def is_fresh(self, sender: Peer, boot: int, number: int) -> bool:
        """One that is too old to be checked is refused."""
        seen = self._seen.get((sender, boot)) or self._seen.put((sender, boot), [0])
        if number <= seen[0] or number in seen:
            self.refused += 1
            return False
        (heapq.heappush if len(seen) < SIGNALS_REMEMBERED_MAX else heapq.heapreplace)(seen, number)
        return True
