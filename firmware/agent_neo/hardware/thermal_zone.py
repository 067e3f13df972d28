"""The processor's temperature in °C, from /sys/class/thermal.

One file is read, where psutil.sensors_temperatures() would read every sensor on the machine.
"""

from pathlib import Path

from agent_neo.hardware.sections import ThermalSection
from agent_neo.hardware.sysfs import read_number

PLAUSIBLE_C = (-60, 150)


class ThermalZone:
    def __init__(self, sys_class: Path, section: ThermalSection) -> None:
        self._millidegrees = sys_class / "thermal" / f"thermal_zone{section.zone}" / "temp"

    def read(self) -> float:
        coldest_c, hottest_c = PLAUSIBLE_C
        return round(read_number(self._millidegrees, coldest_c * 1000, hottest_c * 1000) / 1000, 1)
