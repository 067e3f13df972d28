"""Which run of its logs a machine writes to.

Signing two different records at one position is a fork, and no peer can take both. So a writer that
cannot be sure of its own head starts again at record 1 under a new random epoch.
"""

import platform
import secrets
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agent_neo.runtime.durable import read_json, write_json
from agent_neo.runtime.errors import NeoError

EPOCH_VERSION = 1


class _Epoch(Struct):
    epoch: str
    place: str


def _place(records: Path) -> str:
    """Changes when the folder is copied, whose original may go on writing."""
    return f"{platform.node()}:{str(records.resolve())!a}:{records.stat().st_ino}"


def current_epoch(records: Path) -> str:
    with suppress(NeoError):
        stored = read_json(records.with_name("epoch.json"), EPOCH_VERSION, _Epoch)
        if stored.place == _place(records):
            return stored.epoch
    return open_epoch(records)


def open_epoch(records: Path) -> str:
    epoch = secrets.token_hex(8)
    write_json(records.with_name("epoch.json"), EPOCH_VERSION, _Epoch(epoch, _place(records)))
    return epoch
