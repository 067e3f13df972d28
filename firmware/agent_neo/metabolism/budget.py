"""Whether the node can afford work now, and if not, why. No I/O and no clock."""

from dataclasses import dataclass
from typing import Final

from agent_neo.hardware.interfaces import State
from agent_neo.metabolism.conditions import Conditions
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MEMORY_RESERVE_BYTES, MIB

# How far a reading must recover. Stopping work itself lifts the gauge and cools the chip a little.
BATTERY_MARGIN_PCT: Final = 5
HEAT_MARGIN_C: Final = 5

_UNREAD: Final = Conditions(None, False, None, 0.0, 0, 0, 0)


@dataclass(frozen=True)
class Thresholds:
    battery_floor_pct: float = 30
    temp_ceiling_c: float = 75


class Budget:
    def __init__(self) -> None:
        self.conditions = _UNREAD
        self.state: State = "conserving"
        self.reason = "sensors have not been read yet"
        # The threshold that was crossed, until the reading recovers. A new threshold starts afresh.
        self._crossed_floor_pct: float | None = None
        self._crossed_ceiling_c: float | None = None

    def update(
        self, conditions: Conditions, thresholds: Thresholds, paused: bool, stall: str | None = None
    ) -> None:
        self.conditions = conditions
        # Judged during a pause too, so that resuming does not forget a low battery.
        battery = self._judge_battery(thresholds.battery_floor_pct)
        heat = self._judge_heat(thresholds.temp_ceiling_c)
        if stall:
            self.state, self.reason = "stalled", stall
        elif paused:
            self.state, self.reason = "paused", "paused by its owner"
        else:
            self.reason = " and ".join(filter(None, (battery, heat)))
            self.state = "conserving" if self.reason else "active"

    def refusal(self, *, memory_bytes: int, disk_bytes: int) -> str | None:
        """Why work that needs this much more cannot be accepted now, or None if it can."""
        return (
            self.reason
            or _shortage("memory", memory_bytes, self.conditions.memory_free_bytes, MEMORY_RESERVE_BYTES)
            or self.disk_shortage(disk_bytes)
        )

    def disk_shortage(self, disk_bytes: int) -> str | None:
        return _shortage("disk", disk_bytes, self.conditions.disk_free_bytes, DISK_RESERVE_BYTES)

    def _judge_battery(self, floor_pct: float) -> str | None:
        if self.conditions.battery_gauge_lost:
            return "battery gauge has stopped answering, so the charge is unknown"
        pct = self.conditions.battery_pct
        if pct is None or self.conditions.on_mains:
            return None
        if pct < floor_pct:
            self._crossed_floor_pct = floor_pct
            return f"battery is at {pct:g}%, under its floor of {floor_pct:g}%"
        resume_pct = min(floor_pct + BATTERY_MARGIN_PCT, 100)
        if self._crossed_floor_pct == floor_pct and pct < resume_pct:
            return f"battery is at {pct:g}%, waiting to recover to {resume_pct:g}%"
        self._crossed_floor_pct = None
        return None

    def _judge_heat(self, ceiling_c: float) -> str | None:
        temp_c = self.conditions.temp_c
        if temp_c is None:  # the chip throttles itself, whereas nothing else guards a battery
            return None
        if temp_c > ceiling_c:
            self._crossed_ceiling_c = ceiling_c
            return f"temperature is {temp_c:g} °C, over its ceiling of {ceiling_c:g} °C"
        resume_c = ceiling_c - HEAT_MARGIN_C
        if self._crossed_ceiling_c == ceiling_c and temp_c > resume_c:
            return f"temperature is {temp_c:g} °C, waiting to cool to {resume_c:g} °C"
        self._crossed_ceiling_c = None
        return None


def _shortage(resource: str, needed_bytes: int, free_bytes: int, reserve_bytes: int) -> str | None:
    if needed_bytes + reserve_bytes <= free_bytes:
        return None
    needed_mib = -(-needed_bytes // MIB)  # rounded up, so that the figures never seem to fit
    return (
        f"{resource} has {free_bytes // MIB} MiB free, and the work needs {needed_mib} MiB"
        f" on top of the node's reserve of {reserve_bytes // MIB} MiB"
    )
