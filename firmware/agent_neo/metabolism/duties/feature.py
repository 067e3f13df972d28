"""A node's duties, as the rest of the node sees them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from agent_neo.feature import Feature, Services
from agent_neo.hardware.machine import Launcher
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Settings
from agent_neo.metabolism.duties.account import slots_of
from agent_neo.metabolism.duties.records import Terms
from agent_neo.metabolism.duties.roster import DutyStates, Order, Roster
from agent_neo.metabolism.duties.runner import Runner
from agent_neo.metabolism.report import DutyReport
from agent_neo.metabolism.schedule import Need
from agent_neo.metabolism.settings import site_of


class Load(NamedTuple):
    files: int = 0
    size_bytes: int = 0
    shed_files: int = 0
    stall: str = ""


class Backlog(Protocol):
    """What becomes of the duties' files. The layer of jobs fills it."""

    @property
    def is_busy(self) -> bool: ...

    @property
    def has_work(self) -> bool: ...

    def load_of(self, name: str) -> Load: ...

    def reconsider(self) -> None: ...


def terms_of(order: Order, settings: Settings, node: Member) -> Terms:
    site = site_of(settings, node)
    timing = order.body.duty.timing
    return Terms(timing, str(site.zone), site.place if timing.schedule().needs_place else None, order.time_ms)


class Duties:
    def __init__(self, services: Services, launcher: Launcher) -> None:
        #: Why the duty of this name may not run now. Call `reconsider` when the answer may have changed.
        self.hold: Callable[[str], str | None] = lambda name: None
        #: Why the node was off at a time, in seconds since 1970, before this start.
        self.why_off: Callable[[float], str] = lambda time_s: "the node was off"
        #: Called when `needs`, `is_busy`, `reports` or `has_backlog` may have changed.
        self.changed: Callable[[], None] = lambda: None
        self.backlog: Backlog | None = None
        self.launcher = launcher
        self.roster = Roster()
        self.states = DutyStates(services.key.did)
        self.runners: dict[str, Runner] = {}
        self._services = services
        self._is_started = False
        self._started_s = services.time_s()
        self._revisions = (0, 0)
        self._orders: dict[str, tuple[Order, Terms]] = {}

    def feature(self) -> Feature:
        return Feature(
            folds=[self.roster, self.states],
            start=self._start,
            close=self._close,
            needs=lambda: [ref for state, ref, _ in self.states.latest.values() if state.terms],
        )

    def needs(self, from_s: float, until_s: float) -> list[Need]:
        """The slots that touch the period, less those that are done."""
        return [
            Need(name, *slot, runner.duty.extra_w, runner.duty.priority)
            for name, runner in self.runners.items()
            if runner.duty
            for slot in runner.account.outlook(from_s, until_s)
        ]

    def tally(self, from_s: float, until_s: float) -> dict[str, tuple[int, int]]:
        """Of the slots that ended in the period, how many were due and how many kept.

        Those that the battery or a person stood in the way of were not due.
        """
        counts = {}
        for name, runner in self.runners.items():
            state = runner.account.state
            ended = [s for s in slots_of(state.terms, from_s, until_s) if from_s < s.end_s <= until_s]
            kept = [s for s in ended if (state.last_ok_ms or 0) >= s.start_s * 1000]
            missed = [s for s in ended if s not in kept and not self._is_excused(name, s.start_s)]
            if kept or missed:
                counts[name] = (len(kept) + len(missed), len(kept))
        return counts

    def _is_excused(self, name: str, start_s: float) -> bool:
        was_off = start_s < self._started_s
        return bool(self.hold(name)) or (was_off and "battery" in self.why_off(start_s))

    @property
    def is_busy(self) -> bool:
        """A command is running, or its run or its files have yet to be recorded."""
        is_running = any(runner.phase % 2 for runner in self.runners.values())
        return is_running or bool(self.backlog and self.backlog.is_busy)

    @property
    def has_backlog(self) -> bool:
        """Files are waiting for their job."""
        return bool(self.backlog and self.backlog.has_work)

    def reconsider(self) -> None:
        if not self._is_started or self._services.scheduler.is_closed:
            return
        self._read_orders()
        has_changed = False
        for name, runner in self.runners.items():
            order, terms = self._orders.get(name, (None, None))
            has_changed |= runner.reconsider(order.body.duty if order else None, terms)
        if has_changed:
            self.tell()

    def reports(self) -> tuple[DutyReport, ...]:
        return tuple(self._report(runner) for _, runner in sorted(self.runners.items()) if runner.duty)

    def tell(self) -> None:
        if not self._services.scheduler.is_closed:
            if self.backlog:
                self.backlog.reconsider()
            self.changed()

    def _report(self, runner: Runner) -> DutyReport:
        load = self.backlog.load_of(runner.name) if self.backlog else Load()
        stall = runner.stall or load.stall
        return DutyReport(runner.name, runner.last_ok_ms, stall, load.files, load.size_bytes, load.shed_files)

    def _start(self) -> None:
        self._is_started = True
        self._services.mesh.watchers.append(self.reconsider)
        self.reconsider()

    def _read_orders(self) -> None:
        services, node = self._services, self._services.mesh.member
        if (revisions := (self.roster.revision, services.settings.revision)) == self._revisions:
            return
        self._revisions, self._orders = revisions, {}
        for name, order in self.roster.of(node).items():
            self._orders[name] = order, terms_of(order, services.settings, node)
        kept = {name for name, (state, _, _) in self.states.latest.items() if state.terms}
        for name in sorted({*self._orders, *kept} - self.runners.keys()):
            self.runners[name] = Runner(services, self, name)
            services.scheduler.spawn(f"The duty {name}", self._run(name))

    async def _run(self, name: str) -> None:
        await self.runners[name].run()
        del self.runners[name]

    async def _close(self) -> None:
        for runner in self.runners.values():
            await runner.close()
