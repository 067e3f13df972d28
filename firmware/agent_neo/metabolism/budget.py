"""Whether the node can afford work now, and if not, why. No I/O and no clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from agent_neo.hardware.interfaces import State
from agent_neo.metabolism.conditions import Conditions
from agent_neo.metabolism.planner import GAUGE_ERROR_PCT
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MEMORY_RESERVE_BYTES, MIB

# How far a reading must recover. Stopping work itself lifts the gauge and cools the chip a little.
BATTERY_MARGIN_PCT: Final = 5
HEAT_MARGIN_C: Final = 5
# Learning gives way before jobs do, and duties after them.
LEARNING_MARGIN_PCT: Final = 10
DUTY_HEAT_MARGIN_C: Final = 10

_DANGER: Final = "battery is too low even for duties"  # only if the floor is set below the halt level
_UNREAD: Final = Conditions(None, False, None, 0.0, 0, 0, 0)


@dataclass(frozen=True)
class Thresholds:
    battery_floor_pct: float = 30
    temp_ceiling_c: float = 75
    battery_halt_pct: float = 5
    gauge_error_pct: float = GAUGE_ERROR_PCT


class _Tripwire:
    """Stays crossed until the reading has recovered by a margin. A new threshold starts afresh."""

    def __init__(self) -> None:
        self._crossed: float | None = None

    def is_crossed(self, reading: float, floor: float, resume_at: float) -> bool:
        is_under = reading < floor or (self._crossed == floor and reading < resume_at)
        self._crossed = floor if is_under else None
        return is_under


class Budget:
    def __init__(self) -> None:
        self.conditions = _UNREAD
        self.state: State = "conserving"
        self.reason = "sensors have not been read yet"
        self.thresholds = Thresholds()
        self.pause: str | None = None
        self.is_under_floor = self.is_out_of_memory = self._is_empty = False
        #: Why no duty may run.
        self.duty_hold: str | None = self.reason
        self._floor, self._empty, self._ceiling, self._scorching, self._memory = (
            _Tripwire() for _ in range(5)
        )

    def update(
        self,
        conditions: Conditions,
        thresholds: Thresholds,
        pause: str | None,
        stall: str | None = None,
        spent: Sequence[str] = (),
    ) -> None:
        """`spent` are the budgets that others keep, and that have run out."""
        self.conditions, self.thresholds, self.pause = conditions, thresholds, pause
        # Judged during a pause too, so that resuming does not forget a low battery.
        shortages = [self._judge_battery(), self._judge_heat(), self._judge_supply(), self._judge_memory()]
        danger = self._judge_danger()
        self.duty_hold = f"the node was {pause}" if pause else danger
        if stall:
            self.state, self.reason = "stalled", stall
        elif pause:
            self.state, self.reason = "paused", pause
        else:
            self.reason = " and ".join(filter(None, (*shortages, *spent))) or (danger and _DANGER) or ""
            self.state = "conserving" if self.reason else "active"

    @property
    def may_learn(self) -> bool:
        pct = self._battery_pct()
        return pct is None or pct >= min(self.thresholds.battery_floor_pct + LEARNING_MARGIN_PCT, 100)

    def refusal(self, *, memory_bytes: int, disk_bytes: int) -> str | None:
        """Why work that needs this much more cannot be accepted now, or None if it can."""
        return (
            self.reason
            or _shortage("memory", memory_bytes, self.conditions.memory_free_bytes, MEMORY_RESERVE_BYTES)
            or self.disk_shortage(disk_bytes)
        )

    def disk_shortage(self, disk_bytes: int) -> str | None:
        return _shortage("disk", disk_bytes, self.conditions.disk_free_bytes, DISK_RESERVE_BYTES)

    def _battery_pct(self) -> float | None:
        return None if self.conditions.on_mains else self.conditions.battery_pct

    def _judge_battery(self) -> str | None:
        self.is_under_floor = False
        if self.conditions.battery_gauge_lost:
            return "battery gauge has stopped answering, so the charge is unknown"
        pct, floor_pct = self._battery_pct(), self.thresholds.battery_floor_pct
        resume_pct = min(floor_pct + BATTERY_MARGIN_PCT, 100)
        if pct is None or not self._floor.is_crossed(pct, floor_pct, resume_pct):
            return None
        self.is_under_floor = True
        if pct < floor_pct:
            return f"battery is at {pct:g}%, under its floor of {floor_pct:g}%"
        return f"battery is at {pct:g}%, waiting to recover to {resume_pct:g}%"

    def _judge_heat(self) -> str | None:
        temp_c, ceiling_c = self.conditions.temp_c, self.thresholds.temp_ceiling_c
        resume_c = ceiling_c - HEAT_MARGIN_C
        # With no reading work goes on: the chip throttles itself, whereas nothing else guards a battery.
        if temp_c is None or not self._ceiling.is_crossed(-temp_c, -ceiling_c, -resume_c):
            return None
        if temp_c > ceiling_c:
            return f"temperature is {temp_c:g} °C, over its ceiling of {ceiling_c:g} °C"
        return f"temperature is {temp_c:g} °C, waiting to cool to {resume_c:g} °C"

    def _judge_supply(self) -> str | None:
        return "its supply voltage has dipped" if self.conditions.is_under_voltage else None

    def _judge_memory(self) -> str | None:
        free_bytes = self.conditions.memory_free_bytes
        self.is_out_of_memory = self._memory.is_crossed(
            free_bytes, MEMORY_RESERVE_BYTES, 2 * MEMORY_RESERVE_BYTES
        )
        return "its memory is nearly full" if self.is_out_of_memory else None

    def _judge_danger(self) -> str | None:
        pct, halt_pct = self._battery_pct(), self.thresholds.battery_halt_pct
        temp_c, hottest_c = self.conditions.temp_c, self.thresholds.temp_ceiling_c + DUTY_HEAT_MARGIN_C
        if pct is not None:
            self._is_empty = self._empty.is_crossed(pct, halt_pct, halt_pct + BATTERY_MARGIN_PCT)
        elif not self.conditions.battery_gauge_lost:  # a gauge that dies does not fill the battery
            self._is_empty = False
        is_hot = temp_c is not None and self._scorching.is_crossed(
            -temp_c, -hottest_c, HEAT_MARGIN_C - hottest_c
        )
        return "the battery was low" if self._is_empty else "the node was too hot" if is_hot else None


def _shortage(resource: str, needed_bytes: int, free_bytes: int, reserve_bytes: int) -> str | None:
    if needed_bytes + reserve_bytes <= free_bytes:
        return None
    needed_mib = -(-needed_bytes // MIB)  # rounded up, so that the figures never seem to fit
    return (
        f"{resource} has {free_bytes // MIB} MiB free, and the work needs {needed_mib} MiB"
        f" on top of the node's reserve of {reserve_bytes // MIB} MiB"
    )
