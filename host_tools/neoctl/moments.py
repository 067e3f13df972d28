"""The times that people type after --since and --until."""

import calendar
import re
import time
from datetime import UTC, datetime

from agent_neo.runtime.errors import BadInput

_UNITS_S = {"S": 1, "M": 60, "H": 3600, "D": 86_400, "W": 604_800}
_DAY_S = _UNITS_S["D"]
_DAYS_AGO = {"TODAY": 0, "YESTERDAY": 1}
_AGE_PART = r"([0-9]{1,9}) ?([SMHDW]) ?"


def moment_ms(text: str, option: str, *, at_end: bool = False) -> int:
    """With `at_end`, a bare day or month means its end."""
    try:
        start_s, length_s = _period(text.strip().upper().removesuffix("UTC").strip())
    except ValueError, OverflowError:
        raise BadInput(
            f"{option} cannot be {text.strip()[:40]!r}. Give a date such as 2027-03-01, 2027-03 or today, a "
            "time such as 2027-03-01T06:30 (UTC, unless it ends in an offset), or an age such as 1h30m or 7d."
        ) from None
    return round((start_s + length_s * at_end) * 1000)


def _period(text: str) -> tuple[float, int]:
    """Its start and its length, in seconds."""
    now_s = time.time()
    if text in _DAYS_AGO:
        return (now_s // _DAY_S - _DAYS_AGO[text]) * _DAY_S, _DAY_S
    if re.fullmatch(f"({_AGE_PART})+", text):
        return now_s - sum(int(count) * _UNITS_S[unit] for count, unit in re.findall(_AGE_PART, text)), 0
    if re.fullmatch("[0-9]{4}-[0-9]{2}", text):
        moment = datetime.fromisoformat(f"{text}-01")
        days = calendar.monthrange(moment.year, moment.month)[1]
    else:
        moment = datetime.fromisoformat(text)
        days = 1 if len(text) <= len("2027-03-01") else 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), days * _DAY_S
