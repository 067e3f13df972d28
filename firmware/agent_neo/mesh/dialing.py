"""Decides whom to dial. No I/O and no clock."""

from collections.abc import Container, Sequence

from agent_neo.runtime.limits import DIALS_MAX, LINKS_WANTED

RETRY_FIRST_S = 0.5
RETRY_LAST_S = 30.0


class Dialing:
    def __init__(self) -> None:
        self.under_way: set[str] = set()
        self.failures: dict[str, str] = {}  # why the latest attempt at each node failed
        self._retry: dict[str, tuple[float, float]] = {}  # when, and after how long a wait

    def start(
        self, now_s: float, candidates: Sequence[str], linked: Container[str], reachable: Container[str]
    ) -> list[str]:
        """A few links for redundancy, and beyond that only to nodes that no link leads to."""
        links = sum(node in linked or node in self.under_way for node in candidates)
        chosen = []
        # Those that failed take turns, or a hundred silent nodes would fill every slot for ever.
        for node in sorted(candidates, key=lambda node: self._due_s(node) if node in self.failures else 0):
            if len(self.under_way) == DIALS_MAX:
                break
            if node in linked or node in self.under_way or now_s < self._due_s(node):
                continue
            if links < LINKS_WANTED or node not in reachable:
                links += 1
                self.under_way.add(node)
                chosen.append(node)
        return chosen

    def forget_waits(self) -> None:
        self._retry.clear()

    def succeeded(self, node: str, now_s: float) -> None:
        self.under_way.discard(node)
        self.failures.pop(node, None)
        self._retry[node] = (now_s + RETRY_FIRST_S, 0)  # a link that drops at once must not spin

    def failed(self, node: str, now_s: float, reason: str) -> None:
        self.under_way.discard(node)
        self.failures[node] = reason
        wait_s = min(max(2 * self._retry.get(node, (0, 0))[1], RETRY_FIRST_S), RETRY_LAST_S)
        self._retry[node] = (now_s + wait_s, wait_s)

    def _due_s(self, node: str) -> float:
        return self._retry.get(node, (0, 0))[0]
