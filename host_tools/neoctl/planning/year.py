"""The physics of a station's year, and the accounts of it. A policy drives it."""

from msgspec import Struct

from agent_neo.metabolism.forecast import HOUR_S
from neoctl.planning.station import Station

RESTART_PCT = 10.0  # after a flat battery, the power board starts the node at this true charge


class Outcome(Struct, frozen=True):
    coverage: float
    brownouts: int  # times that the power failed under a running board
    dark_hours: float  # from a flat battery until the node can start again
    work_wh: float
    missed_hours: float
    boots: int
    lowest_pct: float


class Year:
    """Begins awake, with a full battery. The lists have one entry for each hour."""

    def __init__(self, station: Station) -> None:
        self.station, self.plant = station, station.plant
        self.now_s, self.end_s = 0.0, station.hours * HOUR_S
        self.charge_wh = self.lowest_wh = self.plant.battery_wh
        self.brownouts = self.boots = 0
        self.dark_s = 0.0
        self.spent_wh = 0.0  # as the node would reckon it
        self.awake_s = [0.0] * station.hours
        self.covered_s = [0.0] * station.hours
        self.work_wh = [0.0] * station.hours
        self.battery_wh = [0.0] * station.hours  # at the hour's end
        self._read = station.gauge.reader()

    @property
    def is_over(self) -> bool:
        return self.now_s >= self.end_s

    def gauge_pct(self) -> float:
        return self._read(self.charge_wh / self.plant.battery_wh)

    def run(self, until_s: float, draw_w: float, jobs_w: float = 0.0, *, on_duty: bool = False) -> None:
        """Awake. After a brown-out it returns when the node is up again."""
        if not self.draw(until_s, draw_w + jobs_w, 1.0, on_duty, jobs_w):
            self.brownouts += 1
            self._lie_dark()
            self.boot()

    def halt(self, until_s: float) -> None:
        if not self.draw(until_s, self.plant.halted_w):
            self._lie_dark()

    def boot(self) -> None:
        while not self.is_over:
            self.boots += 1
            if self.draw(self.now_s + self.plant.boot_s, self.plant.boot_w, 1.0):
                return
            self.brownouts += 1
            self._lie_dark()

    def draw(
        self, until_s: float, load_w: float, awake: float = 0.0, covered: float = 0.0, jobs_w: float = 0.0
    ) -> bool:
        """The panel feeds the load first. False if the battery ran flat, and then time stops there."""
        harvest_w, efficiency = self.station.harvest_w, self.station.efficiency
        until_s, has_power = min(until_s, self.end_s), True
        while has_power and self.now_s < until_s:
            hour = int(self.now_s // HOUR_S)
            end_s = min((hour + 1) * HOUR_S, until_s)
            net_w = harvest_w[hour] - load_w
            if net_w >= 0:
                gain_wh = net_w * efficiency[hour] * (end_s - self.now_s) / HOUR_S
                self.charge_wh = min(self.charge_wh + gain_wh, self.plant.battery_wh)
            else:
                if (flat_s := self.now_s - HOUR_S * self.charge_wh / net_w) < end_s:
                    end_s, has_power = flat_s, False
                self.charge_wh = max(self.charge_wh + net_w * (end_s - self.now_s) / HOUR_S, 0.0)
                self.lowest_wh = min(self.lowest_wh, self.charge_wh)
            span_s, self.now_s = end_s - self.now_s, end_s
            self.spent_wh += load_w * span_s / HOUR_S
            self.battery_wh[hour] = self.charge_wh
            if awake:
                self.awake_s[hour] += awake * span_s
                self.covered_s[hour] += covered * span_s
                self.work_wh[hour] += jobs_w * span_s / HOUR_S
        return has_power

    def _lie_dark(self) -> None:
        began_s = self.now_s
        while not self.is_over:
            hour_end_s = (self.now_s // HOUR_S + 1) * HOUR_S
            self.draw(hour_end_s, self.plant.halted_w)
            self.now_s = hour_end_s
            if self.charge_wh >= self.plant.battery_wh * RESTART_PCT / 100:
                break
        self.dark_s += self.now_s - began_s

    def outcome(self) -> Outcome:
        due_s = sum(end_s - start_s for start_s, end_s in self.station.duties)
        missed_s = max(due_s - sum(self.covered_s), 0.0)
        return Outcome(
            coverage=round(1 - missed_s / due_s, 6) if due_s else 1.0,
            brownouts=self.brownouts,
            dark_hours=round(self.dark_s / HOUR_S, 2),
            work_wh=round(sum(self.work_wh), 3),
            missed_hours=round(missed_s / HOUR_S, 2),
            boots=self.boots,
            lowest_pct=round(100 * self.lowest_wh / self.plant.battery_wh, 1),
        )
