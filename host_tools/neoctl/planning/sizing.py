"""Finds the least hardware with which a policy reaches a coverage."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct, structs

from agent_neo.runtime.errors import NeoError
from neoctl.planning.station import Station
from neoctl.planning.year import Outcome

PANELS_W = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500)
BATTERIES_WH = (5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 2400)


class Size(Struct, frozen=True):
    panel_w: float
    battery_wh: float
    coverage: float


def resized(station: Station, panel_w: float, battery_wh: float) -> Station:
    return replace(station, panel_w=panel_w, plant=structs.replace(station.plant, battery_wh=battery_wh))


def smallest_sizes(station: Station, coverage: float, run: Callable[[Station], Outcome]) -> list[Size]:
    """Pairs in which neither part can shrink, from the smallest panel to the smallest battery.

    More panel never calls for more battery, so one walk along the edge of what is enough finds them all.
    """
    sizes: list[Size] = []
    batteries_wh = list(BATTERIES_WH)
    for panel_w in PANELS_W:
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
            f"Even {PANELS_W[-1]} W and {BATTERIES_WH[-1]} Wh do not reach a coverage of {coverage:g}. "
            "Ask for less, or shorten the windows."
        )
    return sizes
