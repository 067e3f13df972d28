"""What the node asks of a driver."""

from typing import Literal, Protocol

from msgspec import Struct

State = Literal["active", "conserving", "paused", "stalled"]
LedState = State | Literal["halting"]


class BatteryReading(Struct, frozen=True):
    pct: float
    charging: bool
    on_mains: bool = False  # mains carries the load, so work costs the battery nothing
    volts: float | None = None
    is_estimate: bool = False  # worked out from volts, since the device tells no level
    doubt: str | None = None  # why `pct` is not what the gauge said


class SupplyReading(Struct, frozen=True):
    is_under_voltage: bool  # now, or in the last few minutes
    is_throttled: bool


class Sensor[Reading](Protocol):
    def read(self) -> Reading | None:
        """None if there is nothing to measure. Raises OSError if unreadable, ValueError for nonsense."""


class Indicator(Protocol):
    def show(self, state: LedState) -> None: ...
