"""Any sensor that a command can read."""

from collections.abc import Sequence
from pathlib import Path

from agent_neo.hardware.command import output_of
from agent_neo.hardware.sensors.payload import number_in


class CommandSensor:
    def __init__(self, command: Sequence[str], folder: Path, field: str | None) -> None:
        self._command = command
        self._folder = folder
        self._field = field

    def read(self) -> float:
        return number_in(output_of(self._command, self._folder), self._field)
