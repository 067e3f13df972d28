"""The kernel's RTC alarm, such as the Pi 5's: two files in /sys/class/rtc/NAME."""

from pathlib import Path
from typing import Protocol


class Attributes(Protocol):
    def read(self, name: str) -> str: ...

    def write(self, name: str, text: str) -> None: ...


class SysfsAttributes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, name: str) -> str:
        return (self._folder / name).read_text("ascii")

    def write(self, name: str, text: str) -> None:
        (self._folder / name).write_text(text, "ascii")


class Rtc:
    wait_s_max = 27 * 86_400  # many chips match the day of the month, and no more

    def __init__(self, name: str, attributes: Attributes) -> None:
        self.name = name
        self._attributes = attributes

    def read_clock(self) -> int:
        return int(self._attributes.read("since_epoch"))

    def read_alarm(self) -> int | None:
        text = self._attributes.read("wakealarm").strip()
        return int(text) if text else None

    def write_alarm(self, at_s: int) -> None:
        self.clear_alarm()  # writing over an alarm gives EBUSY
        self._attributes.write("wakealarm", f"{at_s}\n")

    def clear_alarm(self) -> None:
        self._attributes.write("wakealarm", "0\n")
