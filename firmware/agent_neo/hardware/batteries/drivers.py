"""Opens the gauge that `[battery]` names."""

from pathlib import Path

from agent_neo.hardware.batteries.chemistry import Pack
from agent_neo.hardware.batteries.command import CommandGauge
from agent_neo.hardware.batteries.gauge import Gauge
from agent_neo.hardware.batteries.ina219 import Ina219
from agent_neo.hardware.batteries.max17040 import Max17040
from agent_neo.hardware.batteries.pisugar import PiSugar
from agent_neo.hardware.batteries.power_supply import PowerSupply
from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.batteries.ve_direct import VeDirect
from agent_neo.hardware.board import BatterySection, Board
from agent_neo.hardware.interfaces import BatteryReading, Sensor
from agent_neo.runtime.clock import Clock

EVERY_S = 10.0
COMMAND_EVERY_S = 60.0  # starting a process costs far more than a transfer


class _Unknown:
    def read(self) -> BatteryReading:
        raise ValueError("a mistake in board.toml hides which it is")


def open_gauge(
    board: Board, sys_class: Path, state_dir: Path, clock: Clock, last_pct: float | None = None
) -> Sensor[BatteryReading] | None:
    if board.is_battery_unknown:
        return _Unknown()
    if board.battery is None:
        return None
    return Gauge(_driver(board.battery, sys_class, state_dir), _pack(board.battery), board, clock, last_pct)


def pace_s(section: BatterySection | None) -> float | None:
    """How often to ask. None for the kernel's files, which are cheap enough for every time."""
    if section is None or section.driver in (None, "power_supply"):
        return None
    return section.every_s or (COMMAND_EVERY_S if section.command else EVERY_S)


def _driver(section: BatterySection, sys_class: Path, state_dir: Path) -> Sensor[Sample]:
    match section.driver:
        case None | "power_supply":
            return PowerSupply(sys_class, section)
        case "ina219":
            return Ina219(section)
        case "max17040" | "max17048":
            return Max17040(section)
        case "pisugar":
            return PiSugar(section.device)
        case "ve-direct":
            assert section.device
            return VeDirect(section.device)
        case "command":
            assert section.command
            return CommandGauge(section.command, state_dir)


def _pack(section: BatterySection) -> Pack | None:
    is_built_for_li_ion = section.driver in ("max17040", "max17048", "pisugar")
    chemistry = section.chemistry or ("li-ion" if is_built_for_li_ion else None)
    return Pack(chemistry, section.cells or 1) if chemistry else None
