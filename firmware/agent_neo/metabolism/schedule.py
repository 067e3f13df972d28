"""When things are due: cron lines, clock windows and offsets from the sun. No I/O and no clock."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, Protocol

from agent_neo.runtime.errors import BadInput

DAY_S = 86_400
MEETING, MEETING_PRIORITY = "meet", 3  # the need for which neighbours wake together

_UNITS_S = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hr": 3600, "d": DAY_S}
_AMOUNT = r"(\d{1,6}(?:\.\d+)?)(sec|min|hr|[smhd])s?"
_CLOCK = r"(\d{1,2})[:.](\d\d)(?::(\d\d))?"
_MOMENT = rf"(?:{_CLOCK}|(?:sunrise|sunset|noon)(?:[-+](?:{_AMOUNT})+)?)"
_SUN_SIDES = {"sunrise": -1, "noon": 0, "sunset": 1}
_HORIZON_DEGREES = 90.833  # from overhead, with the sun's radius and refraction
_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Site(NamedTuple):
    zone: tzinfo = UTC
    place: tuple[float, float] | None = None  # degrees north and east


class Slot(NamedTuple):
    """In seconds since 1970."""

    start_s: float
    end_s: float


class Schedule(Protocol):
    @property
    def needs_place(self) -> bool: ...

    def slots(self, site: Site, from_s: float, until_s: float) -> Iterator[Slot]:
        """Whole slots that touch the period, in order and never overlapping. None without a needed place."""


class Need(NamedTuple):
    """A time for which the node should be awake."""

    name: str
    start_s: float
    end_s: float
    extra_w: float = 0.0  # above the idle board
    priority: int = 5  # from 1 to 9; in a shortage the highest number gives way first


def parse_length_s(text: str) -> float:
    spelled = "".join(text.lower().split())
    if not re.fullmatch(f"(?:{_AMOUNT})+", spelled):
        raise BadInput(f"{text[:40]!r} is not a length of time. Give one such as 90s, 15m or 1h30m.")
    return sum(float(count) * _UNITS_S[unit] for count, unit in re.findall(_AMOUNT, spelled))


@dataclass(frozen=True)
class _Moment:
    """A time of each day."""

    event: str | None  # of the sun; None for the clock's midnight
    offset_s: float

    @classmethod
    def parse(cls, text: str) -> _Moment:
        if clock := re.fullmatch(_CLOCK, text):
            hour, minute, second = (int(part or 0) for part in clock.groups())
            if max(minute, second) > 59 or (clock_s := 3600 * hour + 60 * minute + second) > DAY_S:
                raise BadInput(f"There is no time of day {text}. Give one from 00:00 to 24:00.")
            return cls(None, clock_s)
        event, sign, length = [*re.split("([-+])", text), "+", "0s"][:3]
        if (offset_s := parse_length_s(length)) > DAY_S / 2:
            raise BadInput(f"{text} is more than 12 hours from {event}. Give a smaller offset.")
        return cls(event, -offset_s if sign == "-" else offset_s)

    def on(self, day: date, site: Site) -> float:
        if self.event is None:
            return (datetime.combine(day, time(), site.zone) + timedelta(seconds=self.offset_s)).timestamp()
        return _sun_s(self.event, day, site) + self.offset_s


@dataclass(frozen=True)
class Window:
    """Once a day, from one moment to another or for a length."""

    start: _Moment
    end: _Moment | float

    @property
    def needs_place(self) -> bool:
        return any(isinstance(edge, _Moment) and edge.event for edge in (self.start, self.end))

    def slots(self, site: Site, from_s: float, until_s: float) -> Iterator[Slot]:
        if self.needs_place and site.place is None:
            return
        day = datetime.fromtimestamp(from_s, site.zone).date() - timedelta(2)
        start_s = self.start.on(day, site)
        while start_s < until_s:
            next_start_s = self.start.on(day + timedelta(1), site)
            end_s = min(self._end_s(day, site, start_s), next_start_s)
            if end_s > max(start_s, from_s):
                yield Slot(start_s, end_s)
            day, start_s = day + timedelta(1), next_start_s

    def _end_s(self, day: date, site: Site, start_s: float) -> float:
        if not isinstance(self.end, _Moment):
            return start_s + self.end
        # Judged on a day of twelve hours' sun, or `06:00..sunrise` would last 23 hours all summer.
        first_s, last_s = _nominal_s(self.start), _nominal_s(self.end)
        may_cross = (self.start.event is None) != (self.end.event is None)
        is_overnight = last_s < first_s - (DAY_S / 4 if may_cross else 0)
        return self.end.on(day + timedelta(is_overnight), site)


@dataclass(frozen=True)
class Cron:
    """A slot starts at each match, and lasts for its length or until the next."""

    line: str
    length_s: float
    needs_place = False

    def slots(self, site: Site, from_s: float, until_s: float) -> Iterator[Slot]:
        from cronsim import CronSim

        # An hour more, since it counts in local time, which repeats when summer time ends.
        since_s = from_s - self.length_s - (1 if len(self.line.split()) == 6 else 3600)
        starts = (one.timestamp() for one in CronSim(self.line, datetime.fromtimestamp(since_s, site.zone)))
        start_s = next(starts, math.inf)
        while start_s < until_s:
            next_start_s = next(starts, math.inf)
            if (end_s := min(start_s + self.length_s, next_start_s)) > max(start_s, from_s):
                yield Slot(start_s, end_s)
            start_s = next_start_s


@lru_cache(256)
def parse_window(text: str) -> Window:
    """`06:00-08:00`, `sunset-30m..sunrise`, or `sunrise-30m/2h`."""
    spelled = re.sub(r"\s", "", re.sub("[\u2013\u2212]", "-", text[:80].lower()).replace(" to ", ".."))
    if found := re.fullmatch(rf"(?P<start>{_MOMENT})/(?P<length>.+)", spelled):
        if not 0 < (length_s := parse_length_s(found["length"])) <= DAY_S:
            raise BadInput(f"The window {text!r} must last more than nothing, and at most 24h.")
        return Window(_Moment.parse(found["start"]), length_s)
    if found := re.fullmatch(rf"(?P<start>{_MOMENT})(?:-|\.\.)(?P<end>{_MOMENT})", spelled):
        window = Window(_Moment.parse(found["start"]), _Moment.parse(found["end"]))
        if window.start == window.end:
            raise BadInput(f"The window {text!r} ends as it starts. For the whole day, give 00:00-24:00.")
        return window
    raise BadInput(
        f"{text[:80]!r} is not a window. Give one such as 06:00-08:00, sunset..sunrise+30m or sunrise-30m/2h."
    )


@lru_cache(256)
def parse_cron(line: str, length_s: float) -> Cron:
    """Five fields as in Debian's cron, or six with the seconds first."""
    from cronsim import CronSim, CronSimError

    line = _CRON_NAMES.get(line.strip().lower(), line)
    cause = "it never matches"
    with suppress(StopIteration):
        try:
            next(CronSim(line, datetime(2000, 1, 1)))
            return Cron(line, length_s)
        except CronSimError as error:
            cause = str(error).lower()
    raise BadInput(f"{line[:80]!r} is not a cron line: {cause}. One that is: '*/15 6-18 * * *'.")


def _nominal_s(moment: _Moment) -> float:
    return moment.offset_s + (DAY_S / 2 + _SUN_SIDES[moment.event] * DAY_S / 4 if moment.event else 0)


@lru_cache(64)
def _sun_s(event: str, day: date, site: Site) -> float:
    """A sun that never rises does both at noon, and one that never sets does both at midnight.

    astral's own `sunrise` and `sunset` raise on such days, and when one falls beyond local midnight.
    """
    from astral import Observer, SunDirection, julian, sun

    assert site.place
    noon_s = sun.noon(Observer(*site.place), day).timestamp()
    noon_s += DAY_S * round((datetime.combine(day, time(12), site.zone).timestamp() - noon_s) / DAY_S)
    latitude, moment_s = site.place[0], noon_s
    for _ in range(2):  # the sun has moved by the time that it reaches the horizon
        since_1970 = julian.julianday(date(1970, 1, 1)) + moment_s / DAY_S
        declination = sun.sun_declination(julian.julianday_to_juliancentury(since_1970))
        try:
            half_day = sun.hour_angle(latitude, declination, _HORIZON_DEGREES, SunDirection.RISING)
        except ValueError:
            half_day = math.pi * (latitude * declination > 0)
        moment_s = noon_s + _SUN_SIDES[event] * half_day / math.tau * DAY_S
    return round(moment_s)
