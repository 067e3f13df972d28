"""`neoctl plan`."""

import csv
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from agent_neo.hardware.board import load_board
from agent_neo.ledger.settings import Setting
from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.metabolism.planner import GAUGE_ERROR_PCT, Plant
from agent_neo.metabolism.schedule import Window, parse_window
from agent_neo.metabolism.settings import BATTERY_FLOOR_PCT, BATTERY_HALT_PCT, LOCATION, MEET
from agent_neo.runtime.errors import BadInput
from neoctl.options import FleetOption, JsonOption
from neoctl.planning import chart
from neoctl.planning.policies import Thresholds, run_always_on, run_planner, run_thresholds
from neoctl.planning.sizing import balanced, resized, smallest_sizes
from neoctl.planning.station import Gauge, GaugeFault, Station
from neoctl.planning.weather import Weather, doubts, read_weather
from neoctl.planning.year import Outcome, Year
from neoctl.printing import print_json, print_table, say

app = typer.Typer()

_WINDOWS_MAX = 96
_THRESHOLDS = Thresholds()


class Policy(StrEnum):
    PLANNER = "planner"
    THRESHOLDS = "thresholds"
    ALWAYS_ON = "always-on"
    OPTIMUM = "optimum"


def _number(metavar: str, low: float, high: float, help: str) -> Any:
    """typer's own `min` and `max` let NaN through."""

    def check(option: typer.CallbackParam, value: float | None) -> float | None:
        if value is not None and not low <= value <= high:
            raise BadInput(f"{option.opts[0]} cannot be {value:g}. Give a number from {low:g} to {high:g}.")
        return value

    return typer.Option(metavar=metavar, help=help, callback=check)


def _text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@app.command()
def plan(
    weather: Annotated[Path, _text("FILE", "TMY3, EPW, or CSV of hour,ghi_w_m2,air_c.")],
    window: Annotated[list[str], _text("WHEN", "Such as 06:00-08:00 or sunrise-1h/2h. Repeat for more.")],
    board: Annotated[str, _text("NAME", "The hardware profile.")] = "pi-zero-2w",
    panel_w: Annotated[float | None, _number("W", 0, 1e5, "The panel's rated power.")] = None,
    battery_wh: Annotated[float | None, _number("WH", 0.1, 1e6, "What the battery holds.")] = None,
    policy: Policy = Policy.PLANNER,
    suggest: Annotated[float | None, _number("COVERAGE", 0.01, 1, "List the least hardware for it.")] = None,
    trace: Annotated[Path | None, _text("FILE", "Write each hour as CSV.")] = None,
    picture: Annotated[
        Path | None, typer.Option("--chart", metavar="FILE.png", help="Draw the year.")
    ] = None,
    location: Annotated[str | None, _text("LAT,LON", "By default, the weather file's.")] = None,
    utc_offset: Annotated[float | None, _number("H", -12, 14, "Of the weather's standard time.")] = None,
    shade: Annotated[float, _number("SHARE", 0, 1, "The share of the sun that is lost.")] = 0.0,
    microphone_w: Annotated[float, _number("W", 0, 1000, "Drawn during windows.")] = 0.0,
    inference: Annotated[float, _number("SHARE", 0, 1, "The share of a window with all cores busy.")] = 0.0,
    meet: Annotated[str | None, _text("WHEN", f"Also wake to meet, as nodes do at {MEET.default}.")] = None,
    modem_w: Annotated[float, _number("W", 0, 1000, "Drawn during meetings. Implies --meet.")] = 0.0,
    board_file: Annotated[Path | None, _text("FILE", "A node's board.toml, with its own figures.")] = None,
    halted_w: Annotated[float | None, _number("W", 0, 1000, "By default, the board's.")] = None,
    gauge_error: Annotated[float, _number("POINTS", -50, 50, "Make the gauge read high, or low.")] = 0.0,
    gauge_fault: Annotated[GaugeFault, typer.Option(help="The shape of that error.")] = "offset",
    gauge_margin: Annotated[float, _number("POINTS", 0, 50, "The error to allow for.")] = GAUGE_ERROR_PCT,
    halt_pct: Annotated[str, _text("PCT", BATTERY_HALT_PCT.help)] = BATTERY_HALT_PCT.default,
    floor_pct: Annotated[str, _text("PCT", BATTERY_FLOOR_PCT.help)] = BATTERY_FLOOR_PCT.default,
    duties_above: Annotated[float, _number("PCT", 0, 100, "The lower threshold.")] = _THRESHOLDS.duties_pct,
    jobs_above: Annotated[float, _number("PCT", 0, 100, "The upper threshold.")] = _THRESHOLDS.jobs_pct,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Run a node through a year of weather, to size its panel and battery. Touches no fleet."""
    if board_file and not board_file.is_file():
        raise BadInput(f"{board_file} is not a file. Give the path of a board.toml.")
    if picture and picture.suffix.lower() != ".png":
        raise BadInput(f"--chart draws a PNG, so {picture} will not do. End its name with .png.")
    for output in filter(None, (trace, picture)):
        if output.resolve() == weather.resolve():
            raise BadInput(f"{output} is the weather file, and would be overwritten. Give another name.")
        if output.is_dir() or not output.parent.is_dir():
            raise BadInput(f"{output} cannot be written. Name a file in a folder that exists.")
    profile = load_board(board, board_file)
    if suggest is not None and panel_w is not None and battery_wh is not None:
        raise BadInput("--suggest has nothing left to choose. Leave out --panel-w, --battery-wh or both.")
    if suggest is None and (panel_w is None or not (battery_wh or profile.battery_wh)):
        raise BadInput("Give --panel-w and --battery-wh, or --suggest 0.99 to have them chosen.")
    station = Station(
        Plant(
            battery_wh=battery_wh or profile.battery_wh or 0.0,
            idle_w=profile.idle_w,
            busy_w=profile.busy_w,
            halted_w=profile.halted_w if halted_w is None else halted_w,
            boot_s=profile.boot_s,
            halt_pct=_parsed(BATTERY_HALT_PCT, halt_pct),
            floor_pct=_parsed(BATTERY_FLOOR_PCT, floor_pct),
            gauge_error_pct=gauge_margin,
        ),
        _placed(read_weather(weather), location, utc_offset),
        panel_w or 0.0,
        _windows(window),
        shade=shade,
        microphone_w=microphone_w,
        inference=inference,
        meetings=_parsed(MEET, meet or MEET.default) if meet or modem_w else (),
        modem_w=modem_w,
        gauge=Gauge(gauge_error, gauge_fault),
    )
    _check(station)
    for doubt in doubts(station.weather):
        say(doubt)
    thresholds, sizes = Thresholds(duties_above, jobs_above), []
    if suggest is not None:
        run, reserves = partial(_run, policy, thresholds=thresholds), policy is Policy.PLANNER
        sizes = smallest_sizes(
            station, suggest, run, reserves=reserves, panel_w=panel_w, battery_wh=battery_wh
        )
        size = balanced(sizes)
        station = resized(station, size.panel_w, size.battery_wh)

    year = _run(policy, station, thresholds)
    found = year.outcome()
    title = f"{board}, {station.panel_w:g} W panel, {station.plant.battery_wh:g} Wh battery, {policy}"
    if trace:
        _write_trace(year, trace)
    if picture:
        chart.save_picture(year, f"{title}: {_percent(found.coverage)} coverage (simulated)", picture)
    if as_json:
        hardware = {"panel_w": station.panel_w, "battery_wh": station.plant.battery_wh}
        print_json(msgspec.structs.asdict(found) | hardware | ({"sizes": sizes} if sizes else {}))
        return
    if sizes:
        rows = [(f"{one.panel_w:g} W", f"{one.battery_wh:g} Wh", _percent(one.coverage)) for one in sizes]
        print_table(("PANEL", "BATTERY", "COVERAGE"), rows)
        print()
    print(f"{title}\n\n{chart.as_text(year)}\n")
    print_table(("MEASURE", "SIMULATED"), _rows(found))
    if (left := year.charge_wh / station.plant.battery_wh) < 0.5:
        say(f"The battery began full and ends at {left:.0%}, so a second year would start worse.")


def _parsed[T](setting: Setting[T], text: str) -> T:
    return setting.parse(setting.checked(text))


def _windows(texts: list[str]) -> tuple[Window, ...]:
    parts = [part for text in texts for part in text.split(",")]
    if len(parts) > _WINDOWS_MAX:
        raise BadInput(f"{len(parts)} windows are too many. Give at most {_WINDOWS_MAX}.")
    return tuple(map(parse_window, parts))


def _placed(weather: Weather, location: str | None, utc_offset_h: float | None) -> Weather:
    return replace(
        weather,
        place=_parsed(LOCATION, location) if location else weather.place,
        utc_offset_h=weather.utc_offset_h if utc_offset_h is None else utc_offset_h,
    )


def _check(station: Station) -> None:
    if any(window.needs_place for window in station.windows + station.meetings) and (
        station.weather.place is None or station.weather.utc_offset_h is None
    ):
        raise BadInput(
            "A window follows the sun, and the weather file does not say where it is from. "
            "Give both --location and --utc-offset, such as --location 55.32,-160.52 --utc-offset -9."
        )
    if not station.duties:
        raise BadInput("No window ever opens in this weather. Check their starts and ends.")
    if station.plant.halted_w > station.plant.idle_w:
        raise BadInput(
            f"The halted draw is over the idle board's {station.plant.idle_w:g} W. Give it in watts."
        )


def _run(policy: Policy, station: Station, thresholds: Thresholds) -> Year:
    match policy:
        case Policy.PLANNER:
            return run_planner(station)
        case Policy.THRESHOLDS:
            return run_thresholds(station, thresholds)
        case Policy.ALWAYS_ON:
            return run_always_on(station, thresholds)
        case Policy.OPTIMUM:
            from neoctl.planning.optimum import run_optimum  # the solver is slow to import

            return run_optimum(station)


def _write_trace(year: Year, path: Path) -> None:
    hours = zip(year.awake_s, year.work_wh, year.battery_wh, strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("hour", "awake_fraction", "work_wh", "battery_wh"))
        for hour, (awake_s, work_wh, battery_wh) in enumerate(hours, year.station.weather.first_hour):
            writer.writerow((hour, f"{awake_s / HOUR_S:.6f}", f"{work_wh:.6f}", f"{battery_wh:.6f}"))


def _percent(share: float) -> str:
    """Rounded down, so that 100% means that nothing was missed."""
    return f"{int(share * 1000 + 1e-6) / 10:.1f}%"


def _rows(found: Outcome) -> list[tuple[str, object]]:
    return [
        ("coverage", _percent(found.coverage)),
        ("missed", f"{found.missed_hours:,.1f} h"),
        ("brown-outs", f"{found.brownouts:,}"),
        ("dark, with a flat battery", f"{found.dark_hours:,.0f} h"),
        ("lowest charge", f"{found.lowest_pct:.0f}%"),
        ("spare work", f"{found.work_wh:,.0f} Wh"),
        ("boots", f"{found.boots:,}"),
    ]
