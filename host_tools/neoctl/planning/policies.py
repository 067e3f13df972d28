"""Ways to run a station through its year. None of these sees the future, and jobs are always waiting."""

from typing import NamedTuple

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.metabolism.planner import Planner
from agent_neo.metabolism.schedule import DAY_S, Need
from neoctl.planning.station import DUTY, Station
from neoctl.planning.year import Year

_STEP_S = 900.0  # between two readings of a policy that has no plan


class Thresholds(NamedTuple):
    duties_pct: float = 20.0
    jobs_pct: float = 80.0


class _Agenda:
    """A station's needs, for a time that only goes forward."""

    def __init__(self, station: Station) -> None:
        self._later = station.needs[::-1]
        self._near: list[Need] = []

    def within(self, now_s: float, span_s: float) -> list[Need]:
        while self._later and self._later[-1].start_s < now_s + span_s:
            self._near.append(self._later.pop())
        self._near = [need for need in self._near if need.end_s > now_s]
        return self._near


def run_planner(station: Station, *, has_work: bool = True) -> Year:
    """The node's own planner, which is shown the gauge only while the board is up."""
    year, planner, agenda = Year(station), Planner(station.plant), _Agenda(station)
    told_wh = 0.0
    while not year.is_over:
        now_s, needs = year.now_s, agenda.within(year.now_s, DAY_S)
        planner.observe(now_s, year.gauge_pct(), year.spent_wh - told_wh)
        told_wh = year.spent_wh
        plan = planner.plan(now_s, needs, has_work=has_work)
        if plan.wake_s is None:
            running = [need for need in needs if need.start_s <= now_s and need.name not in plan.shed]
            _serve(year, plan.review_s, running, has_work * plan.spare_wh * HOUR_S / (plan.review_s - now_s))
        else:
            year.halt(plan.wake_s)
            year.boot()
    return year


def run_duties_alone(station: Station) -> Year:
    """Down to the planner's last reserve, with no jobs, meetings or boots: a quick bound on its coverage."""
    year, plant = Year(station), station.plant
    for start_s, end_s in station.duties:
        year.halt(start_s)
        while year.now_s < end_s:
            until_s = min(year.now_s + _STEP_S, end_s)
            if year.gauge_pct() > plant.low_pct:
                year.run(until_s, plant.idle_w + station.duty_w, on_duty=True)
            else:
                year.halt(until_s)
    return year


def run_thresholds(station: Station, thresholds: Thresholds) -> Year:
    """Duties above one charge, and jobs above another. It reads the gauge even while halted, at no cost."""
    year, agenda, plant = Year(station), _Agenda(station), station.plant
    is_up = True
    while not year.is_over:
        now_s, gauge_pct = year.now_s, year.gauge_pct()
        needs = agenda.within(now_s, _STEP_S + plant.boot_s) if gauge_pct > thresholds.duties_pct else []
        can_work = gauge_pct > max(thresholds)
        wake_s = needs[0].start_s - plant.boot_s if needs else now_s + _STEP_S
        if not can_work and wake_s > now_s:
            year.halt(wake_s)
            is_up = False
        elif is_up:
            _step(year, needs, can_work)
        else:
            year.boot()
            is_up = True
    return year


def run_always_on(station: Station, thresholds: Thresholds) -> Year:
    """Never halts, as under cron. It does keep jobs to the upper threshold."""
    year, agenda = Year(station), _Agenda(station)
    while not year.is_over:
        _step(year, agenda.within(year.now_s, _STEP_S), year.gauge_pct() > thresholds.jobs_pct)
    return year


def _step(year: Year, needs: list[Need], can_work: bool) -> None:
    now_s = year.now_s
    edges_s = [need.end_s if need.start_s <= now_s else need.start_s for need in needs]
    running = [need for need in needs if need.start_s <= now_s]
    _serve(year, min([now_s + _STEP_S, *edges_s]), running, year.plant.busy_w * can_work)


def _serve(year: Year, until_s: float, running: list[Need], allowed_w: float) -> None:
    draw_w, on_duty = year.plant.idle_w, False
    for need in running:
        draw_w += need.extra_w
        on_duty |= need.name == DUTY
    year.run(until_s, draw_w, min(allowed_w, year.station.jobs_w(on_duty=on_duty)), on_duty=on_duty)
