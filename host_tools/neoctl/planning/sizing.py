"""Finds the least hardware with which a policy reaches a coverage."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct, structs

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.runtime.errors import NeoError
from neoctl.planning.station import Station
from neoctl.planning.year import Outcome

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


def smallest_sizes(station: Station, coverage: float, run: Callable[[Station], Outcome]) -> list[Size]:
    """Pairs in which neither part can shrink, from the smallest panel to the smallest battery.

    More panel seldom calls for more battery, so one walk along the edge of what is enough finds them all.
    """
    daily_wh = _daily_wh(station)
    panels_w = [size for size in PANELS_W if size <= max(_PANEL_W_A_WH_MAX * daily_wh, PANELS_W[0])]
    batteries_wh = [size for size in BATTERIES_WH if size <= max(_DAYS_MAX * daily_wh, BATTERIES_WH[0])]
    sizes: list[Size] = []
    for panel_w in panels_w:
        enough = None
        while batteries_wh:
            found = run(resized(station, panel_w, batteries_wh[-1]))
            if found.coverage < coverage or found.brownouts or found.dark_hours:
                break
            enough = Size(panel_w, batteries_wh.pop(), found.coverage)
        if enough:
            sizes.append(enough)
    if not sizes:
        raise NeoError(
            f"Even {panels_w[-1]} W and {batteries_wh[-1]} Wh do not reach a coverage of {coverage:g}. "
            "Ask for less, or shorten the windows."
        )
    return sizes


def balanced(sizes: list[Size]) -> Size:
    """The corner of the edge, beyond which one part must grow faster than the other shrinks."""
    return min(sizes, key=lambda size: size.panel_w * size.battery_wh)


def _daily_wh(station: Station) -> float:
    plant = station.plant
    needs_wh = sum(
        (plant.idle_w + need.extra_w) * (need.end_s - need.start_s) / HOUR_S + plant.boot_wh
        for need in station.needs
    )
    return 24 * (needs_wh / station.hours + plant.halted_w)
