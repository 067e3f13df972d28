"""What an owner asks of a duty."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agent_neo.ledger.membership import NAME_PATTERN
from agent_neo.metabolism.schedule import DAY_S, Schedule, Site, Slot, Window, parse_cron, parse_window
from agent_neo.runtime.limits import BACKLOG_FILES_MAX

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]  # it names a folder too
Seconds = Annotated[float, Meta(gt=0, le=1000 * DAY_S)]
Deletion = Literal["never", "classified", "always"]


@dataclass(frozen=True)
class _Windows:
    """Where two overlap, the later starts as the earlier ends."""

    windows: tuple[Window, ...]

    @property
    def needs_place(self) -> bool:
        return any(window.needs_place for window in self.windows)

    def slots(self, site: Site, from_s: float, until_s: float) -> Iterator[Slot]:
        free_s = -float("inf")
        for slot in heapq.merge(*(window.slots(site, from_s - DAY_S, until_s) for window in self.windows)):
            if slot.end_s > max(free_s, from_s) and free_s < until_s:
                yield Slot(max(slot.start_s, free_s), slot.end_s)
            free_s = max(free_s, slot.end_s)


class Timing(Struct, frozen=True, omit_defaults=True):
    """Windows, or a cron line with the length of its slots."""

    windows: tuple[str, ...] = ()
    cron: str = ""
    length_s: Annotated[float, Meta(ge=0, le=DAY_S)] = 0.0

    def schedule(self) -> Schedule:
        if self.cron:
            return parse_cron(self.cron, self.length_s)
        return _Windows(tuple(map(parse_window, self.windows)))


class Then(Struct, frozen=True):
    """The job that a duty's files become."""

    work: bytes  # the skill and its limits, which only the layer of jobs can read
    pattern: str
    stays_here: bool
    delete: Deletion
    batch_s: Seconds
    expire_s: Seconds
    backlog_files: Annotated[int, Meta(ge=1, le=BACKLOG_FILES_MAX)]
    backlog_bytes: Annotated[int, Meta(ge=1)]


class Duty(Struct, frozen=True, omit_defaults=True):
    name: Name
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    timing: Timing
    priority: Annotated[int, Meta(ge=1, le=9)] = 5
    extra_w: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    silence_s: Seconds | None = 900.0  # how long it may run without writing to a file; None: for ever
    then: Then | None = None
