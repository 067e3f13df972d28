"""Which links are worth having. No I/O and no clock."""

from collections.abc import Callable, Collection, Iterable
from hashlib import blake2b
from statistics import median

from agent_neo.mesh.chart import Chart
from agent_neo.mesh.conduct import Conduct
from agent_neo.mesh.flow import Flow
from agent_neo.mesh.signal import Peer
from agent_neo.runtime.limits import BATTERY_LINKS_MAX, LINKS_WANTED, MAINS_LINKS_MAX

_BATTERY_FACTOR = 3.0
_LOSS_FACTOR = 4.0
_NEGLIGIBLE_RTT_S = 0.02  # smaller differences are not worth a new link
_WORTH_A_CHANGE = 0.5


class Choosing:
    def __init__(self, me: Peer, chart: Chart, conduct: Conduct) -> None:
        #: How much a node has earned; 1 is ordinary.
        self.standing: Callable[[str], float] = lambda did: 1.0
        self._me = me
        self._chart = chart
        self._conduct = conduct
        self._delays_s: dict[str, float] = {}
        self._usual_delay_s = _NEGLIGIBLE_RTT_S

    def measured(self, flows: dict[str, Flow]) -> None:
        for node, flow in flows.items():
            if flow.rtt_s is not None:
                self._delays_s[node] = (flow.rtt_s + _NEGLIGIBLE_RTT_S) * (1 + _LOSS_FACTOR * flow.loss)
        self._usual_delay_s = median(self._delays_s.values() or [_NEGLIGIBLE_RTT_S])

    def cost_of(self, node: str) -> float:
        power = 1 if self._chart.place_of(node).is_mains else _BATTERY_FACTOR
        trust = max(self.standing(node), 0.01) / (1 + self._conduct.faults_of(node))
        return self._delays_s.get(node, self._usual_delay_s) * power / trust

    def best_first(self, nodes: Iterable[str]) -> list[str]:
        """Each node breaks ties its own way, which makes routes short and no node everyone's favourite."""
        return sorted(
            nodes, key=lambda node: (self.cost_of(node), blake2b(f"{self._me}{node}".encode()).digest())
        )

    def room_at(self, node: str) -> int:
        most = MAINS_LINKS_MAX if self._chart.place_of(node).is_mains else BATTERY_LINKS_MAX
        return most - len(self._chart.links_of(node))

    def least_needed(self, linked: Collection[str]) -> str | None:
        """Never the only way to a node. One that would be left short of links goes last."""
        worst_first = self.best_first(linked)[::-1]
        worst_first.sort(key=lambda node: len(self._chart.links_of(node)) <= LINKS_WANTED)
        return next(filter(self._chart.is_needless, worst_first), None)

    def better_than(self, node: str, candidates: Iterable[str]) -> str | None:
        best = self.best_first(one for one in candidates if self.room_at(one) > 0)[:1]
        return best[0] if best and self.cost_of(best[0]) < _WORTH_A_CHANGE * self.cost_of(node) else None
