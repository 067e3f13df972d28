"""Time, passed in so that the same logic runs on a real clock and on a virtual one."""

import time
from typing import Protocol


class Clock(Protocol):
    def now_s(self) -> float:
        """Monotonic seconds: the only time that deadlines may use."""

    def wall_ms(self) -> int:
        """What the machine believes the date is. A Pi boots in 1970, so this is for people only."""


class SystemClock:
    def now_s(self) -> float:
        return time.monotonic()

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000
