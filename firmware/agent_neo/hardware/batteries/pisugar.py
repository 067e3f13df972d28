"""A PiSugar's battery, through its maker's server."""

from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.pisugar import PiSugarServer


class PiSugar:
    def __init__(self, socket_path: str | None) -> None:
        self._server = PiSugarServer(socket_path)

    def read(self) -> Sample:
        pct = self._number("battery")
        # Plugged in is not mains: the plug may lead to a panel.
        is_plugged = self._server.get("battery_power_plugged") == "true"
        charging = self._server.get("battery_charging") == "true"
        return Sample(pct, self._number("battery_v"), charging=charging, is_full=is_plugged and pct >= 99)

    def _number(self, name: str) -> float:
        answer = self._server.get(name)
        try:
            return float(answer)
        except ValueError:
            raise ValueError(f"pisugar-server gives {answer[:80]!r} for `{name}`") from None
