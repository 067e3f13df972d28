"""Holds a child to its CPU and wall limits, from outside."""

import asyncio
import time
from collections.abc import Callable

from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.jobs.skill import Limits

_TICKS_PER_LIMIT = 16
_TICK_S_MIN, _TICK_S_MAX = 0.004, 0.1


class Watchdog:
    """Watches one round. Each finished input renews the allowance, until the round's deadline.

    It looks at intervals rather than at each input, so fast inputs cost neod nothing, and any
    doubt (two ticks at most) goes to the skill.
    """

    def __init__(
        self,
        limits: Limits,
        deadline: float,
        *,
        finished: Callable[[], int],
        cpu_s: Callable[[], float],
        kill: Callable[[], None],
    ) -> None:
        self.verdict: Failure | None = None
        self.suspect = 0  # the index of the input being timed
        self._limits, self._deadline = limits, deadline
        self._finished, self._cpu_s, self._kill = finished, cpu_s, kill
        self._tick_s = min(max(limits.cpu_seconds / _TICKS_PER_LIMIT, _TICK_S_MIN), _TICK_S_MAX)
        self._began_cpu_s = cpu_s()
        self._began_at = self._looked_at = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._look)

    def cancel(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        now, cpu_s, finished, limits = time.monotonic(), self._cpu_s(), self._finished(), self._limits
        if finished > self.suspect and self._looked_at < self._deadline:
            self.suspect, self._began_at, self._began_cpu_s = finished, now, cpu_s
        self._looked_at = now
        if cpu_s - self._began_cpu_s > limits.cpu_seconds:
            cause = f"The skill used more than {limits.cpu_seconds:g} s of CPU."
            self._convict(Failure("cpu", f"{cause} Raise --cpu-seconds if it needs more."))
        elif now - self._began_at > limits.wall_seconds:
            cause = f"The skill did not finish within {limits.wall_seconds:g} s."
            self._convict(Failure("timeout", f"{cause} Raise --cpu-seconds if it needs longer."))
        else:
            self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._look)

    def _convict(self, verdict: Failure) -> None:
        self.verdict = verdict
        self._kill()
