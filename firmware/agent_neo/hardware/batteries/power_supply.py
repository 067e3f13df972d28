"""A battery with a kernel driver, from /sys/class/power_supply.

psutil.sensors_battery() will not do: it goes by a supply's name, and ignores `present`.
"""

from pathlib import Path

from agent_neo.hardware.batteries.sample import PLAUSIBLE_PCT_MAX, Sample
from agent_neo.hardware.sections import BatterySection
from agent_neo.hardware.sysfs import read_number, read_optional


class PowerSupply:
    def __init__(self, sys_class: Path, section: BatterySection) -> None:
        self._supplies = sys_class / "power_supply"
        self._ignore_mains = section.ignore_mains
        self._is_expected = section.driver is not None
        self._battery = self._supplies / section.supply if section.supply else None

    def read(self) -> Sample | None:
        # A driver may load late, so keep looking. Once found, a battery that vanishes is a fault.
        self._battery = self._battery or self._find_battery()
        if self._battery is None:
            if self._is_expected:
                raise OSError(f"{self._supplies} holds no battery; is its `dtoverlay` in config.txt?")
            return None
        status = read_optional(self._battery / "status")
        on_mains = status != "Discharging" and self._mains_is_online()
        if not _is_present(self._battery):
            if on_mains:
                return None
            raise ValueError(f"{self._battery} says that its battery is absent")
        pct, microvolts = _charge_pct(self._battery), read_optional(self._battery / "voltage_now") or ""
        volts = int(microvolts) / 1e6 or None if microvolts.isdigit() else None
        if pct is None and volts is None:
            lack = "reports no charge level" if self._battery.exists() else "does not exist"
            raise ValueError(f"{self._battery} {lack}")
        # No current, since drivers disagree about its sign.
        return Sample(pct, volts, charging=status == "Charging", is_full=status == "Full", on_mains=on_mains)

    def _find_battery(self) -> Path | None:
        return next(filter(_is_present, self._of_type("Battery", "UPS")), None)

    def _mains_is_online(self) -> bool:
        online = (read_optional(supply / "online") == "1" for supply in self._of_type("Mains"))
        return not self._ignore_mains and any(online)

    def _of_type(self, *types: str) -> list[Path]:
        return [
            supply
            for supply in sorted(self._supplies.glob("*"))
            if read_optional(supply / "type") in types
            and read_optional(supply / "scope") != "Device"  # a wireless mouse does not power the board
        ]


def _is_present(battery: Path) -> bool:
    return read_optional(battery / "present") != "0"  # an empty holder can still report 100%


def _charge_pct(battery: Path) -> float | None:
    if (battery / "capacity").exists():
        return read_number(battery / "capacity", 0, PLAUSIBLE_PCT_MAX)
    for quantity in ("energy", "charge"):
        if (battery / f"{quantity}_now").exists():
            full = read_number(battery / f"{quantity}_full", 1, 2**31)
            return 100 * read_number(battery / f"{quantity}_now", 0, full * PLAUSIBLE_PCT_MAX / 100) / full
    return None
