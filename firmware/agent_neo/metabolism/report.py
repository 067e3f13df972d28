"""What a node says of its own condition, in its status."""

from msgspec import Struct

from agent_neo.hardware.interfaces import State
from agent_neo.housekeeping.time_signals import ClockReport
from agent_neo.mesh.mesh import Mesh
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid


class DutyReport(Struct, frozen=True, array_like=True):
    name: str
    last_ok_ms: int | None = None
    stall: str = ""  # why it hangs, fails or has stopped producing; the same words for as long as that lasts
    backlog_files: int = 0
    backlog_bytes: int = 0
    shed_files: int = 0


class Rhythm(Struct, frozen=True, omit_defaults=True):
    """Of a node that halts."""

    halt: str = ""  # why it is going down now
    until_ms: int | None = None
    meeting_ms: tuple[int, int] | None = None  # if nobody may hear of it before that window


class UpdateReport(Struct, frozen=True, omit_defaults=True):
    """Of the rollout that a node follows. Each bit of a set stands for one of its patches."""

    rollout: str
    step: str  # waiting, fetching, installing, trying or done
    reason: str = ""
    holds: int = 0
    needs: int = 0
    relays: bool = False  # it fetches what others need
    metered: tuple[str, ...] = ()  # the ends of the DIDs of its neighbours by metered links


class Report(Struct, frozen=True, omit_defaults=True):
    state: State
    reason: str = ""
    battery_pct: float | None = None
    temp_c: float | None = None
    release: str = ""
    faults: tuple[str, ...] = ()
    is_clock_set: bool = True
    clock: ClockReport | None = None
    clashes: tuple[tuple[str, str], ...] = ()  # its neighbours that are clones: the DID, and the serial
    can: tuple[str, ...] = ()  # what it offers the fleet
    duplicates: int = 0
    dropped: int = 0
    duties: tuple[DutyReport, ...] = ()
    battery_days: float | None = None  # if no more sun came
    disk_days: float | None = None
    rhythm: Rhythm | None = None
    takes_jobs: bool = False  # though a duty has stalled it
    update: UpdateReport | None = None


def report_of(mesh: Mesh, node: str) -> Report | None:
    heard = mesh.statuses.heard.get(node)
    try:
        return decode(heard.status.report, Report) if heard else None
    except Invalid:
        return None
