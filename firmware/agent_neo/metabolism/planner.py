"""Decides what a node can afford, and when it sleeps. It sees only the past. No I/O and no clock."""

import math
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct, field

from agent_neo.metabolism.charge import Charge
from agent_neo.metabolism.forecast import HOUR_S, Forecast, hours_between
from agent_neo.metabolism.schedule import DAY_S, Need
from agent_neo.metabolism.surplus import JobBar

MEMORY_VERSION = 1
GAUGE_ERROR_PCT = 15.0
SLEEP_S_MAX = 23 * HOUR_S  # some alarms know only the time of day
RESUME_PCT = 5.0  # what was given up comes back only this many points higher

_SURVIVAL_DAYS = 10  # of halted draw, kept under everything else
_SURVIVAL_PCT_MAX = 25.0
_LEAN_DAYS = 15  # more of them, where the sun has hardly paid for the halted board
_RESERVE_SHARE_MAX = 0.6  # or a small battery would never run anything but its first duty
_SPELL_SHARE_KEPT = 0.3  # of a dark spell's duties: jobs leave it, however bright the forecast
_DAYS_KEPT_MAX = 30  # of duties: jobs may have the rest, however dull the forecast
_TOP_ROOM_PCT = 1.0  # jobs may always have the top of the battery, which the sun would overflow
_JITTERS_CLEAR = 4  # jobs stop this far from `low_pct`, so that noise does not halt a duty
_NAP_S_MIN = 120.0
_REST_S_MIN, _REST_S_MAX = HOUR_S, 8 * HOUR_S
_REVIEW_S_MIN, _REVIEW_S_MAX = 30.0, 900.0
_WORK_S_MIN, _BURST_S = 300.0, 900.0  # of jobs: worth going on for, and worth a boot
_LOOK_S_MIN = 1800.0


class Plant(Struct, frozen=True, dict=True):
    """What the planner is told of the hardware. It is told nothing of the panel."""

    battery_wh: float
    idle_w: float
    busy_w: float
    halted_w: float
    boot_s: float
    halt_pct: float  # at this reading nothing runs
    floor_pct: float  # under this reading no job runs
    gauge_error_pct: float = GAUGE_ERROR_PCT  # the most that the gauge may show of an empty battery

    @cached_property
    def boot_w(self) -> float:
        return (self.idle_w + self.busy_w) / 2

    @cached_property
    def boot_wh(self) -> float:
        return self.boot_w * self.boot_s / HOUR_S

    @cached_property
    def halted_day_wh(self) -> float:
        """With two looks at the gauge."""
        return 24 * self.halted_w + 2 * self.boot_wh

    @cached_property
    def low_pct(self) -> float:
        """The reading at which duties stop: what is left must carry the halted board through a dark spell."""
        survival_pct = min(100 * _SURVIVAL_DAYS * self.halted_day_wh / self.battery_wh, _SURVIVAL_PCT_MAX)
        return max(self.halt_pct, self.gauge_error_pct + survival_pct)

    @cached_property
    def break_even_s(self) -> float:
        """The shortest gap that is cheaper halted than idle."""
        if self.halted_w >= self.idle_w:
            return math.inf
        repaid_s = self.boot_s * (self.boot_w - self.halted_w) / (self.idle_w - self.halted_w)
        return max(repaid_s, self.boot_s + _NAP_S_MIN)


class Memory(Struct):
    """All that it has learned, to be kept across a halt."""

    version: int = MEMORY_VERSION
    forecast: Forecast = field(default_factory=Forecast)
    charge: Charge | None = None
    low_for_s: float | None = None  # since a low halt that it has not recovered from
    shed_from: int | None = None  # the first priority that it could not afford
    is_working: bool = False


class Plan(Struct, frozen=True):
    shed: frozenset[str]  # the names of the needs that are due now, and that it cannot afford
    spare_wh: float  # what jobs may take before `review_s`, above the idle board
    wake_s: float | None  # halt now, and have the board started then; None: stay awake
    review_s: float  # if it stays awake, ask again by then
    is_low: bool  # the battery is in danger, so the halt waits for nothing
    days_left: float | None  # until the duties empty the battery, if no more sun came


class Planner:
    """Energy is counted in Wh above `Plant.low_pct`."""

    def __init__(self, plant: Plant, memory: Memory | None = None) -> None:
        self.plant = plant
        self.memory = memory if memory and memory.version == MEMORY_VERSION else Memory()

    def observe(self, now_s: float, gauge_pct: float, spent_wh: float) -> None:
        """`spent_wh` is the node's own reckoning of its draw since the last call, halts and boots too."""
        if not (math.isfinite(gauge_pct) and math.isfinite(spent_wh)):
            return  # one NaN would stay in the memory for good
        memory, plant = self.memory, self.plant
        gauge_pct = min(max(gauge_pct, 0.0), 100.0)
        charge = memory.charge = memory.charge or Charge(math.inf, gauge_pct, gauge_pct)
        since_s, spent_pct = charge.seen_s, 100 * max(spent_wh, 0.0) / plant.battery_wh
        harvest_pct = charge.follow(now_s, gauge_pct, spent_pct, 100 - plant.gauge_error_pct)
        if harvest_pct is None:
            memory.forecast.lose_track()
        else:
            harvest_wh = self._wh(harvest_pct)
            memory.forecast.learn(since_s, now_s, harvest_wh, is_full=charge.is_full, trust=charge.trust)
            if memory.low_for_s is not None:
                memory.low_for_s += now_s - since_s

        if charge.pct <= plant.low_pct or gauge_pct <= plant.halt_pct:
            memory.low_for_s = memory.low_for_s or 0.0
        elif charge.pct >= plant.low_pct + RESUME_PCT:
            memory.low_for_s = None

    def plan(self, now_s: float, needs: Sequence[Need], *, has_work: bool) -> Plan:
        """`needs` are those that touch the next 24 hours. Later days are taken to be alike."""
        memory, plant = self.memory, self.plant
        needs = sorted((need for need in needs if need.end_s > now_s), key=lambda need: need.start_s)
        due = [need for need in needs if need.start_s <= now_s]
        if memory.charge is None:  # no reading yet, so no ground to halt or to spend
            return Plan(frozenset(), 0.0, None, now_s + _REVIEW_S_MIN, False, None)
        stored_wh = self._wh(memory.charge.pct - plant.low_pct)
        daily_wh, awake_s = self._day(now_s, needs)
        days_left = max(stored_wh, 0.0) / daily_wh if daily_wh else None
        if memory.low_for_s is not None:
            memory.is_working = False
            shed = frozenset(need.name for need in due)
            rested_s = self._rest_until_s(now_s, needs, memory.low_for_s, memory.charge.pct)
            return Plan(shed, 0.0, rested_s, now_s + _REVIEW_S_MIN, True, days_left)

        full_wh = self._wh(memory.charge.top_pct - plant.low_pct)
        bars_wh = self._bars_wh(now_s, needs, full_wh)
        memory.shed_from = min((rank for rank, bar in bars_wh.items() if stored_wh < bar), default=None)
        running = [need for need in due if stored_wh >= bars_wh[need.priority]]
        shed = frozenset(need.name for need in due) - {need.name for need in running}
        next_s = now_s if running else self._next_affordable_s(now_s, needs, stored_wh, bars_wh)
        is_needed = next_s - now_s <= plant.break_even_s

        extra_w = sum(need.extra_w for need in running)
        noise_wh = self._wh(_JITTERS_CLEAR * memory.charge.jitter_pct)
        job_bar = self._job_bar(daily_wh, awake_s, full_wh, max([0.0, *bars_wh.values()]) + noise_wh)
        surplus_wh = stored_wh - job_bar.at_wh(now_s, is_up=is_needed)
        work_s = HOUR_S * surplus_wh / (plant.busy_w + extra_w)
        can_work = work_s >= (_WORK_S_MIN if memory.is_working or is_needed else _BURST_S)
        memory.is_working = has_work and can_work

        lasts_s = work_s if can_work else HOUR_S * stored_wh / (plant.idle_w + extra_w)
        edges_s = [need.end_s if need.start_s <= now_s else need.start_s for need in needs]
        review_s = min([now_s + min(max(lasts_s, _REVIEW_S_MIN), _REVIEW_S_MAX), *edges_s])
        spare_wh = surplus_wh - (plant.idle_w + extra_w) * (review_s - now_s) / HOUR_S if can_work else 0.0
        wake_s = None
        if not is_needed and not memory.is_working:
            if has_work:
                next_s = self._next_surplus_s(now_s, next_s, stored_wh, job_bar)
            wake_s = next_s - plant.boot_s
        return Plan(shed, max(spare_wh, 0.0), wake_s, review_s, False, days_left)

    def _wh(self, pct: float) -> float:
        return pct * self.plant.battery_wh / 100

    def _day(self, now_s: float, needs: Sequence[Need]) -> tuple[float, float]:
        """The Wh that a day of these needs costs, and its seconds awake. They are in order of start."""
        plant, break_even_s = self.plant, self.plant.break_even_s
        awake_s = extra_ws = boots = 0.0
        up_until_s = -math.inf
        for need in needs:
            start_s, end_s = max(need.start_s, now_s), min(need.end_s, now_s + DAY_S)
            extra_ws += need.extra_w * max(end_s - start_s, 0.0)
            if start_s - up_until_s >= break_even_s:
                boots, up_until_s = boots + 1, start_s
            if end_s > up_until_s:
                awake_s, up_until_s = awake_s + end_s - up_until_s, end_s
        drawn_ws = plant.idle_w * awake_s + plant.halted_w * (DAY_S - awake_s) + extra_ws
        return drawn_ws / HOUR_S + boots * plant.boot_wh, awake_s

    def _bars_wh(self, now_s: float, needs: Sequence[Need], full_wh: float) -> dict[int, float]:
        """For each priority, the charge under which it gives way to survival and to the more important."""
        memory, halted_wh, most_wh = self.memory, self.plant.halted_day_wh, _RESERVE_SHARE_MAX * full_wh
        lean_wh = min(_LEAN_DAYS * halted_wh, self._wh(_SURVIVAL_PCT_MAX))
        lean_wh *= memory.forecast.leanness(halted_wh)
        bars_wh = {}
        for priority in {need.priority for need in needs}:
            bars_wh[priority], reserve_wh = 0.0, lean_wh
            if betters := [need for need in needs if need.priority < priority]:
                daily_wh = self._day(now_s, betters)[0]
                reserve_wh += self._above_halted_wh(daily_wh) * memory.forecast.dark_days(daily_wh)
            if betters or lean_wh:
                # Squeezed into the battery, not cut off, so that the priorities stay apart.
                bars_wh[priority] = most_wh * -math.expm1(-reserve_wh / most_wh)
                if memory.shed_from is not None and priority >= memory.shed_from:
                    bars_wh[priority] += self._wh(RESUME_PCT)
        return bars_wh

    def _above_halted_wh(self, daily_wh: float) -> float:
        """The halted draw has its own reserve, under `low_pct`."""
        return max(daily_wh - 24 * self.plant.halted_w, 0.0)

    def _job_bar(self, daily_wh: float, awake_s: float, full_wh: float, kept_wh: float) -> JobBar:
        plant, forecast = self.plant, self.memory.forecast
        spell_wh = _SPELL_SHARE_KEPT * forecast.dark_days(daily_wh) * daily_wh
        floor_wh = self._wh(plant.floor_pct - plant.low_pct)
        windows_wh = plant.busy_w * awake_s / HOUR_S
        return JobBar(
            forecast,
            plant.busy_w,
            least_wh=max(kept_wh, floor_wh, min(spell_wh, _RESERVE_SHARE_MAX * full_wh)),
            most_wh=_DAYS_KEPT_MAX * self._above_halted_wh(daily_wh),
            top_wh=full_wh - self._wh(_TOP_ROOM_PCT),
            last_surplus_wh=min(max(forecast.last_day_wh - daily_wh, 0.0), windows_wh),
            dull_surplus_wh=min(max(forecast.dull_day_wh - daily_wh, 0.0), windows_wh),
        )

    def _next_affordable_s(
        self, now_s: float, needs: Sequence[Need], stored_wh: float, bars_wh: dict[int, float]
    ) -> float:
        """Hopeful, since a boot in vain costs less than a missed duty."""
        next_s = now_s + SLEEP_S_MAX
        for need in needs:
            if need.start_s >= next_s:
                break
            if stored_wh >= bars_wh[need.priority]:
                return need.start_s
            look_s = max(need.start_s, now_s + _REST_S_MIN)
            while look_s < min(need.end_s, next_s):
                if stored_wh + self.memory.forecast.bright_wh(now_s, look_s) >= bars_wh[need.priority]:
                    next_s = look_s
                look_s += _REST_S_MIN
        return next_s

    def _next_surplus_s(self, now_s: float, until_s: float, stored_wh: float, job_bar: JobBar) -> float:
        """When a bright day would have made enough for a burst of jobs."""
        forecast = self.memory.forecast
        burst_wh = self.plant.busy_w * _BURST_S / HOUR_S
        soonest_s = now_s + max(_LOOK_S_MIN, self.plant.break_even_s)
        if not forecast.is_known:  # it has yet to find out when the sun shines
            until_s = min(until_s, soonest_s + HOUR_S)
        for hour, start_s, end_s in hours_between(now_s, until_s):
            stored_wh += forecast.bright_w[hour] * (end_s - start_s) / HOUR_S
            is_worth_a_look = end_s >= soonest_s and stored_wh >= job_bar.least_wh + burst_wh
            if is_worth_a_look and stored_wh >= job_bar.at_wh(end_s, is_up=False) + burst_wh:
                return end_s
        return until_s

    def _rest_until_s(self, now_s: float, needs: Sequence[Need], low_for_s: float, pct: float) -> float:
        """Each rest is as long as all before it, so a dim morning costs a handful of boots."""
        if low_for_s >= DAY_S and pct < (self.plant.gauge_error_pct + self.plant.low_pct) / 2:
            return now_s + SLEEP_S_MAX  # half of the last reserve is gone, and boots would take the rest
        rested_s = now_s + min(max(low_for_s, _REST_S_MIN), _REST_S_MAX)
        starts_s = (
            max(need.start_s - self.plant.boot_s, rested_s) for need in needs if need.end_s > rested_s
        )
        return min(next(starts_s, math.inf), now_s + SLEEP_S_MAX)
