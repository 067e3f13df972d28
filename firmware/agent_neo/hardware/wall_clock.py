"""The system's date and time, and whether anything has set it."""

import ctypes
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_neo.hardware.sysfs import read_number

_TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised
_TIMEX_BYTES = 512  # more than `struct timex` takes anywhere; all zero, it only asks


class ClockReading(NamedTuple):
    wall_ms: int
    is_set: bool


class KernelClock:
    def __init__(self) -> None:
        self._adjtimex = ctypes.CDLL(None).adjtimex

    def read(self) -> ClockReading:
        state = self._adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))
        return ClockReading(time.time_ns() // 1_000_000, 0 <= state < _TIME_ERROR)


class SimulatedClock:
    """This machine's clock, wrong by the seconds in `error_file`. It is set while that says 0."""

    def __init__(self, error_file: Path) -> None:
        self._error_file = error_file
        self._error_s = 0.0

    def read(self) -> ClockReading:
        with suppress(OSError, ValueError):
            self._error_s = read_number(self._error_file, -1e10, 1e10)
        return ClockReading(time.time_ns() // 1_000_000 + round(self._error_s * 1000), not self._error_s)
