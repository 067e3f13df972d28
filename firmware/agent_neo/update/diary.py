"""What updating must remember across halts. It is a cache: losing it costs a comparison, or some waiting."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state
from agent_neo.update.records import Vitals
from agent_neo.update.slots import SLOTS_FOLDER

DIARY_FILE = Path(SLOTS_FOLDER, "diary")


class Diary(Struct):
    """Times are in seconds since 1970."""

    version: Literal[1]
    vitals: dict[str, Vitals] = {}  # by the CID of the release, which is empty for the base
    sampled_s: float | None = None
    verified_s: float | None = None
    neighbours: dict[str, float] = {}  # when each was last linked
    expected: dict[str, float] = {}  # for a node on trial: when it was last in reach, or promised to be


def load_diary(state: Path) -> Diary:
    with suppress(NeoError, OSError):
        return load_state(state / DIARY_FILE, Diary) or Diary(1)
    return Diary(1)
