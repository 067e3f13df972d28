"""Draws a year's battery and its missed windows, for a terminal or as a picture."""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from agent_neo.metabolism.forecast import HOUR_S, hours_between
from neoctl.planning.year import Year

_COLUMNS, _ROWS = 73, 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_SIZE = (1200, 620)
_LEFT, _RIGHT = 70, 1170
_BATTERY_Y, _DAY_Y = (70, 290), (340, 580)
_INK, _GRID, _RANGE, _CHARGE, _KEPT, _MISSED = "#222", "#ddd", "#cfe3f3", "#1f6fb2", "#b9c4cc", "#d1361e"


class _Period(NamedTuple):
    month: str
    lowest: float  # shares of the battery
    highest: float
    missed: float  # the share of its duty time


def as_text(year: Year) -> str:
    periods = _periods(year, _COLUMNS)
    lines = ["Lowest charge"]
    for row in reversed(range(_ROWS)):
        label = {_ROWS - 1: "100%", 0: "0%"}.get(row, "")
        lines.append(f"{label:>6} │{''.join(_bar(period.lowest * _ROWS - row) for period in periods)}")
    missed = (_bar(max(period.missed, 1 / 8)) if period.missed > 0.001 else " " for period in periods)
    lines.append(f"missed │{''.join(missed)}")
    months = ""
    for column, month in _months(periods):
        if column >= len(months):
            months = f"{months.ljust(column)}{month} "
    return "\n".join(line.rstrip() for line in (*lines, f"{'':8}{months}"))


def save_picture(year: Year, title: str, path: Path) -> None:
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", _SIZE, "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(15)

    def write(x: float, y: float, text: str, anchor: str = "lm", colour: str = _INK) -> None:
        pen.text((x, y), text, colour, font, anchor)

    def y_of(share: float, panel: tuple[int, int]) -> float:
        return panel[1] - share * (panel[1] - panel[0])

    write(_LEFT, 22, title)
    write(_LEFT, _BATTERY_Y[0] - 16, "Battery: each day's lowest charge, and its range", colour=_CHARGE)
    write(_LEFT, _DAY_Y[0] - 16, "Windows by time of day: kept in grey, missed in red")
    for quarter in range(5):
        for panel, label in (_BATTERY_Y, f"{25 * quarter}%"), (_DAY_Y, f"{6 * quarter:02}:00"):
            y = y_of(quarter / 4, panel)
            pen.line((_LEFT, y, _RIGHT, y), _GRID)
            write(_LEFT - 8, y, label, "rm")

    days = _periods(year, max(year.station.hours // 24, 1))
    width = (_RIGHT - _LEFT) / len(days)
    lows = []
    for index, day in enumerate(days):
        x, low_y = _LEFT + index * width, y_of(day.lowest, _BATTERY_Y)
        pen.rectangle((x, y_of(day.highest, _BATTERY_Y), x + width, low_y), _RANGE)
        lows += [(x, low_y), (x + width, low_y)]
    pen.line(lows, _CHARGE, 2)
    for index, month in _months(days)[:: 1 + len(days) // 800]:
        write(_LEFT + index * width, _DAY_Y[1] + 18, month)

    due_s = _due_s(year)
    for slot in year.station.duties:
        for _, start_s, end_s in hours_between(*slot):
            hour = int(start_s // HOUR_S)
            x = _LEFT + min(hour // 24, len(days) - 1) * width
            of_day = (start_s / HOUR_S + year.station.weather.first_hour) % 24 / 24
            top_y = y_of(of_day + (end_s - start_s) / HOUR_S / 24, _DAY_Y)
            colour = _MISSED if year.covered_s[hour] < 0.99 * due_s[hour] else _KEPT
            pen.rectangle((x, top_y, x + width, y_of(of_day, _DAY_Y)), colour)
    image.save(path, "PNG")


def _bar(share: float) -> str:
    return _EIGHTHS[round(8 * min(max(share, 0), 1))]


def _months(periods: list[_Period]) -> list[tuple[int, str]]:
    months = [period.month for period in periods]
    return [(index, month) for index, month in enumerate(months) if not index or month != months[index - 1]]


def _due_s(year: Year) -> list[float]:
    due_s = [0.0] * year.station.hours
    for slot in year.station.duties:
        for _, start_s, end_s in hours_between(*slot):
            due_s[int(start_s // HOUR_S)] += end_s - start_s
    return due_s


def _periods(year: Year, count: int) -> list[_Period]:
    station, due_s, periods = year.station, _due_s(year), []
    count = min(count, station.hours)
    for index in range(count):
        hours = slice(index * station.hours // count, (index + 1) * station.hours // count)
        shares = [wh / station.plant.battery_wh for wh in year.battery_wh[hours]]
        missed = 1 - sum(year.covered_s[hours]) / due if (due := sum(due_s[hours])) else 0.0
        month = f"{station.start + timedelta(hours=hours.start):%b}"
        periods.append(_Period(month, min(shares), max(shares), missed))
    return periods
