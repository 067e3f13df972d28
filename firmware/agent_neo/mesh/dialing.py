"""When each node may be dialled again, and why it last failed. No I/O and no clock."""

from collections.abc import Iterable

RETRY_FIRST_S = 0.5
RETRY_LAST_S = 30.0
METERED_RETRY_LAST_S = 6 * 3600.0  # every attempt is paid for
STEADY_S = 60.0


class Dialing:
    def __init__(self) -> None:
        self.under_way: set[str] = set()
        self.failures: dict[str, str] = {}  # why the latest attempt at each node failed
        self._retry: dict[str, tuple[float, float]] = {}  # when, and after how long a wait

    def due_s(self, node: str) -> float:
        return self._retry.get(node, (0, 0))[0]

    def in_turn(self, now_s: float, nodes: Iterable[str]) -> list[str]:
        """Those that failed go last and take turns, or silent nodes would fill every slot for ever."""
        ready = (node for node in nodes if node not in self.under_way and self.due_s(node) <= now_s)
        return sorted(ready, key=lambda node: self.due_s(node) if node in self.failures else 0)

    def forget_wait(self, node: str) -> None:
        self._retry.pop(node, None)

    def succeeded(self, node: str) -> None:
        self.under_way.discard(node)
        self.failures.pop(node, None)

    def failed(self, node: str, now_s: float, reason: str, *, is_metered: bool = False) -> None:
        self.under_way.discard(node)
        self.failures[node] = reason
        self._back_off(node, now_s, is_metered)

    def link_ended(self, node: str, now_s: float, lasted_s: float, *, is_metered: bool = False) -> None:
        """A link that drops at once counts as a failure, so that it cannot spin."""
        if lasted_s >= STEADY_S:
            self.forget_wait(node)
        self._back_off(node, now_s, is_metered)

    def _back_off(self, node: str, now_s: float, is_metered: bool) -> None:
        wait_s = max(2 * self._retry.get(node, (0, 0))[1], RETRY_FIRST_S)
        wait_s = min(wait_s, METERED_RETRY_LAST_S if is_metered else RETRY_LAST_S)
        self._retry[node] = (now_s + wait_s, wait_s)
