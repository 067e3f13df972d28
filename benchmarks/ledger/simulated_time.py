"""An event loop whose time jumps ahead whenever it would wait, so that a day passes in seconds.

Whatever the loop's tasks talk to must be in the same loop or its threads: another process would be too late.
"""

import asyncio
import random
import selectors
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from agent_neo.runtime.clock import SystemClock

_LATE_S = (0.0001, 0.002)  # as real timers are, which shows in the readings' times


class _SkippingSelector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.now_s = 0.0
        self.working_threads = 0
        self._draw = random.Random(0)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None or (timeout and self.working_threads):
            return super().select(None)
        ready = super().select(0)
        if timeout and not ready:
            self.now_s += timeout + self._draw.uniform(*_LATE_S)
        return ready


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _SkippingSelector()
        self._origin_ms = SystemClock().wall_ms()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.now_s

    def wall_ms(self) -> int:
        return self._origin_ms + round(self.time() * 1000)

    def run_in_executor[T](  # type: ignore[override]
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        def done(_: object) -> None:
            self._skipping.working_threads -= 1

        future = super().run_in_executor(executor, func, *args)
        self._skipping.working_threads += 1
        future.add_done_callback(done)
        return future

    @contextmanager
    def setting_other_clocks(self) -> Iterator[None]:
        """A board's clock driver and paho read the real time. Left so, a day's readings would be stamped
        within a minute of each other, and a broker would give up on its quiet clients."""
        driver_time = SimpleNamespace(time_ns=lambda: self.wall_ms() * 1_000_000)
        with (
            patch("agent_neo.hardware.wall_clock.time", driver_time),
            patch("paho.mqtt.client.time_func", self.time),
        ):
            yield


@dataclass(frozen=True)
class LoopClock:
    loop: SimulatedLoop
    uptime_s: float  # at the loop's start

    def now_s(self) -> float:
        return self.loop.time() + self.uptime_s

    def wall_ms(self) -> int:
        return self.loop.wall_ms()
