"""Setting an alarm that a node can stake its return on, whatever the device."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from agent_neo.runtime.errors import NeoError

SHUTDOWN_S = 60  # an alarm that rings while the board is still going down starts nothing
ATTEMPTS = 3
RETRY_S = 0.2  # for a sagging supply to recover
_CLOCK_SLACK_S = 2  # these clocks count whole seconds


class WakeDevice(Protocol):
    """Times are on the device's own clock, in seconds since 1970. Trouble is an OSError or a ValueError."""

    name: str
    wait_s_max: int

    def read_clock(self) -> int: ...

    def read_alarm(self) -> int | None:
        """When it will next ring."""

    def write_alarm(self, at_s: int) -> None: ...

    def clear_alarm(self) -> None:
        """Also writes whatever settings the device forgets without power."""


class Alarm:
    """Believes only what it reads back. Its methods block."""

    def __init__(self, device: WakeDevice, shutdown_s: float = SHUTDOWN_S) -> None:
        self._device = device
        self._shutdown_s = shutdown_s

    def clock_s(self) -> float:
        return self._insist("read the clock", self._device.read_clock)

    def arm(self, in_s: float) -> float:
        if not in_s >= self._shutdown_s:  # so worded to refuse NaN too
            raise NeoError(
                f"An alarm in {in_s:.0f} s could ring before the board is off. "
                f"It must be at least {self._shutdown_s:g} s away."
            )
        wait_s = math.ceil(min(in_s, self._device.wait_s_max))
        return self._insist("set the alarm", lambda: self._set(wait_s))

    def disarm(self) -> None:
        self._insist("clear the alarm", self._clear)

    def _set(self, wait_s: int) -> float:
        device, began = self._device, time.monotonic()
        before_s = device.read_clock()
        at_s = before_s + wait_s
        device.write_alarm(at_s)
        if (stored_s := device.read_alarm()) is None:
            raise ValueError("it reads back as not set")
        if stored_s != at_s:
            raise ValueError(f"it reads back {stored_s - at_s:+} s from what was written")
        # A garbled reading of the clock would otherwise confirm an alarm that is years out.
        now_s = device.read_clock()
        if abs(now_s - before_s - (time.monotonic() - began)) > _CLOCK_SLACK_S:
            raise ValueError(f"its clock jumped by {now_s - before_s:+} s")
        if at_s - now_s < self._shutdown_s:
            raise ValueError(f"it is only {at_s - now_s} s away, too soon to shut down")
        return at_s - now_s

    def _clear(self) -> None:
        self._device.clear_alarm()
        if self._device.read_alarm() is not None:
            raise ValueError("it reads back as still set")

    def _insist[T](self, what: str, attempt: Callable[[], T]) -> T:
        for tried in range(ATTEMPTS):
            time.sleep(RETRY_S * tried)
            try:
                return attempt()
            except (OSError, ValueError) as error:
                cause = str(error).rstrip(".")
        raise NeoError(
            f"Cannot {what} of {self._device.name}: {cause}. "
            "Check its supply and its set-up; see docs/installing.md."
        )
