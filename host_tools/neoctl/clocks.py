"""A host's part in keeping the time: it offers its own, and learns how sure each node is."""

from collections.abc import Callable, Iterable
from statistics import median_low

from msgspec import Struct

from agent_neo.feature import Services
from agent_neo.hardware.wall_clock import ClockReading, KernelClock
from agent_neo.housekeeping.time_belief import is_much_better
from agent_neo.housekeeping.time_signals import TimeIs, TimeOffer, TimeWanted, Verdict, clock_report_of
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.report import report_of
from neoctl.printing import say

#: Assumed of a computer that cannot tell: it runs no NTP now, or is not Linux.
UNSYNCHRONISED_ERROR_MS = 30_000
#: A distant node is offered the time once it is less sure than this.
REFRESH_ERROR_MS = 60_000
VERDICTS_S, OFFER_AGAIN_S, STATUSES_S = 5.0, 1.0, 2.0
_NAMES_SHOWN = 5
_UNITS_S = (("days", 86_400), ("h", 3600), ("min", 60))


class ClockStatus(Struct):
    source: str
    by: tuple[str, ...]  # the host or the peers
    error_s: float | None  # None unless it is set
    host_ahead_s: float | None  # if it has just refused this computer's time

    def __str__(self) -> str:
        if self.error_s is None:
            return self.source
        return f"±{duration(self.error_s)} {'ntp' if self.source == 'network' else self.source}"


def duration(seconds: float) -> str:
    for unit, unit_s in _UNITS_S:
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:,.0f} {unit}"
    return f"{max(seconds, 0.1):.{1 if seconds < 10 else 0}f} s"


def difference(ahead_s: float) -> str:
    return f"{duration(abs(ahead_s))} {'ahead' if ahead_s > 0 else 'behind'}"


class Clocks:
    def __init__(self, services: Services, read_clock: Callable[[], ClockReading] | None = None) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self.warns = True
        self._mesh = mesh = services.mesh
        self._read_clock = read_clock or KernelClock().read
        self._offered: set[str] = set()
        self._overruled: set[str] = set()
        mesh.on(TimeWanted, self._on_wanted)
        mesh.on(Verdict, self._on_verdict)
        mesh.watchers.append(self._greet)

    async def tell(self) -> None:
        """Sets the clocks that need it, and says if this computer's is the odd one out."""
        mesh = self._mesh
        near = [node for node in mesh.neighbours if mesh.membership.same_owner(node, mesh.did)]
        await self._offer_until_answered(near)  # their verdicts come after the statuses that name the rest
        far = [node for node in mesh.own_nodes_in_reach() if node not in near and self._needs(node)]
        await self._offer_until_answered(far)
        await mesh.until(lambda: all(map(self._has_shown_verdict, near + far)), STATUSES_S)
        if self.warns:
            self.warn()

    def warn(self) -> None:
        """Says so if any node has refused this computer's time."""
        refusals = {node: v.host_ahead_ms for node, v in self.verdicts.items() if v.host_ahead_ms}
        others = self.verdicts.keys() - refusals.keys()
        has_ntp = all(self.verdicts[node].report.source == "network" for node in refusals)
        if refusals and has_ntp and len(others) > len(refusals):
            say(
                f"The time was refused by {self._names(refusals)}, though not by {self._names(others)}: "
                f"the NTP there is {difference(-median_low(refusals.values()) / 1000)}. Correct its server."
            )
        elif refusals:
            say(
                f"The time was refused by {self._names(refusals)}"
                f"{f', though not by {self._names(others)}' if others else ''}: this computer's clock is "
                f"{difference(median_low(refusals.values()) / 1000)}. Correct it, or if it is right, "
                "run `neoctl clock overrule`."
            )

    async def compare(self, nodes: Iterable[str], *, overrule: bool = False) -> None:
        """Gets a verdict from each of `nodes` that will give one."""
        nodes = list(nodes)
        if overrule:
            self._overruled.update(nodes)
            self._offered -= self._overruled
            self.verdicts = {node: v for node, v in self.verdicts.items() if node not in self._overruled}
        await self._offer_until_answered(nodes)

    def status_of(self, node: str) -> ClockStatus | None:
        verdict = self.verdicts.get(node)
        report = verdict.report if verdict else clock_report_of(self._mesh, node)
        if report is None:
            return None
        error_ms = report.error_ms if verdict else report.error_at(self._now()[0])
        ahead_s = verdict.host_ahead_ms / 1000 if verdict and verdict.host_ahead_ms else None
        return ClockStatus(report.source, report.by, error_ms / 1000 if report.is_set else None, ahead_s)

    def _now(self) -> tuple[int, int]:
        """The time, and its error."""
        reading = self._read_clock()
        return max(0, reading.wall_ms), reading.error_ms if reading.is_set else UNSYNCHRONISED_ERROR_MS

    def _needs(self, node: str) -> bool:
        report, (wall_ms, error_ms) = clock_report_of(self._mesh, node), self._now()
        if not (report and report.is_set):
            return report is not None
        theirs_ms = report.error_at(wall_ms)
        is_vague = theirs_ms > REFRESH_ERROR_MS and is_much_better(error_ms, theirs_ms)
        return is_vague and not self._mesh.chart.is_thin(node)

    def _greet(self) -> None:
        """As each link opens, so that the verdict is here by the time that the node's records are."""
        mesh = self._mesh
        for node in mesh.neighbours:
            if node not in self._offered and mesh.membership.same_owner(node, mesh.did):
                self._offer(node)

    def _offer(self, node: str) -> None:
        self._offered.add(node)
        self._mesh.send(node, TimeOffer(*self._now(), insists=node in self._overruled))

    async def _offer_until_answered(self, nodes: list[str]) -> None:
        mesh = self._mesh

        def silent() -> list[str]:
            waiting = (node for node in nodes if node not in self.verdicts and node in mesh.reachable)
            return [
                node for node in waiting if clock_report_of(mesh, node) or node not in mesh.statuses.heard
            ]

        for node in nodes:
            if node not in self._offered:
                self._offer(node)
        for _ in range(round(VERDICTS_S / OFFER_AGAIN_S)):
            if not silent() or await mesh.until(lambda: not silent(), OFFER_AGAIN_S):
                return
            for node in silent():  # it may only now have learned that this host is a member
                self._offer(node)

    def _has_shown_verdict(self, node: str) -> bool:
        report = report_of(self._mesh, node)
        return not report or report.is_clock_set or node not in self.verdicts

    def _on_wanted(self, node: Peer, question: TimeWanted) -> None:
        wall_ms, error_ms = self._now()
        self._mesh.send(node, TimeIs(question.nonce, wall_ms, error_ms, error_ms, node in self._overruled))

    def _on_verdict(self, node: Peer, verdict: Verdict) -> None:
        self.verdicts[node] = verdict
        self._mesh.changed()

    def _names(self, nodes: Iterable[str]) -> str:
        names = sorted(map(self._mesh.name_of, nodes))
        if len(names) > _NAMES_SHOWN:
            names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1} more"]
        return ", ".join(names)
