"""Finds nodes that know the time, and asks them for it as seldom as will do.

They need not be neighbours. A relay cannot change a signed answer, and by delaying one only widens it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from agent_neo.feature import Services
from agent_neo.housekeeping.time_belief import Belief, Witness
from agent_neo.housekeeping.time_estimate import Estimate
from agent_neo.housekeeping.time_signals import ClockReport, Questions, clock_report_of, steady_ms
from agent_neo.ledger.settings import Setting, switch
from agent_neo.mesh.signal import is_guest
from agent_neo.runtime.limits import CLOCK_CANDIDATES_MAX, CLOCK_WITNESSES_MAX
from agent_neo.runtime.recent import Recent

TRUST_CLOCK = Setting(
    "trust_clock", "false", switch, "Its owner's other nodes take its time with no second opinion."
)

ASK_EVERY_S, ASK_RARELY_EVERY_S = 86_400.0, 7 * 86_400.0
FIRST_RETRY_S, RETRY_GROWTH = 5.0, 4
STRAGGLERS_S = 2.0


@dataclass
class _Asked:
    report: ClockReport | None  # what its status said then
    due_s: float
    retry_s: float  # 0 once it has answered


class Witnesses:
    def __init__(
        self, services: Services, belief: Belief, questions: Questions, decided: Callable[[], None]
    ) -> None:
        self._mesh = services.mesh
        self._clock = services.clock
        self._belief = belief
        self._questions = questions
        self._decided = decided
        self._asked: dict[str, _Asked] = {}  # those chosen now
        self._heard = Recent[str, Witness](CLOCK_CANDIDATES_MAX)  # by voice
        self._has_enough = False
        self._reviewing = services.scheduler.alarm("Asking the time", self._review)
        self._deciding = services.scheduler.alarm("The clock", self._decide)

    def on_change(self) -> None:
        if not (self._has_enough and self._belief.is_set) or self._belief.dispute:
            # A search may read every status, so in a large fleet more changes are gathered first.
            self._reviewing.within(0.1 + len(self._mesh.statuses.heard) / 100)

    def on_sample(self, node: str, sample: Estimate) -> None:
        if asked := self._asked.get(node):
            asked.due_s, asked.retry_s = self._clock.now_s() + self._period_s(node), 0.0
            self._heard.put(self._voice_of(node), Witness(self._mesh.name_of(node), sample))
            is_last = not any(other.retry_s for other in self._asked.values())
            self._deciding.within(0 if is_last else STRAGGLERS_S)

    def forget(self) -> None:
        """What they said may have been overruled too."""
        self._heard = Recent(CLOCK_CANDIDATES_MAX)

    def _decide(self) -> None:
        # An unset node may meet its witnesses one at a time. A set one has no need of old opinions.
        chosen = {self._voice_of(node) for node in self._asked}
        witnesses = [
            witness._replace(is_trusted=self._is_trusted(voice))
            for voice, witness in sorted(self._heard.items(), key=lambda heard: heard[0] in chosen)
            if (voice in chosen or not self._belief.is_set) and self._mesh.membership.active(voice)
        ]
        self._belief.hear_peers(witnesses[-CLOCK_WITNESSES_MAX:], steady_ms(self._clock))
        self._decided()

    def _review(self) -> None:
        now_s, before, self._asked = self._clock.now_s(), self._asked, {}
        for node, report in self._chosen():
            known = before.get(node)
            self._asked[node] = known if known and known.report == report else _Asked(report, now_s, 0.0)
        for node, asked in self._asked.items():
            if asked.due_s <= now_s + 1:
                asked.retry_s = min(asked.retry_s * RETRY_GROWTH or FIRST_RETRY_S, self._period_s(node))
                asked.due_s = now_s + asked.retry_s
                self._questions.ask(node)
            self._reviewing.within(asked.due_s - now_s)
        self._has_enough = len(self._asked) >= 2 or any(map(self._is_trusted, self._asked))
        if not any(asked.retry_s for asked in self._asked.values()):
            self._deciding.within(0)  # settings or membership may have changed what their word is worth

    def _chosen(self) -> list[tuple[str, ClockReport | None]]:
        """The surest of the nearest, each with a voice of its own."""
        candidates = list(islice(self._candidates(), CLOCK_CANDIDATES_MAX))
        latest_ms = max((report.as_of_ms or 0 for _, report in candidates if report), default=0)

        def rank(candidate: tuple[str, ClockReport | None]) -> tuple[bool, bool, float]:
            node, report = candidate
            error_ms = report.error_at(latest_ms) if report else float("inf")
            has_ntp = report is not None and report.as_of_ms is None
            return not self._is_trusted(node), self._is_metered(node), 0 if has_ntp else error_ms

        return sorted(candidates, key=rank)[:CLOCK_WITNESSES_MAX]

    def _candidates(self) -> Iterator[tuple[str, ClockReport | None]]:
        """Nearest first. A neighbour whose status is silent about its clock is worth a question too."""
        mesh = self._mesh
        frontier = sorted(peer for peer in mesh.neighbours if not is_guest(peer))
        found, voices = {mesh.did, *frontier}, set[str]()
        for node in frontier:
            report = clock_report_of(mesh, node)
            may_know = report.is_set if report else node in mesh.neighbours
            if may_know and (voice := self._voice_of(node)) not in voices:
                voices.add(voice)
                yield node, report
            for onward in mesh.chart.place_of(node).links:
                if onward not in found and node in mesh.chart.place_of(onward).links:
                    found.add(onward)
                    frontier.append(onward)

    def _voice_of(self, node: str) -> str:
        """Another owner can enrol any number of nodes, so together they count as one."""
        membership = self._mesh.membership
        return node if membership.same_owner(node, self._mesh.did) else membership.members[node].owner

    def _is_trusted(self, node: str) -> bool:
        mesh = self._mesh
        is_ours = mesh.membership.same_owner(node, mesh.did)
        return is_ours and mesh.setting_of(TRUST_CLOCK, mesh.membership.members[node])

    def _is_metered(self, node: str) -> bool:
        link = self._mesh.neighbours.get(node)
        return link.is_metered if link else self._mesh.chart.is_thin(node)

    def _period_s(self, node: str) -> float:
        """A whole fleet may be asking a lone witness, whose word changes nothing."""
        is_in_vain = len(self._asked) < 2 and not self._is_trusted(node)
        return ASK_RARELY_EVERY_S if is_in_vain or self._is_metered(node) else ASK_EVERY_S
