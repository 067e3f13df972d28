"""The settings of a node's hardware, budget and days."""

import re
from datetime import UTC, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from agent_neo.hardware.board import board_names
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import PAUSED, Setting, Settings, choice, number, switch
from agent_neo.metabolism import planner
from agent_neo.metabolism.schedule import Site, Window, parse_window
from agent_neo.runtime.errors import BadInput

_DEGREES = r"([-+]?\d{1,3}(?:\.\d+)?) ?°? ?"


def _place(text: str) -> tuple[float, float] | None:
    found = re.fullmatch(rf"{_DEGREES}([NS]?)[,; ]+{_DEGREES}([EW]?)", text.upper().replace("\u2212", "-"))
    if found and not any(side and "-" in degrees for degrees, side in (found.group(1, 2), found.group(3, 4))):
        north = float(found[1]) * (-1 if found[2] == "S" else 1)
        east = float(found[3]) * (-1 if found[4] == "W" else 1)
        if abs(north) <= 90 and abs(east) <= 180:
            return north, east
    if text:
        raise ValueError("a latitude and a longitude in degrees, such as 55.32,-160.52")
    return None


@lru_cache(16)
def _zone(text: str) -> tzinfo:
    if text.upper() == "UTC":
        return UTC
    try:
        return ZoneInfo(text)
    except ZoneInfoNotFoundError, ValueError, OSError:
        spelled = text.lower().replace(" ", "_")
        if name := next((name for name in available_timezones() if name.lower() == spelled), None):
            return ZoneInfo(name)
    raise ValueError("a time zone's name, such as Europe/Oslo or UTC")


def _windows(text: str) -> tuple[Window, ...]:
    try:
        return tuple(parse_window(part.strip()) for part in text.split(",") if part.strip())
    except BadInput:
        raise ValueError("windows separated by commas, such as 06:00-06:05,noon/10m") from None


BOARD = Setting("board", "generic", choice(board_names), "The node's hardware profile. Read at start.")
BATTERY_FLOOR_PCT = Setting("battery_floor_pct", "30", number(0, 100), "Decline jobs below this charge.")
BATTERY_HALT_PCT = Setting("battery_halt_pct", "5", number(0, 80), "Stop duties below this charge.")
GAUGE_ERROR_PCT = Setting(
    "gauge_error_pct", f"{planner.GAUGE_ERROR_PCT:g}", number(0, 50), "How high the gauge may read when flat."
)
TEMP_CEILING_C = Setting("temp_ceiling_c", "75", number(0, 110), "Decline jobs above this temperature.")
BLOB_QUOTA_MB = Setting("blob_quota_mb", "512", number(0, 1e7), "Disk for blobs that no job needs now.")
LOCATION = Setting("location", "", _place, "Latitude and longitude, for sunrise and sunset.")
TIMEZONE = Setting("timezone", "UTC", _zone, "The zone of its cron lines and windows.")
SLEEP = Setting("sleep", "true", switch, "Halt between duties, if it has a battery and a wake device.")
MEET = Setting("meet", "12:00-12:05", _windows, "The windows in which sleeping nodes wake together.")
LINGER_S = Setting("linger_s", "120", number(0, 3600), "Stay awake this long after a host or a power-up.")
REMOTE = Setting("remote", "false", switch, "It is reached by visits only, and so is never overdue.")
BUTTON_PAUSE_MIN = Setting("button_pause_min", "60", number(0, 1e5), "The button's pause. 0: until resumed.")
JOB_CPU_PCT = Setting("job_cpu_pct", "100", number(1, 100), "The share of all cores that jobs may take.")
FLASH_MB = Setting("flash_mb", "2048", number(1, 1e7), "Decline jobs past this much written in a day.")

METABOLISM_SETTINGS = (
    *(PAUSED, BOARD, BATTERY_FLOOR_PCT, BATTERY_HALT_PCT, GAUGE_ERROR_PCT, TEMP_CEILING_C, BLOB_QUOTA_MB),
    *(LOCATION, TIMEZONE, SLEEP, MEET, LINGER_S, REMOTE, BUTTON_PAUSE_MIN, JOB_CPU_PCT, FLASH_MB),
)


def site_of(settings: Settings, node: Member) -> Site:
    return Site(settings.get(TIMEZONE, node), settings.get(LOCATION, node))
