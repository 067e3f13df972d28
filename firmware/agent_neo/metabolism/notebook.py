"""What a node notes for its next start. Losing it costs what was learned, and nothing else."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from agent_neo.hardware.machine import Power
from agent_neo.housekeeping.time_kept import Anchor, KeptTime
from agent_neo.mesh.statuses import SignedStatus
from agent_neo.metabolism.planner import Memory
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state

NOTEBOOK_FILE = "notebook"


class Halt(Struct, frozen=True):
    """In seconds since 1970."""

    at_s: float
    until_s: float | None
    reason: str


class Cost(Struct, frozen=True, array_like=True):
    """Of a skill, on this board."""

    name: str
    inputs: int = 0
    cpu_s: float = 0.0  # an input, weighted to the latest
    peak_bytes: int = 0


class Notebook(Struct):
    version: Literal[1] = 1
    saved_s: float | None = None  # since 1970
    planner: Memory | None = None
    anchor: Anchor | None = None
    halt: Halt | None = None  # until the start after it
    battery_pct: float | None = None  # as last read, or reckoned while the gauge is lost
    listened_s: float = 0.0  # spent awake since the time was lost, waiting to be told it
    flash_owed_bytes: float = 0.0
    disk_free: list[tuple[float, int]] = field(default_factory=list)  # when, and how many bytes
    costs: dict[str, Cost] = field(default_factory=dict)  # by the skill's CID, the latest last
    statuses: list[SignedStatus] = field(default_factory=list)


async def recall(folder: Path, power: Power) -> tuple[Notebook, KeptTime | None]:
    """The notes, and the time that follows from them."""
    notebook, device_s = Notebook(), None
    with suppress(NeoError, OSError):
        notebook = load_state(folder / NOTEBOOK_FILE, Notebook) or notebook
    if not (notebook.anchor and power.can_wake):
        return notebook, None
    with suppress(NeoError):
        device_s = await power.clock_s()
    return notebook, notebook.anchor.at(device_s)
