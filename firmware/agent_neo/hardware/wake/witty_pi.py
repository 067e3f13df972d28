"""Witty Pi 4: a microcontroller on I2C that cuts the board's supply and restores it at an alarm."""

import math
import os
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

from agent_neo.hardware.i2c import I2cChip

ADDRESS = 0x08
_START_WHEN_POWERED = 17
_START_ALARM = range(27, 31)  # second, minute, hour, day of the month; all zero for none
_STOP_ALARM = range(32, 36)
_FALLBACK_WAKE = 49  # hours after the cut, or days with the top bit
_SECOND, _MINUTE, _HOUR, _DAY, _WEEKDAY, _MONTH, _YEAR = range(58, 65)

_IN_DAYS = 0x80
_CLOCK_WAS_STOPPED = 0x80  # shares a register with the seconds
_FALLBACK_SLACK = 1.15  # it is timed by a rough oscillator, and must not come before the alarm
_UNPLANNED_OFF_H = 24


class WittyPi:
    name = "the Witty Pi"
    wait_s_max = 27 * 86_400  # the alarm has no month

    def __init__(self, chip: I2cChip, proc: Path) -> None:
        self._chip = chip
        self._proc = proc
        # The vendor's scripts keep local time in it. One fixed offset, since the chip knows no summer time.
        self._zone = timezone(timedelta(seconds=time.localtime().tm_gmtoff))

    def read_clock(self) -> int:
        return int(self._now().timestamp())

    def read_alarm(self) -> int | None:
        second, minute, hour, day = (_from_bcd(self._chip.read_byte(register)) for register in _START_ALARM)
        if not day:
            return None
        now = self._now()
        today = now.replace(hour=hour, minute=minute, second=second)
        for at in (today + timedelta(days) for days in range(63)):
            if at.day == day and at > now:
                return int(at.timestamp())
        raise ValueError(f"its alarm is for day {day} of the month")

    def write_alarm(self, at_s: int) -> None:
        self._require_vendor_daemon()
        # The alarm matches for 2 s. If it is missed, the fallback saves waiting a month for the next.
        self._write_settings(math.ceil((at_s - self.read_clock()) * _FALLBACK_SLACK / 3600) + 1)
        at = datetime.fromtimestamp(at_s, self._zone)
        for register, value in zip(_START_ALARM, (at.second, at.minute, at.hour, at.day), strict=True):
            self._chip.write_byte(register, _to_bcd(value))

    def clear_alarm(self) -> None:
        self._write_settings(_UNPLANNED_OFF_H)
        for register in _START_ALARM:
            self._chip.write_byte(register, 0)

    def _write_settings(self, fallback_h: int) -> None:
        fallback = max(1, fallback_h) if fallback_h < _IN_DAYS else _IN_DAYS | math.ceil(fallback_h / 24)
        settings = {_START_WHEN_POWERED: 1, _FALLBACK_WAKE: fallback} | dict.fromkeys(_STOP_ALARM, 0)
        for register, value in settings.items():
            self._chip.write_byte(register, value)
            if (stored := self._chip.read_byte(register)) != value:
                raise ValueError(f"register {register} reads back as {stored}, not {value}")

    def _now(self) -> datetime:
        second, fields = self._read_time()
        if self._read_second() < second:  # the minute ended between two registers
            second, fields = self._read_time()
        year, month, day, hour, minute = fields
        return datetime(2000 + year, month, day, hour, minute, second, tzinfo=self._zone)

    def _read_time(self) -> tuple[int, list[int]]:
        registers = (_YEAR, _MONTH, _DAY, _HOUR, _MINUTE)
        return self._read_second(), [_from_bcd(self._chip.read_byte(register)) for register in registers]

    def _read_second(self) -> int:
        return _from_bcd(self._chip.read_byte(_SECOND) & ~_CLOCK_WAS_STOPPED)

    def _require_vendor_daemon(self) -> None:
        if (folder := _vendor_folder(self._proc)) is None:
            raise ValueError("its daemon.sh is not running, and without that it never cuts or restores power")
        if (schedule := folder / "schedule.wpi").exists():
            raise ValueError(f"{schedule} would overwrite the alarm, so delete that file")


def _vendor_folder(proc: Path) -> Path | None:
    for pid in filter(str.isdigit, os.listdir(proc)):
        with suppress(OSError):  # it has just ended
            for word in (proc / pid / "cmdline").read_bytes().split(b"\0")[:2]:
                if word.endswith(b"/wittypi/daemon.sh"):
                    return Path(os.fsdecode(word)).parent
    return None


def _to_bcd(number: int) -> int:
    return number // 10 << 4 | number % 10


def _from_bcd(byte: int) -> int:
    if not (digits := f"{byte:x}").isdecimal():
        raise ValueError(f"a register holds {byte:#04x}, which is not a time")
    return int(digits)
