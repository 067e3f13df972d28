"""Keeps damaged bytes, in case someone wants to look at them or dig something out."""

import hashlib
from contextlib import suppress
from pathlib import Path

from agent_neo.runtime.durable import remove, write_file
from agent_neo.runtime.limits import DAMAGED_BYTES_MAX

DAMAGED_FOLDER = "damaged"


def set_aside(folder: Path, name: str, data: bytes) -> Path:
    """Named by content, so that a recovery which is cut off and run again leaves one copy."""
    copy = folder / DAMAGED_FOLDER / f"{name}.{hashlib.sha256(data).hexdigest()[:8]}"
    write_file(copy, data)
    room_bytes = DAMAGED_BYTES_MAX - len(data)
    others = {}
    for path in set(copy.parent.iterdir()) - {copy}:
        with suppress(FileNotFoundError):  # a blob and the ledger may be set aside at once
            others[path] = path.stat()
    for older in sorted(others, key=lambda path: -others[path].st_mtime_ns):
        room_bytes -= others[older].st_size
        if room_bytes < 0:
            remove(older)
    return copy
