"""Tells a node that sleeps as planned from one that is overdue, by the last that was heard of it."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from agent_neo.mesh.mesh import Mesh
from agent_neo.metabolism.report import Report, report_of
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state, save_state
from neoctl.clocks import duration
from neoctl.printing import timestamp

HEARD_FILE = "heard"
GRACE_MS = 300_000  # to boot and find a link, with a clock that has drifted
_NOTED_EVERY_MS = 60_000


class LastWord(Struct, frozen=True, array_like=True):
    report: Report
    time_ms: int | None  # when it was in this host's reach; None if others passed it on


class _Heard(Struct):
    version: Literal[1]
    nodes: dict[str, LastWord]


class Absence(NamedTuple):
    is_planned: bool
    reason: str
    until_ms: int | None = None


def last_words(folder: Path, mesh: Mesh, now_ms: int) -> dict[str, LastWord]:
    """Of every node. The host keeps them, since at its next command all may be asleep."""
    kept: dict[str, LastWord] = {}
    with suppress(NeoError, OSError):
        kept = (load_state(folder / HEARD_FILE, _Heard) or _Heard(1, {})).nodes
    words = {node: word for node, word in kept.items() if mesh.membership.active(node)}
    for node in mesh.statuses.heard:
        report, known = report_of(mesh, node), words.get(node)
        if report and node in mesh.reachable:
            is_fresh = (
                known and known.report == report and 0 <= now_ms - (known.time_ms or 0) < _NOTED_EVERY_MS
            )
            words[node] = known if known and is_fresh else LastWord(report, now_ms)
        elif report and (not known or (known.report != report and not _is_later(known.report, report))):
            words[node] = LastWord(report, None)
    if words != kept:
        with suppress(OSError):
            save_state(folder / HEARD_FILE, _Heard(1, words))
    return words


def absence_of(report: Report, now_ms: int) -> Absence | None:
    """None if the node gave no warning."""
    rhythm = report.rhythm
    if rhythm is None:
        return None
    until_ms, meeting_ms = rhythm.until_ms, rhythm.meeting_ms
    if rhythm.halt and until_ms is None:
        return Absence(False, f"{rhythm.halt}, with no alarm set")
    if until_ms is not None and now_ms < until_ms + GRACE_MS:
        return Absence(True, f"{rhythm.halt}, until {_when(until_ms, now_ms)}", until_ms)
    if meeting_ms and now_ms < meeting_ms[1] + GRACE_MS:
        return Absence(
            True, f"out of earshot until its wake window at {_when(meeting_ms[0], now_ms)}", meeting_ms[0]
        )
    due_ms = max(until_ms or 0, meeting_ms[0] if meeting_ms else 0)
    return Absence(False, f"it was due at {_when(due_ms, now_ms)}") if due_ms else None


def _is_later(one: Report, other: Report) -> bool:
    """Statuses carry no time, but each promise of a return is further off than the last."""

    def promise(report: Report) -> tuple[int, int]:
        rhythm = report.rhythm
        return (rhythm.meeting_ms or (0,))[0] if rhythm else 0, (rhythm and rhythm.until_ms) or 0

    ours, theirs = promise(one), promise(other)
    return bool(ours[0] > theirs[0] > 0 or ours[1] > theirs[1] > 0)


def _when(time_ms: int, now_ms: int) -> str:
    away = duration(abs(time_ms - now_ms) / 1000)
    return f"{timestamp(time_ms)} ({f'in {away}' if time_ms >= now_ms else f'{away} ago'})"
