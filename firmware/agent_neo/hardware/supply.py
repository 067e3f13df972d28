"""Whether a Pi's 5 V sags, and whether its firmware is slowing it down."""

from pathlib import Path

from agent_neo.hardware.interfaces import SupplyReading
from agent_neo.hardware.sysfs import read_number, read_optional
from agent_neo.runtime.clock import Clock

DIP_REMEMBERED_S = 300.0  # the kernel forgets one after 2 s
DIP_FAULT = (
    f"The 5 V supply dipped in the last {DIP_REMEMBERED_S / 60:g} minutes, which can corrupt the card. "
    "Use a shorter, thicker cable or a stronger converter, or unplug a USB device."
)

_UNDER_VOLTAGE = 1 << 0
_SLOWED = 1 << 1 | 1 << 2  # not bit 3, the soft limit, at which a 3B+ spends any warm day
_WAS_UNDER_VOLTAGE = 1 << 16


class Supply:
    def __init__(self, alarm: Path | None, flags: Path | None, clock: Clock) -> None:
        self._alarm = alarm
        self._flags = flags
        self._clock = clock
        self._earlier_flags = _WAS_UNDER_VOLTAGE  # a dip from before the start may be months old
        self._dipped_s: float | None = None

    def read(self) -> SupplyReading:
        now_s = self._clock.now_s()
        flags = int(self._flags.read_text("ascii"), 16) if self._flags else 0
        dipped_between_reads = flags & ~self._earlier_flags & _WAS_UNDER_VOLTAGE
        self._earlier_flags = flags
        if flags & _UNDER_VOLTAGE or dipped_between_reads or (self._alarm and read_number(self._alarm, 0, 1)):
            self._dipped_s = now_s
        is_recent = self._dipped_s is not None and now_s - self._dipped_s < DIP_REMEMBERED_S
        return SupplyReading(is_recent, bool(flags & _SLOWED))


def find_supply(sys_class: Path, firmware: Path, clock: Clock) -> Supply | None:
    """None on a machine with neither file."""
    monitors = (one for one in sys_class.glob("hwmon/hwmon*") if read_optional(one / "name") == "rpi_volt")
    alarm = next((monitor / "in0_lcrit_alarm" for monitor in monitors), None)
    flags = path if (path := firmware / "get_throttled").exists() else None
    return Supply(alarm, flags, clock) if alarm or flags else None
