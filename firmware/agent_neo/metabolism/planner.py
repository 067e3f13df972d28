"""Decides what a node can afford, and when it sleeps. It sees only the past. No I/O and no clock."""

from collections.abc import Sequence

from msgspec import Struct

from agent_neo.metabolism.schedule import Need


class Plant(Struct, frozen=True):
    """What the planner is told of the hardware. It is told nothing of the panel."""

    battery_wh: float
    idle_w: float
    busy_w: float
    halted_w: float
    boot_s: float
    halt_pct: float  # at this reading nothing runs
    floor_pct: float  # under this reading no job runs


class Memory(Struct):
    """All that it has learned, to be kept across a halt."""


class Plan(Struct, frozen=True):
    shed: frozenset[str]  # the names of the needs that are due now, and that it cannot afford
    spare_wh: float  # what jobs may take before `review_s`, above the idle board
    wake_s: float | None  # halt now, and have the board started then; None: stay awake
    review_s: float  # if it stays awake, ask again by then
    is_low: bool  # the battery is in danger, so the halt waits for nothing
    days_left: float | None  # until the duties empty the battery, if no more sun came


class Planner:
    def __init__(self, plant: Plant, memory: Memory | None = None) -> None:
        self.plant = plant
        self.memory = memory or Memory()

    def observe(self, now_s: float, gauge_pct: float, spent_wh: float) -> None:
        """`spent_wh` is the node's own reckoning of its draw since the last call, halts and boots too."""
        raise NotImplementedError

    def plan(self, now_s: float, needs: Sequence[Need], *, has_work: bool) -> Plan:
        """`needs` are those that touch the next 24 hours. Later days are taken to be alike."""
        raise NotImplementedError
