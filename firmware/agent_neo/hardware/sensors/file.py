"""A sensor whose kernel driver shows its value as a number in a file."""

from pathlib import Path

from agent_neo.hardware.sysfs import VALUE_MAX, read_number


class FileSensor:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> float:
        return read_number(self._path, -VALUE_MAX, VALUE_MAX)
