"""A DS18B20 or a relative on the 1-Wire bus, in °C."""

import re
from pathlib import Path

_ANSWER = re.compile(r"((?:[0-9a-f]{2} ){9}): crc=\w\w (YES|NO)\n.*t=(-?\d+)")
_POWER_ON_MILLIDEGREES = 85_000
_POWER_ON_BYTE_6 = 0x0C  # a conversion that really gives 85 °C leaves 0x10 here
_TRIES = 2  # a long cable garbles the odd answer


class OneWireSensor:
    def __init__(self, sys_bus: Path, probe: str) -> None:
        self._devices = sys_bus / "w1" / "devices"
        self._probe = probe

    def read(self) -> float:
        for _ in range(_TRIES):
            answer = _ANSWER.match(self._convert())
            scratchpad = bytes.fromhex(answer[1]) if answer else b""
            if not answer or answer[2] == "NO":
                trouble = "its answer fails the CRC; look at the cable and the 4.7 kΩ pull-up"
            elif not any(scratchpad):  # whose CRC is right, by ill luck
                trouble = "it answers all zeros, so the data wire is grounded or has no pull-up"
            elif int(answer[3]) == _POWER_ON_MILLIDEGREES and scratchpad[6] == _POWER_ON_BYTE_6:
                trouble = "it gives its power-on value, 85 °C, so it loses power while measuring"
            else:
                return int(answer[3]) / 1000
        raise ValueError(trouble)

    def _convert(self) -> str:
        if not self._devices.exists():
            raise OSError("1-Wire is off, so add `dtoverlay=w1-gpio` to /boot/firmware/config.txt and reboot")
        if not (probe := self._devices / self._probe).exists():
            seen = ", ".join(sorted(path.name for path in self._devices.glob("??-*"))) or "none"
            raise OSError(f"{self._probe} is not on the bus (found: {seen})")
        return (probe / "w1_slave").read_text("ascii", errors="replace")
