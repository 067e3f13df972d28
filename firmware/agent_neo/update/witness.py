"""Who this node has had for neighbours, and which of them went silent after installing a release."""

from collections.abc import Iterable, Iterator

from agent_neo.feature import Services
from agent_neo.mesh.signal import is_guest
from agent_neo.metabolism.report import report_of
from agent_neo.update.diary import Diary
from agent_neo.update.records import Silent
from agent_neo.update.rollouts import Rollout

RECENT_S = 3 * 86_400.0
NEIGHBOURS_NAMED = 8
LISTENING_S = 120.0  # after our own start or outage, before we may miss anyone


class Witness:
    def __init__(self, services: Services, diary: Diary) -> None:
        self._services = services
        self._mesh = services.mesh
        self._diary = diary
        self._listening_since_s = services.clock.now_s()

    def note_neighbours(self) -> None:
        time_s, known = self._services.time_s(), self._diary.neighbours
        known.update((peer, time_s) for peer in self._mesh.neighbours if not is_guest(peer))

    def recent_neighbours(self) -> tuple[str, ...]:
        """The latest first."""
        self.note_neighbours()
        known, since_s = self._diary.neighbours, self._services.time_s() - RECENT_S
        recent = (node for node in known if known[node] >= since_s and self._mesh.membership.active(node))
        return tuple(sorted(recent, key=lambda node: (-known[node], node))[:NEIGHBOURS_NAMED])

    def steady_neighbours(self) -> list[str]:
        """Those that are linked now, and never halt."""
        reports = ((node, report_of(self._mesh, node)) for node in self.recent_neighbours())
        return [
            node for node, report in reports if node in self._mesh.neighbours and report and not report.rhythm
        ]

    def met(self, nodes: Iterable[str]) -> set[str]:
        """Those in reach. A link alone proves little, so some neighbour must have answered over one."""
        mesh = self._mesh
        is_heard = any(map(mesh.catch_up.has_heard_from, mesh.chart.links_of(mesh.did)))
        return mesh.reachable.intersection(nodes) if is_heard else set()

    def silences(self, rollout: Rollout) -> Iterator[Silent]:
        mesh, time_s, expected = self._mesh, self._services.time_s(), self._diary.expected
        now_s, others = self._services.clock.now_s(), set(self.recent_neighbours()) - rollout.trying.keys()
        if others and mesh.reachable == {mesh.did}:  # the fault is more likely ours
            self._listening_since_s = now_s
        has_listened = now_s - self._listening_since_s >= min(LISTENING_S, rollout.plan.silence_s)
        awaited = {
            node: max(trying.time_ms / 1000, expected.get(node, 0), self._promise_s(node))
            for node, trying in rollout.trying.items()
            if mesh.did in trying.body.witnesses and node not in rollout.verdicts | rollout.failures
        }
        self._diary.expected = {
            node: max(due_s, time_s) if node in mesh.reachable else due_s for node, due_s in awaited.items()
        }
        for node, due_s in self._diary.expected.items():
            if has_listened and time_s > due_s + rollout.plan.silence_s and mesh.membership.active(node):
                yield Silent(rollout.id, node)

    def _promise_s(self, node: str) -> float:
        report = report_of(self._mesh, node)
        if not (report and report.rhythm):
            return 0
        return max(report.rhythm.until_ms or 0, (report.rhythm.meeting_ms or (0, 0))[1]) / 1000
