"""Whether the node can afford an update, and whether this is the time for it."""

from collections.abc import Sequence

from agent_neo.feature import Services
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.metabolism import Metabolism
from agent_neo.metabolism.schedule import DAY_S, Need
from agent_neo.runtime.limits import MIB
from agent_neo.update.release import Release
from agent_neo.update.slots import TRIAL_S

STAGING_BYTES_A_SECOND = 1 * MIB  # a slow card in a slow board
QUIET_S = 900.0  # for a trial to fail, and the old release to be back


class Readiness:
    def __init__(self, services: Services, metabolism: Metabolism, duties: Duties) -> None:
        self._services = services
        self._metabolism = metabolism
        self._duties = duties

    @property
    def is_in_danger(self) -> bool:
        """Then the battery comes first. A halt only makes a trial start again."""
        sleeping, budget = self._metabolism.sleeping, self._metabolism.budget
        is_low = sleeping.energy.plan and sleeping.energy.plan.is_low
        return bool(is_low or sleeping.is_halting or (budget.duty_hold and not budget.pause))

    @property
    def has_slept(self) -> bool:
        return self._metabolism.sleeping.has_slept

    def shortage(self, release: Release | None) -> str | None:
        """Why it cannot afford to install the release and to roll it back, or, with none, to fetch."""
        budget, board, energy = (
            self._metabolism.budget,
            self._metabolism.board,
            self._metabolism.sleeping.energy,
        )
        now = budget.conditions
        if budget.pause:
            return f"it is {budget.pause}"
        if now.battery_gauge_lost:
            return "its battery gauge has stopped answering"
        if now.is_under_voltage:
            return "its supply voltage has dipped"
        if now.temp_c is not None and now.temp_c > budget.thresholds.temp_ceiling_c:
            return "it is too hot"
        if now.on_mains or now.battery_pct is None:
            return None
        busy_s = release.size_bytes / STAGING_BYTES_A_SECOND + 2 * (TRIAL_S + board.boot_s) if release else 0
        floor_pct = max(budget.thresholds.battery_floor_pct, energy.low_pct or 0)
        needed_pct = min(floor_pct + 100 * board.busy_w * busy_s / 3600 / energy.battery_wh, 100)
        if now.battery_pct < needed_pct:
            return f"its battery must reach {needed_pct:.0f}%{' to afford a rollback too' if release else ''}"
        return None

    def clash(self) -> str | None:
        """The duty that a restart would cut into."""
        time_s = self._services.time_s()
        return duty_in_the_way(self._duties.needs(time_s, time_s + DAY_S), time_s)


def duty_in_the_way(needs: Sequence[Need], time_s: float) -> str | None:
    """Where duties leave no gap of `QUIET_S`, one about as long as their longest will do."""
    ordered = sorted((need for need in needs if need.end_s > time_s), key=lambda need: need.start_s)
    gaps_s, free_from_s = [], time_s
    for need in ordered:
        gaps_s.append(max(need.start_s - free_from_s, 0))
        free_from_s = max(free_from_s, need.end_s)
    longest_s = max([*gaps_s, time_s + DAY_S - free_from_s])
    is_clear = not ordered or gaps_s[0] >= min(QUIET_S, longest_s / 2)
    return None if is_clear else ordered[0].name
