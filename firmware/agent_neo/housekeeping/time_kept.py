"""Carries the time across a halt. The wake device's clock is never set: it only counts the seconds."""

from msgspec import Struct

from agent_neo.housekeeping.time_estimate import drift_ms

ROUNDING_MS = 1000  # it counts whole seconds
LATE_START_S = 600
ZONES_S = 15 * 3600  # some hold local time


class KeptTime(Struct, frozen=True, array_like=True):
    time_ms: int
    error_ms: int | None  # None if it is only a guess
    spell: int = 0  # of an unset clock, while its time runs on unbroken


class Anchor(Struct, frozen=True, array_like=True):
    """The two clocks at one moment."""

    device_s: float
    kept: KeptTime
    alarm_in_s: float = 0.0

    def at(self, device_s: float | None) -> KeptTime:
        kept = self.kept
        if device_s is None:  # the alarm is the likeliest cause of this start
            return KeptTime(kept.time_ms + round(self.alarm_in_s * 1000), None)
        if device_s < self.device_s:  # it has lost power; a guess that is early would use up slots to come
            return KeptTime(kept.time_ms, None)
        passed_ms = round((device_s - self.device_s) * 1000)
        # One that nobody set may have lost power, and then counted past where it was.
        is_on_time = passed_ms / 1000 <= self.alarm_in_s + LATE_START_S
        if not (is_on_time or abs(self.device_s - kept.time_ms / 1000) <= ZONES_S):
            return KeptTime(kept.time_ms + round(self.alarm_in_s * 1000), None)
        error_ms = None if kept.error_ms is None else kept.error_ms + ROUNDING_MS + drift_ms(passed_ms)
        return KeptTime(kept.time_ms + passed_ms, error_ms, kept.spell)
