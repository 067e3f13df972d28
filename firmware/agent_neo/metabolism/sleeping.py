"""When the board halts: between duties, on a low battery, and at a long press of its button."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import NamedTuple

from agent_neo.feature import Services
from agent_neo.hardware.board import Board
from agent_neo.hardware.machine import Power
from agent_neo.mesh.signal import is_guest
from agent_neo.metabolism.budget import Budget
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.energy import REVIEW_EVERY_S, Energy
from agent_neo.metabolism.halting import Halting
from agent_neo.metabolism.lingering import PASSING_ON, Lingering
from agent_neo.metabolism.notebook import Notebook
from agent_neo.metabolism.planner import SLEEP_S_MAX, Plan
from agent_neo.metabolism.report import Rhythm, report_of
from agent_neo.metabolism.schedule import DAY_S, MEETING, MEETING_PRIORITY, Need
from agent_neo.metabolism.settings import LINGER_S, MEET, SLEEP, site_of

BY_BUTTON = "halted by its button"
STOPPED = "stopped"
RESTING, SAVING = "asleep between duties", "asleep to save its battery"
BUTTON_HALT_S = 3600.0  # long enough to change a card or a battery
WIND_DOWN_S = 20.0  # for a stopped duty to close its file
WORK_OFFERED_S = 10.0
LATE_START_S = 600.0


class _Stay(NamedTuple):
    reason: str
    ask_again_s: float = REVIEW_EVERY_S


class _Go(NamedTuple):
    reason: str
    wake_s: float | None


class Sleeping:
    def __init__(
        self,
        services: Services,
        board: Board,
        power: Power,
        budget: Budget,
        duties: Duties,
        notebook: Notebook,
        halting: Halting,
    ) -> None:
        self.is_clock_set: Callable[[], bool] = lambda: True
        self.has_jobs: Callable[[], bool] = lambda: False
        self.energy = Energy(board, notebook, services.time_s())
        self.awake_because = "it has no wake device"
        self.days_left: float | None = None
        self.rhythm: Rhythm | None = None
        self._services = services
        self._board = board
        self._power = power
        self._budget = budget
        self._duties = duties
        self._halting = halting
        self._last_halt, notebook.halt = notebook.halt, None
        until_s = self._last_halt and self._last_halt.until_s
        was_planned = bool(until_s and -board.boot_s - 2 <= services.time_s() - until_s <= LATE_START_S)
        self.has_slept = was_planned and bool(self._last_halt and self._last_halt.reason in (RESTING, SAVING))
        self._lingering = Lingering(services, notebook, was_planned=was_planned)
        # A first start, or one ahead of the alarm, is a person's doing. They may have a wrong gauge to mend.
        is_attended = notebook.saved_s is None or bool(
            self._last_halt and not was_planned and services.time_s() < (until_s or math.inf)
        )
        self._attended_s = services.clock.now_s() if is_attended else -math.inf
        self._offered_s = self._tried_s = -math.inf
        self._urgent_since_s: float | None = None
        self._is_button_held = self._sleeps = False
        self._going: asyncio.Task[None] | None = None
        self._seen: tuple[object, ...] = ()
        self._reviewing = services.scheduler.alarm("Planning", self._review)

    def review_soon(self) -> None:
        self._reviewing.within(0)

    def watch(self) -> None:
        """Cheap, for every reading and every change in the fleet."""
        self._lingering.watch()
        budget, revision = self._budget, self._services.settings.revision
        pct = budget.conditions.battery_pct
        seen = (revision, budget.state, budget.duty_hold, self.is_clock_set(), pct is None or round(pct))
        if seen != self._seen:
            self._seen = seen
            self.review_soon()

    def work_offered(self) -> None:
        self._offered_s = self._services.clock.now_s()

    def halt_by_button(self) -> None:
        self._is_button_held = True
        self.review_soon()

    @property
    def is_halting(self) -> bool:
        return self._is_button_held or self._halting.halt is not None

    def hold(self, duty: str) -> str | None:
        """Why it may not run now."""
        if self.energy.plan and self._services.time_s() >= self.energy.plan.review_s:
            self._plan()  # a slot has just begun
        if self._is_button_held:
            return BY_BUTTON
        plan = self.energy.plan
        if self._budget.duty_hold or not plan:
            return self._budget.duty_hold
        if plan.is_low:
            return "the battery was low"
        return "the battery was kept for later duties" if duty in plan.shed else None

    def why_off(self, time_s: float) -> str:
        halt = self._last_halt
        if halt is None:
            return "the node lost power or crashed, up to five minutes into this gap"
        if halt.until_s is None or time_s <= halt.until_s + self._board.boot_s + LATE_START_S:
            return f"the node was {halt.reason}"
        return "the node did not wake when it should have, and may have had no power"

    def _review(self) -> None:
        self._reviewing.within(REVIEW_EVERY_S)
        verdict, now_s = self._decide(self._plan()), self._services.clock.now_s()
        self._duties.reconsider()
        if isinstance(verdict, _Stay):
            self.awake_because = verdict.reason
            self._reviewing.within(verdict.ask_again_s)
        is_too_soon = (
            self._halting.fault and now_s - self._tried_s < REVIEW_EVERY_S and not self._is_button_held
        )
        if is_too_soon or (self._going and not self._going.done()):
            return
        if isinstance(verdict, _Go):
            self._attempt(self._go_down(verdict))
        elif self._halting.fault:
            self._attempt(self._halting.try_alarm())

    def _attempt(self, work: Coroutine[None, None, None]) -> None:
        self._tried_s = self._services.clock.now_s()
        self._going = self._services.scheduler.spawn("Halting", work)

    async def _go_down(self, go: _Go) -> None:
        def is_still_wanted() -> bool:
            again = self._decide(self._plan())
            return isinstance(again, _Go) and (again.wake_s or math.inf) >= (go.wake_s or 0) - REVIEW_EVERY_S

        pct = self._budget.conditions.battery_pct
        await self._halting.go_down(*go, pct, is_still_wanted)
        if go.reason == BY_BUTTON:
            self._is_button_held = False
        self.awake_because = "it cannot halt" if self._halting.fault else "its halt was called off"

    def _plan(self) -> list[Need]:
        conditions, time_s = self._budget.conditions, self._services.time_s()
        needs, pct = self._duties.needs(time_s, time_s + DAY_S), conditions.battery_pct
        has_battery = pct is not None or conditions.battery_gauge_lost or self._board.battery_wh
        self.rhythm, self.energy.plan = None, None
        if conditions.on_mains or not has_battery:
            self.days_left = None
            return needs
        limits = self._budget.thresholds
        self.days_left = None if pct is None else self.energy.days_left_awake(pct, limits, needs)
        if not self._power.can_wake:
            return needs
        sleeps = self._services.mesh.setting(SLEEP) and bool(
            self._duties.reports() or self._budget.is_under_floor or conditions.battery_gauge_lost
        )
        needs = sorted([*needs, *self._meetings(time_s)], key=lambda need: need.start_s)
        plan = self.energy.review(time_s, conditions, limits, needs, has_work=self.has_work(), sleeps=sleeps)
        self._reviewing.within(max(plan.review_s - time_s, 0.05))
        self._sleeps = sleeps
        if sleeps or plan.is_low:
            self.days_left = plan.days_left
        # Even with no duty yet, since the host that gives it one may be gone before it says so.
        if self._services.mesh.setting(SLEEP) or plan.is_low:
            self.rhythm = self._rhythm(needs, time_s)
        return needs

    def _decide(self, needs: list[Need]) -> _Stay | _Go:
        plan, time_s, now_s = self.energy.plan, self._services.time_s(), self._services.clock.now_s()
        is_urgent = self._is_button_held or bool(plan and plan.is_low)
        self._urgent_since_s = (self._urgent_since_s or now_s) if is_urgent else None
        if self._services.must_finish():
            return _Stay("it is in the middle of an update", 1)
        if self._duties.is_busy and now_s - (self._urgent_since_s or now_s) < WIND_DOWN_S:
            self._lingering.note_needed()
            return _Stay("a duty is running", 1 if is_urgent else REVIEW_EVERY_S)
        if self._is_button_held:
            soonest_s = time_s + BUTTON_HALT_S
            starts = (max(n.start_s - self._board.boot_s, soonest_s) for n in needs if n.end_s > soonest_s)
            wake_s = min([*starts, time_s + SLEEP_S_MAX])
            return _Go(BY_BUTTON, wake_s if self._power.can_wake else None)
        if plan is None:
            return _Stay("it is not on a battery" if self._power.can_wake else "it has no wake device")
        if plan.is_low and plan.wake_s is not None:
            if now_s - self._attended_s < self._services.mesh.setting(LINGER_S):
                return _Stay("it has just been started, though its battery is low", 5)
            return _Go(f"halted for a low battery, under {self.energy.low_pct:.0f}%", plan.wake_s)
        if stay := self._why_needed(plan, needs, time_s):
            self._lingering.note_needed()
            return stay
        if reason := self._lingering.reason(is_clock_set=self.is_clock_set(), has_surplus=plan.spare_wh > 0):
            return _Stay(
                reason, 1 if reason == PASSING_ON else max(self._services.mesh.setting(LINGER_S) / 10, 1)
            )
        assert plan.wake_s is not None
        is_skipping = any(n.start_s < plan.wake_s and n.name != MEETING for n in needs)
        return _Go(SAVING if is_skipping else RESTING, plan.wake_s)

    def _why_needed(self, plan: Plan, needs: list[Need], time_s: float) -> _Stay | None:
        if not self._sleeps:
            return _Stay("it has no duties" if self._services.mesh.setting(SLEEP) else "`sleep` is off")
        if self._budget.pause:
            return _Stay(f"it is {self._budget.pause}")
        if plan.wake_s is not None and plan.wake_s - time_s >= self._halting.shortest_s + 1:
            return None
        if self.has_work() and plan.spare_wh > 0:
            return _Stay("it has jobs, and charge to spare", WORK_OFFERED_S)
        is_open = any(need.start_s <= time_s for need in needs)
        return _Stay("a window is open" if is_open else "the next window is too near for a halt")

    def has_work(self) -> bool:
        was_offered = self._services.clock.now_s() - self._offered_s < WORK_OFFERED_S
        return was_offered or self._duties.has_backlog or self.has_jobs()

    def _meetings(self, time_s: float, span_s: float = DAY_S) -> list[Need]:
        mesh = self._services.mesh
        site = site_of(self._services.settings, mesh.member)
        slots = (slot for one in mesh.setting(MEET) for slot in one.slots(site, time_s, time_s + span_s))
        return [Need(MEETING, *slot, priority=MEETING_PRIORITY) for slot in sorted(slots)]

    def _rhythm(self, needs: list[Need], time_s: float) -> Rhythm:
        """A neighbour that never sleeps will hear each return. Others can count only on the meetings."""
        mesh = self._services.mesh
        reports = (report_of(mesh, peer) for peer in mesh.neighbours if not is_guest(peer))
        if any(report and report.rhythm is None for report in reports):
            return Rhythm()
        coming = [need for need in self._meetings(time_s, 2 * DAY_S) or needs if need.start_s > time_s]
        start_s, end_s = coming[0][1:3] if coming else (time_s + DAY_S, time_s + DAY_S)
        return Rhythm(meeting_ms=(round(start_s * 1000), round(end_s * 1000)))
