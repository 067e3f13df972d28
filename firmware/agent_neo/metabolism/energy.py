"""Keeps the planner informed of what the node draws, and holds jobs to its plan. No I/O and no clock."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from agent_neo.hardware.board import Board
from agent_neo.metabolism.budget import Thresholds
from agent_neo.metabolism.conditions import Conditions
from agent_neo.metabolism.notebook import Notebook
from agent_neo.metabolism.planner import SLEEP_S_MAX, Plan, Planner, Plant
from agent_neo.metabolism.schedule import DAY_S, Need

REVIEW_EVERY_S = 60.0
BLIND_SUN_SHARE = 0.5
BLIND_REST_S = 8 * 3600.0


class Energy:
    def __init__(self, board: Board, notebook: Notebook, time_s: float) -> None:
        self.plan: Plan | None = None
        self._board = board
        self._notebook = notebook
        self._planner: Planner | None = None
        self._duties_w = 0.0
        self._spare_wh = 0.0
        self._has_gauge = True
        self._reviewed_s = notebook.saved_s or time_s
        off_s = max(time_s - (notebook.saved_s or time_s) - board.boot_s, 0)
        self._unreported_wh = (
            board.halted_w * off_s + (board.idle_w + board.busy_w) / 2 * board.boot_s
        ) / 3600

    @property
    def battery_wh(self) -> float:
        """Unless told, a day of idling: small enough to be safe."""
        return self._board.battery_wh or 24 * self._board.idle_w

    @property
    def low_pct(self) -> float | None:
        """The reading at which it halts."""
        return self._planner.plant.low_pct if self._planner else None

    @property
    def shortfall(self) -> str | None:
        """Why no job may run."""
        if not self.plan or self._spare_wh > 0:
            return None
        return "its charge is reserved for its duties" if self._has_gauge else "it cannot tell its charge"

    def count(self, passed_s: float, conditions: Conditions) -> None:
        board = self._board
        working_w = (board.busy_w - board.idle_w) * conditions.cpu_busy_pct / 100
        self._unreported_wh += (board.idle_w + working_w + self._duties_w) * passed_s / 3600

    def spend_on_job(self, energy_wh: float) -> None:
        self._spare_wh -= energy_wh

    def review(
        self,
        time_s: float,
        now: Conditions,
        limits: Thresholds,
        needs: Sequence[Need],
        *,
        has_work: bool,
        sleeps: bool,
    ) -> Plan:
        planner, spent_wh, self._unreported_wh = self._planner_for(limits), self._unreported_wh, 0.0
        self._has_gauge = now.battery_pct is not None
        if now.battery_pct is not None:
            self._notebook.battery_pct = now.battery_pct
            planner.observe(time_s, now.battery_pct, spent_wh)
            plan = planner.plan(time_s, needs, has_work=has_work)
        elif now.battery_gauge_lost and self._reckon(time_s, spent_wh, needs) <= planner.plant.low_pct:
            rested = self._by_the_clock(time_s + BLIND_REST_S, needs)
            wake_s = min(rested.wake_s or time_s + BLIND_REST_S, time_s + SLEEP_S_MAX)
            plan = Plan(
                frozenset(need.name for need in needs), 0.0, wake_s, time_s + REVIEW_EVERY_S, True, 0.0
            )
        else:
            plan = self._by_the_clock(time_s, needs)
        self._reviewed_s = time_s
        if not (sleeps or plan.is_low):  # the plan counts on halts, so only the thresholds apply
            plan = replace(plan, shed=frozenset(), spare_wh=math.inf, wake_s=None)
        due = (need for need in needs if need.start_s <= time_s < need.end_s and need.name not in plan.shed)
        self._duties_w = sum(need.extra_w for need in due)
        self._spare_wh = plan.spare_wh
        self.plan = plan
        return plan

    def days_left_awake(self, pct: float, limits: Thresholds, needs: Sequence[Need]) -> float:
        """For a node that never halts, if no more sun came."""
        duties_wh = sum(need.extra_w * (need.end_s - need.start_s) for need in needs) / 3600
        left_wh = self.battery_wh * max(pct - limits.battery_halt_pct, 0) / 100
        return left_wh / (24 * self._board.idle_w + duties_wh)

    def _reckon(self, time_s: float, spent_wh: float, needs: Sequence[Need]) -> float:
        """With no gauge, it counts down, and credits the sun with a part of what its days cost."""
        board, notebook = self._board, self._notebook
        needs_ws = sum((board.idle_w + n.extra_w) * min(n.end_s - n.start_s, DAY_S) for n in needs)
        halted_wh = 2 * 24 * board.halted_w  # twice, to cover boots
        daily_wh = BLIND_SUN_SHARE * min(needs_ws / 3600, 24 * board.busy_w) + halted_wh
        gained_wh = daily_wh * min(max(time_s - self._reviewed_s, 0) / DAY_S, 1)
        before_pct = 50.0 if notebook.battery_pct is None else notebook.battery_pct
        notebook.battery_pct = min(max(before_pct + 100 * (gained_wh - spent_wh) / self.battery_wh, 0), 100)
        return notebook.battery_pct

    def _planner_for(self, limits: Thresholds) -> Planner:
        board = self._board
        plant = Plant(
            *(self.battery_wh, board.idle_w, board.busy_w, board.halted_w, board.boot_s),
            halt_pct=limits.battery_halt_pct,
            floor_pct=limits.battery_floor_pct,
            gauge_error_pct=limits.gauge_error_pct,
        )
        if not self._planner or self._planner.plant != plant:
            self._planner = Planner(plant, self._notebook.planner)
            self._notebook.planner = self._planner.memory
        return self._planner

    def _by_the_clock(self, time_s: float, needs: Sequence[Need]) -> Plan:
        edges = [edge for need in needs for edge in (need.start_s, need.end_s) if edge > time_s]
        starts = [need.start_s - self._board.boot_s for need in needs if need.end_s > time_s]
        wake_s = min([*starts, time_s + SLEEP_S_MAX])
        review_s = min([*edges, time_s + REVIEW_EVERY_S])
        return Plan(frozenset(), 0.0, wake_s if wake_s > time_s else None, review_s, False, None)
