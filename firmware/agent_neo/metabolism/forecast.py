"""What a node has learned of its harvest, from its gauge alone. No I/O and no clock."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct, field

HOUR_S = 3600
DAYS_KEPT = 21
_RISE, _FALL = 0.9, 0.04  # so that an hour's figure settles on that of the brightest days
_HIDDEN_GAIN = 1.3  # what a full battery is taken to have been offered, for each Wh that was seen
_DARK_SHARE = 0.001
_KNOWN_AFTER_DAYS = 7
_DARK_DAYS_MIN, _DARK_DAYS_MAX = 2.0, 12.0
_AMPLE = 2.0  # a dull day that pays for this many days calls for the least reserve
_LEAN_UNDER = 10.0  # days halted, that the best recent day pays for


class Forecast(Struct):
    """Hours are those of UTC. It learns where the sun is in them, so it needs no place or zone."""

    bright_w: Annotated[list[float], Meta(min_length=24, max_length=24)] = field(
        default_factory=lambda: [0.0] * 24
    )
    days_wh: Annotated[list[float], Meta(max_length=DAYS_KEPT)] = []  # as seen, the latest last
    hour_wh: float = 0.0
    is_hour_hidden: bool = False
    day_wh: float = 0.0
    day_hours: int = 0
    unfilled_days: int = 0  # since the battery was last full

    @property
    def is_known(self) -> bool:
        return len(self.days_wh) >= _KNOWN_AFTER_DAYS

    @property
    def last_day_wh(self) -> float:
        return self.days_wh[-1] if self.is_known else 0.0

    @property
    def dull_day_wh(self) -> float:
        return min(self.days_wh) if self.is_known else 0.0

    def leanness(self, halted_wh: float) -> float:
        """From 0 to 1, as even the best recent day sinks to what a day halted costs."""
        if self.unfilled_days < DAYS_KEPT:  # a full battery hides how much more there was
            return 0.0
        if (best_wh := max(self.days_wh, default=0.0)) >= _LEAN_UNDER * halted_wh:
            return 0.0
        return min((_LEAN_UNDER - best_wh / halted_wh) / (_LEAN_UNDER - 1), 1.0)

    def dark_days(self, daily_wh: float) -> float:
        """The spell to provide for: the nearer the dullest recent day came to starving a load, the longer."""
        dull_wh = self.dull_day_wh
        want = 1 - dull_wh / (_AMPLE * daily_wh) if dull_wh < _AMPLE * daily_wh else 0.0
        return _DARK_DAYS_MIN + (_DARK_DAYS_MAX - _DARK_DAYS_MIN) * want

    def learn(self, from_s: float, until_s: float, harvest_wh: float, *, is_full: bool, trust: float) -> None:
        """Noise makes some harvests negative. They are kept, since they cancel the ones that it swelled."""
        spans = list(hours_between(from_s, until_s))
        # A halt shows only a sum, which is shared out as the sun has been.
        dark_w = _DARK_SHARE * max(self.bright_w) or 1.0
        weights = [(self.bright_w[hour] + dark_w) * (end_s - start_s) for hour, start_s, end_s in spans]
        total = sum(weights)
        for (hour, _, end_s), weight in zip(spans, weights, strict=True):
            self.hour_wh += harvest_wh * weight / total
            self.is_hour_hidden |= is_full
            if end_s % HOUR_S == 0:
                self._close_hour(hour, trust)

    def lose_track(self) -> None:
        """A part of a day must not pass for a dull one."""
        self.hour_wh, self.is_hour_hidden, self.day_wh, self.day_hours = 0.0, False, 0.0, 0

    def bright_wh(self, from_s: float, until_s: float) -> float:
        spans = hours_between(from_s, until_s)
        return sum(self.bright_w[hour] * (end_s - start_s) for hour, start_s, end_s in spans) / HOUR_S

    def room_wh(self, now_s: float, draw_w: float) -> float:
        """How far a bright day would lift the battery from here, against this draw."""
        hour, past_s = divmod(now_s % (24 * HOUR_S), HOUR_S)
        coming_w = self.bright_w[int(hour) :] + self.bright_w[: int(hour)]
        lift_wh, peak_wh = (draw_w - coming_w[0]) * past_s / HOUR_S, 0.0
        for harvest_w in coming_w:
            lift_wh += harvest_w - draw_w
            if lift_wh > peak_wh:
                peak_wh = lift_wh
        return peak_wh

    def _close_hour(self, hour: int, trust: float) -> None:
        known_w, seen_w = self.bright_w[hour], max(self.hour_wh, 0.0)
        if self.is_hour_hidden:
            seen_w, self.unfilled_days = max(seen_w * _HIDDEN_GAIN, known_w), 0
        self.bright_w[hour] += (seen_w - known_w) * (_RISE * trust if seen_w > known_w else _FALL)
        self.day_wh += self.hour_wh
        self.day_hours += 1
        self.hour_wh, self.is_hour_hidden = 0.0, False
        # Days are cut at night, or each would be half of one day's weather and half of the next's.
        is_night = self.bright_w[hour - 12] == max(self.bright_w)
        if self.day_hours >= (22 if is_night else 26):
            self.days_wh = [*self.days_wh, max(self.day_wh, 0.0)][-DAYS_KEPT:]
            self.day_wh, self.day_hours = 0.0, 0
            self.unfilled_days += 1


def hours_between(from_s: float, until_s: float) -> Iterator[tuple[int, float, float]]:
    """The period, cut at each hour: the hour of the day, the start and the end."""
    while from_s < until_s:
        count = int(from_s // HOUR_S)
        end_s = min((count + 1) * HOUR_S, until_s)
        yield count % 24, from_s, end_s
        from_s = end_s
