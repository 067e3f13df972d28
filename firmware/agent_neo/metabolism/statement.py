"""What `neoctl budget` shows: each of a node's budgets, and what its skills cost."""

from typing import TYPE_CHECKING

from msgspec import Struct

from agent_neo.feature import Feature, Services
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MEMORY_RESERVE_BYTES, MIB

if TYPE_CHECKING:
    from agent_neo.metabolism.metabolism import Metabolism


class Line(Struct, frozen=True):
    name: str
    unit: str
    now: float | None
    limit: float
    is_floor: bool


class SkillCost(Struct, frozen=True):
    name: str
    cid: str
    inputs: int
    cpu_s: float  # an input
    energy_j: float
    peak_bytes: int


class StatementWanted(Message, frozen=True):
    kind = "budget.wanted"


class Statement(Message, frozen=True):
    kind = "budget.statement"

    state: str
    reason: str
    awake_because: str
    budgets: list[Line]
    skills: list[SkillCost]


def budget_feature(services: Services, metabolism: Metabolism) -> Feature:
    def answer(asker: Peer, _: StatementWanted) -> None:
        metabolism.sense()
        budget, cpu, flash = metabolism.budget, metabolism.spending.cpu, metabolism.spending.flash
        now, limits = budget.conditions, budget.thresholds
        cpu_pct = 100 / (cpu.period_s * now.cores)
        lines = [
            Line("battery", "%", now.battery_pct, limits.battery_floor_pct, True),
            Line("heat", "°C", now.temp_c, limits.temp_ceiling_c, False),
            Line("cpu", "%", round(cpu.owed * cpu_pct, 1), round(cpu.allowed * cpu_pct, 1), False),
            Line("memory free", "MiB", now.memory_free_bytes // MIB, MEMORY_RESERVE_BYTES // MIB, True),
            Line("disk free", "MiB", now.disk_free_bytes // MIB, DISK_RESERVE_BYTES // MIB, True),
            Line("flash writes", "MiB", round(flash.owed / MIB, 1), flash.allowed / MIB, False),
        ]
        duties_pct = metabolism.sleeping.energy.low_pct or limits.battery_halt_pct
        lines.insert(1, Line("battery, for duties", "%", now.battery_pct, round(duties_pct), True))
        skills = [
            SkillCost(
                cost.name,
                cid,
                cost.inputs,
                cost.cpu_s,
                cost.cpu_s * metabolism.spending.core_w,
                cost.peak_bytes,
            )
            for cid, cost in reversed(metabolism.costs.by_skill.items())
        ]
        statement = Statement(budget.state, budget.reason, metabolism.sleeping.awake_because, lines, skills)
        services.mesh.send(asker, statement)

    return Feature(signals={StatementWanted: answer})
