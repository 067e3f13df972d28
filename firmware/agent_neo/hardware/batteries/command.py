"""Any gauge that a command can read. It prints a percentage, or a JSON object."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.command import output_of


class _Printed(Struct):
    pct: float | None = None
    volts: float | None = None
    amps: float | None = None
    charging: bool = False


class CommandGauge:
    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._command = command
        self._folder = folder

    def read(self) -> Sample:
        output = output_of(self._command, self._folder).strip()
        try:
            if not output.startswith(b"{"):
                return Sample(float(output.removesuffix(b"%")))
            printed = msgspec.json.decode(output, type=_Printed)
        except ValueError, msgspec.DecodeError:
            shown = output[:40].decode(errors="replace")
            raise ValueError(
                f"it printed {shown!r}, not a percentage or JSON with `pct` or `volts`"
            ) from None
        return Sample(printed.pct, printed.volts, printed.amps, printed.charging or (printed.amps or 0) > 0)
