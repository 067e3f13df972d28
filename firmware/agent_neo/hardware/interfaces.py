"""What the node asks of a driver."""

from typing import Literal, Protocol, TypeVar

from msgspec import Struct

Reading = TypeVar("Reading", covariant=True)
State = Literal["active", "conserving", "paused", "stalled"]


class BatteryReading(Struct, frozen=True):
    pct: float
    charging: bool
    on_mains: bool = False  # mains carries the load, so work costs the battery nothing


class Sensor(Protocol[Reading]):
    def read(self) -> Reading | None:
        """None if there is nothing to measure. Raises OSError if unreadable, ValueError for nonsense."""


class Indicator(Protocol):
    def show(self, state: State) -> None: ...
