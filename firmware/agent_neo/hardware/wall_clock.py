"""The system's date and time, whether anything keeps it right, and how nearly."""

import ctypes
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_neo.hardware.sysfs import read_number

_TIME_ERROR = 5  # adjtimex(2): the clock is not synchronised
_UNCOUNTED_MS = 250  # systemd-timesyncd zeroes `maxerror` at each poll, however far its server is


class _Timex(ctypes.Structure):
    """The start of `struct timex`. With no `modes`, the call only asks."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror_us", ctypes.c_long),
        ("rest", ctypes.c_char * 512),  # more than it takes anywhere
    )


class ClockReading(NamedTuple):
    wall_ms: int
    is_set: bool
    error_ms: int = _UNCOUNTED_MS  # means nothing unless it is set


class KernelClock:
    def __init__(self) -> None:
        self._adjtimex = ctypes.CDLL(None).adjtimex if sys.platform == "linux" else None

    def read(self) -> ClockReading:
        timex = _Timex()
        state = self._adjtimex(ctypes.byref(timex)) if self._adjtimex else _TIME_ERROR
        error_ms = max(0, timex.maxerror_us) // 1000 + _UNCOUNTED_MS
        return ClockReading(time.time_ns() // 1_000_000, 0 <= state < _TIME_ERROR, error_ms)


class SimulatedClock:
    """This machine's clock, wrong by the seconds in `error_file`. It is set while that says 0.

    With a file `clock_is_synchronised` beside it, it claims to be set whatever its error.
    """

    def __init__(self, error_file: Path) -> None:
        self._error_file = error_file
        self._error_s = 0.0

    def read(self) -> ClockReading:
        with suppress(OSError, ValueError):
            self._error_s = read_number(self._error_file, -1e10, 1e10)
        is_set = not self._error_s or self._error_file.with_name("clock_is_synchronised").exists()
        return ClockReading(time.time_ns() // 1_000_000 + round(self._error_s * 1000), is_set)
