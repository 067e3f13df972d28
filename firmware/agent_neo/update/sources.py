"""Whom a node asks for a patch. Each link carries it once, and one node fetches it for its whole site."""

from collections.abc import Callable, Mapping

from agent_neo.mesh.chart import Chart
from agent_neo.metabolism.report import UpdateReport


def did_end(did: str) -> str:
    return did[-8:]


class Sources:
    """A site is the nodes that unmetered links join. `reports` are those of one rollout, and include ours."""

    def __init__(self, me: str, chart: Chart, reports: Mapping[str, UpdateReport]) -> None:
        self._me = me
        self._chart = chart
        self._reports = reports
        self.site = [me]  # nearest first
        found = {me}
        for relay in self.site:
            onward = [n for n in chart.links_of(relay) if n not in found and not self._is_metered(relay, n)]
            self.site += onward
            found.update(onward)

    def near(self, has: Callable[[UpdateReport], bool]) -> list[str]:
        """Neighbours in our site."""
        linked = self._chart.links_of(self._me)
        return [node for node in self.in_site(has) if node in linked and not self._is_metered(self._me, node)]

    def in_site(self, has: Callable[[UpdateReport], bool]) -> list[str]:
        return [node for node in self.site[1:] if node in self._reports and has(self._reports[node])]

    def is_on_its_way(self, holder: str) -> bool:
        """Whether the neighbour that lies towards the holder will fetch it by itself."""
        route = self._chart.route_to(holder)
        return bool(route and route[0] in self._reports and self._reports[route[0]].relays)

    def across(self, has: Callable[[UpdateReport], bool]) -> list[str]:
        """Neighbours by metered links, if the site lacks it and we are the one to fetch it."""

        def holders_beside(node: str) -> list[str]:
            others = (other for other in self._chart.links_of(node) if other in self._reports)
            return [other for other in others if has(self._reports[other])]

        if self.in_site(has):
            return []
        rivals = (node for node in self.in_site(lambda report: report.relays) if holders_beside(node))
        return holders_beside(self._me) if all(self._me < rival for rival in rivals) else []

    def _is_metered(self, one: str, other: str) -> bool:
        def says(node: str, neighbour: str) -> bool:
            report = self._reports.get(node)
            is_named = report is not None and did_end(neighbour) in report.metered
            return is_named or neighbour in self._chart.place_of(node).thin

        return says(one, other) or says(other, one)
