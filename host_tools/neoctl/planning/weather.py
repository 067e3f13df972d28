"""Reads hourly weather: TMY3, EPW, or a table of `hour,ghi_w_m2,air_c`."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import MIB, WEATHER_BYTES_MAX

HOURS_MIN, HOURS_MAX = 24, 10 * 366 * 24
_FORMATS = "Give a TMY3 file, an EPW file, or a CSV file with the header hour,ghi_w_m2,air_c."
_TABLE_COLUMNS = ("hour", "ghi_w_m2", "air_c")
_TMY3_COLUMNS = ("date (mm/dd/yyyy)", "time (hh:mm)", "ghi (w/m^2)", "dry-bulb (c)")
_HEADER_WITHIN_LINES = 30
_BRIGHTEST_HOURS = range(9, 16)
_DAYS_BEFORE_MONTH = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)

Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Weather:
    """One value for each hour, in local standard time."""

    ghi_w_m2: tuple[float, ...]
    air_c: tuple[float, ...]
    first_hour: int = 0  # counted from the start of 1 January
    place: tuple[float, float] | None = None
    utc_offset_h: float | None = None


class _Range(NamedTuple):
    name: str
    low: float
    high: float
    unit: str


# The marks for a gap (-9900 in TMY3, 9999 and 99.9 in EPW) all fall outside these.
_GHI = _Range("irradiance", 0, 1500, "W/m²")
_AIR = _Range("air temperature", -90, 65, "°C")
_HOUR = _Range("hour", 0, HOURS_MAX, "")
_DAY, _MONTH = _Range("day", 1, 31, ""), _Range("month", 1, 12, "")
_HOUR_ENDING = _Range("hour", 0, 24, "")
_LATITUDE, _LONGITUDE = _Range("latitude", -90, 90, "degrees"), _Range("longitude", -180, 180, "degrees")
_OFFSET = _Range("time zone", -12, 14, "hours")


def read_weather(path: Path) -> Weather:
    try:
        with path.open("rb") as file:
            data = file.read(WEATHER_BYTES_MAX + 1)
        if len(data) > WEATHER_BYTES_MAX:
            raise BadInput(f"it is over {WEATHER_BYTES_MAX // MIB} MiB. Is it the right file?")
        # Only numbers and column names matter, so a place name in another encoding does no harm.
        return _parse(data.decode("utf-8-sig", errors="replace").splitlines())
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. {_FORMATS}") from None
    except csv.Error as error:
        raise BadInput(f"{path} cannot be read: {error}. {_FORMATS}") from None
    except BadInput as error:
        raise BadInput(f"{path} cannot be used: {error}") from None


def doubts(weather: Weather) -> Iterator[str]:
    """What is allowed, but more likely a mistake that would spoil every figure."""
    ghi, first = weather.ghi_w_m2, weather.first_hour
    if 0 < max(ghi) < _GHI.high / 1000:
        yield f"The irradiance is never over {max(ghi):g} W/m². If it is in kW/m², multiply it by 1000."
    by_hour = [sum(ghi[(hour - first) % 24 :: 24]) for hour in range(24)]
    if any(ghi) and (noon := by_hour.index(max(by_hour))) not in _BRIGHTEST_HOURS:
        yield f"The sun is brightest at {noon:02}:00. If the hours are in UTC, shift them to local time."
    if first == 1:
        yield "The first row is taken as 01:00 to 02:00. If it is the hour from midnight, count from 0."


def _parse(lines: list[str]) -> Weather:
    for delimiter in ",;\t":
        rows, above = _rows(lines, delimiter), None
        for line, cells in rows:
            names = [cell.lower() for cell in cells]
            if names[0] == "location" and len(names) >= 10:
                return _epw((line, cells), rows)
            if set(_TABLE_COLUMNS) <= set(names):
                return _table(names, rows)
            if set(_TMY3_COLUMNS) <= set(names):
                return _tmy3(above, names, rows)
            if len(absent := set(_TABLE_COLUMNS) - set(names)) == 1:
                raise BadInput(f"line {line} has no column named {absent.pop()}. {_FORMATS}")
            if line > _HEADER_WITHIN_LINES:
                break
            above = line, cells
    raise BadInput(f"it has no known header. {_FORMATS} Save it as UTF-8.")


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and not cells[0].startswith("#"):
            # Spreadsheets that part cells with semicolons write decimal commas.
            yield reader.line_num, [cell.replace(",", ".") for cell in cells] if delimiter == ";" else cells


def _table(names: list[str], rows: Iterator[Row]) -> Weather:
    hour, ghi, air = map(names.index, _TABLE_COLUMNS)
    hours = _Hours()
    for row in rows:
        if any(row[1][len(names) :]):
            raise BadInput(f"line {row[0]} has more cells than the header. Write decimals with a point.")
        hours.add(row, _number(row, hour, _HOUR), ghi, air)
    return hours.weather()


def _tmy3(station: Row | None, names: list[str], rows: Iterator[Row]) -> Weather:
    date, time, ghi, air = map(names.index, _TMY3_COLUMNS)
    if station and not _cell(station, 5):
        raise BadInput(f"line {station[0]} is not a TMY3 station line, which belongs just above the header.")
    hours = _Hours()
    for row in rows:
        # A spreadsheet respells the dates, so only the first is read. The rows are in order.
        ending = _number((row[0], _cell(row, time).split(":")), 0, _HOUR_ENDING)
        if not hours.count:
            first = row[0], _cell(row, date).split("/")
            hours.add(row, _hour_of_year(first, 0, 1) + (ending - 1) % 24, ghi, air)
        else:
            hours.add_next(row, ending, ghi, air)
    return hours.weather(station, latitude=4, offset=3)


def _epw(location: Row, rows: Iterator[Row]) -> Weather:
    hours, (ghi, air) = _Hours(), (13, 6)
    for row in rows:
        if hours.count:
            hours.add_next(row, _number(row, 3, _HOUR_ENDING), ghi, air)
        elif row[1][0].isdigit():
            hours.add(row, _hour_of_year(row, 1, 2) + _number(row, 3, _HOUR_ENDING) - 1, ghi, air)
    return hours.weather(location, latitude=6, offset=8)


class _Hours:
    """Gathers rows, and refuses a gap or a repeat, which would move the sun against the clock."""

    def __init__(self) -> None:
        self.count = self._first = 0
        self._ghi_w_m2: list[float] = []
        self._air_c: list[float] = []

    def add(self, row: Row, hour: float, ghi: int, air: int) -> None:
        if not self.count:
            self._first = int(hour)
        if hour != self._first + self.count:
            raise BadInput(f"line {row[0]} is not the next hour. Give one row for each whole hour, in order.")
        if self.count == HOURS_MAX:
            raise BadInput("it holds over ten years. Give one to ten.")
        self._ghi_w_m2.append(_number(row, ghi, _GHI))
        self._air_c.append(_number(row, air, _AIR))
        self.count += 1

    def add_next(self, row: Row, ending: float, ghi: int, air: int) -> None:
        """For formats that stamp an hour by the time of day at its end."""
        expected = self._first + self.count
        self.add(row, expected + (ending - 1 - expected) % 24, ghi, air)

    def weather(self, header: Row | None = None, latitude: int = 0, offset: int = 0) -> Weather:
        if self.count < HOURS_MIN:
            raise BadInput(f"it holds {self.count} hours of weather. Give at least {HOURS_MIN}.")
        series = tuple(self._ghi_w_m2), tuple(self._air_c), self._first
        if header is None:
            return Weather(*series)
        place = _number(header, latitude, _LATITUDE), _number(header, latitude + 1, _LONGITUDE)
        return Weather(*series, place, _number(header, offset, _OFFSET))


def _hour_of_year(row: Row, month: int, day: int) -> float:
    return 24 * (_DAYS_BEFORE_MONTH[int(_number(row, month, _MONTH)) - 1] + _number(row, day, _DAY) - 1)


def _cell(row: Row, column: int) -> str:
    return row[1][column] if column < len(row[1]) else ""


def _number(row: Row, column: int, allowed: _Range) -> float:
    text = _cell(row, column)
    try:
        value = float(text.replace("\u2212", "-"))
    except ValueError:
        value = math.nan
    if not allowed.low <= value <= allowed.high:
        found = f"{text[:20]!r} as its" if text else "no"
        wanted = f"{allowed.low:g} to {allowed.high:g} {allowed.unit}".strip()
        raise BadInput(f"line {row[0]} has {found} {allowed.name}. Give a number from {wanted}.")
    return value
