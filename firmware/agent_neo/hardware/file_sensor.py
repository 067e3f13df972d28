"""A sensor whose kernel driver shows its value as a number in a file."""

from pathlib import Path

from agent_neo.hardware.board import SensorSection
from agent_neo.hardware.sysfs import read_number


class FileSensor:
    def __init__(self, state_dir: Path, section: SensorSection) -> None:
        self._path = state_dir / section.path
        self._divide_by = section.divide_by

    def read(self) -> float:
        return read_number(self._path, -1e18, 1e18) / self._divide_by
