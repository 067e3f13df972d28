"""A PiSugar's alarm, through pisugar-server. It holds a time of day and no date, and rings daily."""

from datetime import UTC, datetime

from agent_neo.hardware.pisugar import PiSugarServer

_DAY_S = 86_400
_EVERY_WEEKDAY = "127"  # so that a missed alarm costs one day


class PiSugarAlarm:
    name = "the PiSugar"
    wait_s_max = 23 * 3600

    def __init__(self, server: PiSugarServer) -> None:
        self._server = server

    def read_clock(self) -> int:
        return self._read_time("rtc_time")

    def read_alarm(self) -> int | None:
        enabled = self._server.get("rtc_alarm_enabled")
        if enabled == "false":
            return None
        if enabled != "true":
            raise ValueError(f"pisugar-server gave {enabled[:80]!r} for `rtc_alarm_enabled`")
        now_s = self.read_clock()
        return now_s + ((self._read_time("rtc_alarm_time") - now_s) % _DAY_S or _DAY_S)

    def write_alarm(self, at_s: int) -> None:
        self._server.command("rtc_alarm_set", datetime.fromtimestamp(at_s, UTC).isoformat(), _EVERY_WEEKDAY)

    def clear_alarm(self) -> None:
        self._server.command("rtc_alarm_disable")

    def _read_time(self, name: str) -> int:
        text = self._server.get(name)
        try:
            return int(datetime.fromisoformat(text).timestamp())
        except ValueError:
            raise ValueError(f"pisugar-server gave {text[:80]!r} for `{name}`") from None
