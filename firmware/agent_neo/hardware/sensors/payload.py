"""The number in what a command printed or a topic carried."""

from contextlib import suppress
from typing import Any

import msgspec

from agent_neo.hardware.sysfs import VALUE_MAX


def number_in(payload: bytes, field: str | None) -> float:
    """All of it, or its `field` if it is JSON. A dot in `field` leads into a nested object."""
    with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError, msgspec.DecodeError):
        value: Any = msgspec.json.decode(payload) if field else payload
        for name in field.split(".") if field else ():
            value = value[name]
        if abs(number := float(value)) <= VALUE_MAX:
            return number
    wanted = f"JSON with a number in `{field}`" if field else "a number"
    raise ValueError(f"it gave {payload[:40].decode(errors='replace').strip()!r}, not {wanted}")
