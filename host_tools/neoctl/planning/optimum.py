"""The best that a station could do if it knew the weather: a linear program, with coverage before work."""

import math
from itertools import pairwise
from typing import NamedTuple

import highspy

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.runtime.errors import NeoError
from neoctl.planning.station import Station
from neoctl.planning.year import Year

# A Wh can be turned into little more than one of work, so these weights order the aims strictly.
_DUTY_WORTH, _WAIVER_COST = 60.0, 2.0


class _Span(NamedTuple):
    """A time in which neither the weather nor the duty changes."""

    end_s: float
    hours: float
    harvest_w: float
    efficiency: float
    on_duty: bool


class _Columns(NamedTuple):
    awake: int  # the share of the span
    work_wh: int
    boots: int
    waived_wh: int  # of the halted draw
    battery_wh: int


def run_optimum(station: Station) -> Year:
    """It may split a span freely and pay for part of a boot, so it is a bound and not a schedule."""
    plant, spans = station.plant, _spans(station)
    program, chosen = _Program(), list[_Columns]()
    boot_wh = max(plant.boot_w - plant.halted_w, 0.0) * plant.boot_s / HOUR_S
    shortest_h = min((end_s - start_s for start_s, end_s in station.duties), default=HOUR_S) / HOUR_S
    duty_hour_wh = plant.idle_w + station.duty_w + boot_wh / shortest_h
    # A flat battery pays nothing. Where none can avoid that, the bound must allow for it at any time.
    least_dark_s = _dark_even_if_halted_s(station)
    waivable_w = plant.halted_w if least_dark_s else 0.0
    awake, battery = program.column(1, low=1), program.column(plant.battery_wh, low=plant.battery_wh)
    for span in spans:
        now = _Columns(
            awake=program.column(1, worth=_DUTY_WORTH * duty_hour_wh * span.hours * span.on_duty),
            work_wh=program.column(math.inf, worth=1),
            boots=program.column(1),
            waived_wh=program.column(waivable_w * span.hours, worth=-_WAIVER_COST),
            battery_wh=program.column(plant.battery_wh),
        )
        program.at_most(0, {now.work_wh: 1, now.awake: -station.jobs_w(on_duty=span.on_duty) * span.hours})
        program.at_most(0, {now.awake: 1, awake: -1, now.boots: -1})
        load = {now.awake: _waking_wh(station, span), now.work_wh: 1, now.boots: boot_wh, now.waived_wh: -1}
        free_wh = (span.harvest_w - plant.halted_w) * span.hours
        # A shortfall comes out of the battery whole, and a surplus goes in at a loss: the lesser holds.
        for rate in (1.0, span.efficiency) if free_wh > 0 else (1.0,):
            terms = {column: rate * wh for column, wh in load.items()}
            program.at_most(rate * free_wh, terms | {now.battery_wh: 1, battery: -1})
        awake, battery = now.awake, now.battery_wh
        chosen.append(now)

    values, year, boots = program.maximize(), Year(station), 0.0
    for span, columns in zip(spans, chosen, strict=True):
        share, work_wh, booted, waived_wh, _ = (max(values[column], 0.0) for column in columns)
        load_wh = plant.halted_w * span.hours + share * _waking_wh(station, span) + work_wh + booted * boot_wh
        load_w = (load_wh - waived_wh) / span.hours
        doing = share, share * span.on_duty, work_wh / span.hours
        if not year.draw(span.end_s, load_w, *doing):  # the solver's rounding overdrew an empty battery
            year.draw(span.end_s, span.harvest_w, *doing)
        boots += booted
    year.boots, year.dark_s = round(boots), least_dark_s
    return year


def _dark_even_if_halted_s(station: Station) -> float:
    year = Year(station)
    while not year.is_over:
        year.halt(year.end_s)
    return year.dark_s


def _waking_wh(station: Station, span: _Span) -> float:
    return (station.plant.idle_w + station.duty_w * span.on_duty - station.plant.halted_w) * span.hours


def _spans(station: Station) -> list[_Span]:
    starts_s, ends_s = ({slot[side] for slot in station.duties} for side in (0, 1))
    edges_s = sorted({*range(0, station.hours * HOUR_S + 1, HOUR_S), *starts_s, *ends_s})
    spans: list[_Span] = []
    on_duty = False
    for start_s, end_s in pairwise(edges_s):
        on_duty = start_s in starts_s or (on_duty and start_s not in ends_s)
        hour, hours = int(start_s // HOUR_S), (end_s - start_s) / HOUR_S
        harvest_w = station.harvest_w[hour]
        if spans and harvest_w == spans[-1].harvest_w == 0 and on_duty == spans[-1].on_duty:
            hours += spans.pop().hours  # a night is one span
        spans.append(_Span(end_s, hours, harvest_w, station.efficiency[hour], on_duty))
    return spans


class _Program:
    def __init__(self) -> None:
        self._columns: list[tuple[float, float, float]] = []
        self._limits: list[float] = []
        self._starts = [0]
        self._indexes: list[int] = []
        self._factors: list[float] = []

    def column(self, high: float, *, low: float = 0.0, worth: float = 0.0) -> int:
        self._columns.append((low, high, worth))
        return len(self._columns) - 1

    def at_most(self, limit: float, terms: dict[int, float]) -> None:
        self._limits.append(limit)
        self._indexes += terms
        self._factors += terms.values()
        self._starts.append(len(self._indexes))

    def maximize(self) -> list[float]:
        model = highspy.HighsLp()
        model.sense_ = highspy.ObjSense.kMaximize
        model.num_col_, model.num_row_ = len(self._columns), len(self._limits)
        model.col_lower_, model.col_upper_, model.col_cost_ = map(list, zip(*self._columns, strict=True))
        model.row_lower_, model.row_upper_ = [-math.inf] * len(self._limits), self._limits
        matrix = model.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_, matrix.value_ = self._starts, self._indexes, self._factors
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        solver.setOptionValue("output_flag", False)
        solver.passModel(model)
        solver.run()
        if (status := solver.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise NeoError(
                f"No optimum was found ({solver.modelStatusToString(status)}). Try another policy."
            )
        return list(solver.getSolution().col_value)
