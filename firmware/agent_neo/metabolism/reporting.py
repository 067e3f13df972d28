"""Publishes a node's report. Each crosses the whole fleet, so one is sent only when it says something new."""

import logging

from msgspec.structs import replace

from agent_neo.feature import Services
from agent_neo.metabolism.report import Report
from agent_neo.runtime.codec import encode

log = logging.getLogger(__name__)

BATTERY_NEWS_PCT = 1.0
HEAT_NEWS_C = 3.0
COUNTS_NEWS_S = 60.0
DUTIES_NEWS_S = 900.0
DAYS_NEWS_SHARE = 0.2

_FIGURES = ("battery_pct", "temp_c", "duplicates", "dropped", "battery_days", "disk_days", "duties")


class Reporter:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._last: Report | None = None
        self._last_s = services.clock.now_s()

    def offer(self, report: Report, *, is_mains: bool) -> None:
        last, now_s = self._last, self._services.clock.now_s()
        if last is None or last.state != report.state:
            log.info("Now %s%s", report.state, f": {report.reason}" if report.reason else "")
        is_routine, quiet_s = last is not None and not _is_news(report, last), now_s - self._last_s
        if (
            last is None
            or not is_routine
            or _has_moved(report, last)
            or (quiet_s >= COUNTS_NEWS_S and _has_doubled(report, last))
            or (quiet_s >= DUTIES_NEWS_S and report.duties != last.duties)
        ):
            self._last, self._last_s = report, now_s
            self._services.mesh.statuses.publish(encode(report), is_mains=is_mains, is_routine=is_routine)


def _is_news(report: Report, last: Report) -> bool:
    """Whether more than its figures has changed."""

    def gist(one: Report) -> list[tuple[object, ...]]:
        return [
            (d.name, d.stall, d.last_ok_ms is None, not d.backlog_files, not d.shed_files) for d in one.duties
        ]

    same_readings = (report.battery_pct, report.temp_c) == (last.battery_pct, last.temp_c)
    figures = {name: getattr(last, name) for name in _FIGURES}
    # With other readings, the reason merely quotes them.
    reason = report.reason if same_readings else last.reason
    return gist(report) != gist(last) or replace(report, reason=reason, **figures) != last


def _has_moved(report: Report, last: Report) -> bool:
    def moved(now: float | None, then: float | None, step: float) -> bool:
        return now != then and (now is None or then is None or abs(now - then) >= step)

    return (
        moved(report.battery_pct, last.battery_pct, BATTERY_NEWS_PCT)
        or moved(report.temp_c, last.temp_c, HEAT_NEWS_C)
        or moved(report.battery_days, last.battery_days, 1 + DAYS_NEWS_SHARE * (last.battery_days or 0))
        or moved(report.disk_days, last.disk_days, 1 + DAYS_NEWS_SHARE * (last.disk_days or 0))
    )


def _has_doubled(report: Report, last: Report) -> bool:
    return report.duplicates > 2 * last.duplicates + 100 or report.dropped > 2 * last.dropped
