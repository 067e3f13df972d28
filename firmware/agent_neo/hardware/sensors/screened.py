"""A sensor whose readings are marked when they are out of range or stuck."""

from typing import Literal

from agent_neo.hardware.interfaces import Sensor
from agent_neo.hardware.sections import SensorSection
from agent_neo.hardware.watched import Watched
from agent_neo.runtime.clock import Clock

Suspicion = Literal["range", "stuck"]


class Screened(Watched[float]):
    def __init__(self, name: str, sensor: Sensor[float], section: SensorSection, clock: Clock) -> None:
        super().__init__(f"sensor {name}", None, sensor)
        self.value: float | None = None
        #: What is wrong with the latest reading.
        self.suspect: Suspicion | None = None
        self._limits = section
        self._clock = clock
        self._since_s = 0.0

    @property
    def doubt(self) -> str | None:
        """It quotes no reading, since each new sentence is sent to the whole fleet."""
        limits = self._limits
        if self.suspect == "stuck":
            cause = f"has not changed for over {limits.stuck_after_s:g} s"
        elif self.suspect == "range":
            ends = (("under", limits.min), ("over", limits.max))
            cause = "reads " + " or ".join(f"{side} {end:g}" for side, end in ends if end is not None)
        else:
            return None
        return f"The {self._name} {cause}, so its readings are marked suspect. Check the probe and its cable."

    def take(self, patience_s: float) -> float | None:
        if (raw := super().take(patience_s)) is None:
            return None
        limits, now_s = self._limits, self._clock.now_s()
        if (value := raw / limits.divide_by) != self.value:
            self.value, self._since_s = value, now_s
        if (limits.min is not None and value < limits.min) or (limits.max is not None and value > limits.max):
            self.suspect = "range"
        elif limits.stuck_after_s and now_s - self._since_s >= limits.stuck_after_s:
            self.suspect = "stuck"
        else:
            self.suspect = None
        return value
