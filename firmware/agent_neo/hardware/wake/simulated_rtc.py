"""An RTC that answers as the kernel's does, kept in files that another process can watch and disturb."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from agent_neo.hardware.simulated import sim_dir
from agent_neo.hardware.sysfs import read_number, read_optional
from agent_neo.runtime.durable import write_file

YEAR_2000_S = 946_684_800
_FLIPPED_BIT = 1 << 16  # about 18 hours


class SimulatedRtc:
    """In STATE/sim/rtc/: `wakealarm`, `error_s`, and the counts `failing_writes` and `wrong_writes`."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = sim_dir(state_dir) / "rtc"

    def now_s(self) -> int:
        return int(time.time() + self._number("error_s"))

    def alarm_s(self) -> int | None:
        """The last alarm that was set, even if it has rung."""
        return int(self._number("wakealarm")) or None

    def lose_power(self) -> None:
        self._store("wakealarm", "")
        self._store("error_s", YEAR_2000_S - int(time.time()))

    def spoil_writes(self, *, failing: int = 0, wrong: int = 0) -> None:
        self._store("failing_writes", failing)
        self._store("wrong_writes", wrong)

    def read(self, name: str) -> str:
        if name == "since_epoch":
            return f"{self.now_s()}\n"
        return f"{self.alarm_s()}\n" if self._is_armed() else ""

    def write(self, name: str, text: str) -> None:
        at_s = int(text)
        if self._use_up("failing_writes"):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if at_s <= self.now_s():
            if read_optional(self._folder / name) != "":
                self._store(name, "")
        elif self._is_armed():
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        else:
            self._store(name, at_s ^ _FLIPPED_BIT if self._use_up("wrong_writes") else at_s)

    def _is_armed(self) -> bool:
        return (self.alarm_s() or 0) > self.now_s()

    def _use_up(self, count: str) -> bool:
        if (left := int(self._number(count))) > 0:
            self._store(count, left - 1)
        return left > 0

    def _number(self, name: str) -> float:
        with suppress(OSError, ValueError):
            return read_number(self._folder / name, -1e10, 1e10)
        return 0

    def _store(self, name: str, value: int | str) -> None:
        write_file(self._folder / name, f"{value}\n".encode())
