"""Finds the least hardware with which a policy reaches a coverage."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from msgspec import Struct, structs

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.runtime.errors import NeoError
from neoctl.planning.policies import run_duties_alone
from neoctl.planning.station import Station
from neoctl.planning.year import Year

PANELS_W = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)
BATTERIES_WH = (5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 2400, 5000)
_DAYS_MAX = 40  # a larger battery would pass by living off the charge that it starts with
_PANEL_W_A_WH_MAX = 20  # for each Wh that a day takes


class Size(Struct, frozen=True):
    panel_w: float
    battery_wh: float
    coverage: float


def resized(station: Station, panel_w: float, battery_wh: float) -> Station:
    return replace(station, panel_w=panel_w, plant=structs.replace(station.plant, battery_wh=battery_wh))


def smallest_sizes(
    station: Station,
    coverage: float,
    run: Callable[[Station], Year],
    *,
    reserves: bool = False,
    panel_w: float | None = None,
    battery_wh: float | None = None,
) -> list[Size]:
    """Pairs in which neither part can shrink, from the smallest panel to the smallest battery.

    More panel seldom calls for more battery, so one walk along the edge of what is enough finds them all.
    A policy that `reserves` is run only on pairs that would do without jobs. A part that is given is kept.
    """

    def is_hopeful(panel_w: float, battery_wh: float) -> bool:
        if not reserves:
            return bool(passing(panel_w, battery_wh))
        return run_duties_alone(resized(station, panel_w, battery_wh)).outcome().coverage >= coverage

    @cache
    def passing(panel_w: float, battery_wh: float) -> Size | None:
        found = run(resized(station, panel_w, battery_wh)).outcome()
        is_enough = found.coverage >= coverage and not (found.brownouts or found.dark_hours)
        return Size(panel_w, battery_wh, found.coverage) if is_enough else None

    daily_wh = _daily_wh(station)
    panels_w = _up_to(PANELS_W, _PANEL_W_A_WH_MAX * daily_wh) if panel_w is None else [panel_w]
    batteries_wh = _up_to(BATTERIES_WH, _DAYS_MAX * daily_wh) if battery_wh is None else [battery_wh]
    sizes: list[Size] = []
    for panel_w in panels_w:
        hopeful_wh = []
        while batteries_wh and is_hopeful(panel_w, batteries_wh[-1]):
            hopeful_wh.append(batteries_wh.pop())
        for battery_wh in reversed(hopeful_wh):
            if size := passing(panel_w, battery_wh):
                sizes.append(size)
                break
            batteries_wh.append(battery_wh)
    if not sizes:
        raise NeoError(
            f"Even {panels_w[-1]:g} W and {batteries_wh[-1]:g} Wh do not reach a coverage of {coverage:g} "
            "without running flat. Ask for less, or shorten the windows."
        )
    return sizes


def balanced(sizes: list[Size]) -> Size:
    """The corner of the edge, beyond which one part must grow faster than the other shrinks."""
    return min(sizes, key=lambda size: size.panel_w * size.battery_wh)


def _up_to(sizes: Sequence[float], most: float) -> list[float]:
    return [size for size in sizes if size <= max(most, sizes[0])]


def _daily_wh(station: Station) -> float:
    plant = station.plant
    needs_wh = sum(
        (plant.idle_w + need.extra_w) * (need.end_s - need.start_s) / HOUR_S + plant.boot_wh
        for need in station.needs
    )
    return 24 * (needs_wh / station.hours + plant.halted_w)
