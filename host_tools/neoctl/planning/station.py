"""A node as it is to be built: its hardware, its weather, and when it should be awake."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property, lru_cache
from typing import Literal

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.metabolism.planner import Plant
from agent_neo.metabolism.schedule import DAY_S, MEETING, MEETING_PRIORITY, Need, Site, Slot, Window
from neoctl.planning.weather import Weather

PANEL_YIELD = 0.75  # dirt, heat, angle and wiring
CHARGE_EFFICIENCY = 0.9
DUTY = "duty"
_YEAR = 2023  # any that has 365 days, as a typical year does

GaugeFault = Literal["offset", "scale", "sag", "noise"]


@dataclass(frozen=True)
class Gauge:
    """Shows whole percent, wrong by up to `error_pct`: everywhere, when full, when empty, or at random."""

    error_pct: float = 0.0
    fault: GaugeFault = "offset"

    def reader(self) -> Callable[[float], float]:
        chance = random.Random(0)
        shapes: dict[GaugeFault, Callable[[float], float]] = {
            "offset": lambda share: 1.0,
            "scale": lambda share: share,
            "sag": lambda share: 1 - share,
            "noise": lambda share: chance.uniform(-1, 1),
        }
        shape = shapes[self.fault]
        return lambda share: min(max(round(100 * share + self.error_pct * shape(share)), 0), 100)


@dataclass(frozen=True)
class Station:
    """Times are seconds from the start of the weather."""

    plant: Plant
    weather: Weather
    panel_w: float
    windows: tuple[Window, ...]
    shade: float = 0.0  # the share of the sun that is lost
    microphone_w: float = 0.0  # during windows
    inference: float = 0.0  # the share of each window for which every core is busy
    meetings: tuple[Window, ...] = ()
    modem_w: float = 0.0  # during meetings
    gauge: Gauge = Gauge()

    @property
    def hours(self) -> int:
        return len(self.weather.ghi_w_m2)

    @cached_property
    def start(self) -> datetime:
        zone = timezone(timedelta(hours=self.weather.utc_offset_h or 0))
        return datetime(_YEAR, 1, 1, tzinfo=zone) + timedelta(hours=self.weather.first_hour)

    @cached_property
    def harvest_w(self) -> list[float]:
        peak_w = self.panel_w * PANEL_YIELD * (1 - self.shade)
        return [peak_w * ghi / 1000 for ghi in self.weather.ghi_w_m2]

    @cached_property
    def efficiency(self) -> list[float]:
        """Of charging, in each hour. A lithium cell must not be charged below freezing."""
        return [CHARGE_EFFICIENCY if air_c >= 0 else 0.0 for air_c in self.weather.air_c]

    @property
    def duty_w(self) -> float:
        """Above the idle board."""
        return self.microphone_w + self.inference * (self.plant.busy_w - self.plant.idle_w)

    def jobs_w(self, *, on_duty: bool) -> float:
        """The most that jobs can draw, above all else."""
        return (self.plant.busy_w - self.plant.idle_w) * (1 - self.inference * on_duty)

    @cached_property
    def duties(self) -> list[Slot]:
        end_s = self.hours * HOUR_S
        return [Slot(start, min(end, end_s)) for start, end in self._slots(self.windows) if start < end_s]

    @cached_property
    def needs(self) -> list[Need]:
        """In order of start, and a day past the weather's end, since a node looks that far ahead."""
        duties = [Need(DUTY, *slot, self.duty_w) for slot in self._slots(self.windows)]
        meetings = [
            Need(MEETING, *slot, self.modem_w, MEETING_PRIORITY) for slot in self._slots(self.meetings)
        ]
        return sorted(duties + meetings, key=lambda need: need.start_s)

    def _slots(self, windows: tuple[Window, ...]) -> list[Slot]:
        assert self.start.tzinfo
        site = Site(self.start.tzinfo, self.weather.place)
        return _merged_slots(windows, site, self.start.timestamp(), self.hours * HOUR_S + DAY_S)


@lru_cache(8)  # a search tries many sizes under the same sun
def _merged_slots(windows: tuple[Window, ...], site: Site, first_s: float, span_s: float) -> list[Slot]:
    """Windows that overlap count once."""
    merged: list[Slot] = []
    slots = (slot for window in windows for slot in window.slots(site, first_s, first_s + span_s))
    for start_s, end_s in sorted(slots):
        slot = Slot(max(start_s - first_s, 0.0), end_s - first_s)
        if merged and slot.start_s <= merged[-1].end_s:
            merged[-1] = Slot(merged[-1].start_s, max(merged[-1].end_s, slot.end_s))
        else:
            merged.append(slot)
    return merged
