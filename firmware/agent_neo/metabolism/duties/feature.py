"""A node's duties, as the rest of the node sees them."""

from collections.abc import Callable

from agent_neo.feature import Feature, Services
from agent_neo.hardware.machine import Launcher
from agent_neo.metabolism.report import DutyReport
from agent_neo.metabolism.schedule import Need


class Duties:
    def __init__(self, services: Services, launcher: Launcher) -> None:
        #: Why the duty of this name may not run now. Call `reconsider` when the answer may have changed.
        self.hold: Callable[[str], str | None] = lambda name: None
        #: Why the node was off at a time, in seconds since 1970, before this start.
        self.why_off: Callable[[float], str] = lambda time_s: "the node was off"
        #: Called when `needs`, `is_busy`, `reports` or `has_backlog` may have changed.
        self.changed: Callable[[], None] = lambda: None

    def feature(self) -> Feature:
        return Feature()

    def needs(self, from_s: float, until_s: float) -> list[Need]:
        """The slots that touch the period, less those that are done."""
        return []

    @property
    def is_busy(self) -> bool:
        """A command is running, or its run or its files have yet to be recorded."""
        return False

    @property
    def has_backlog(self) -> bool:
        """Files are waiting for their job."""
        return False

    def reconsider(self) -> None: ...

    def reports(self) -> tuple[DutyReport, ...]:
        return ()
