"""Reads the board into the budget, acts on the result, and shows it: on the LED, and to the fleet."""

import asyncio
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from agent_neo.feature import Feature, Services
from agent_neo.hardware.board import Board
from agent_neo.hardware.machine import Power
from agent_neo.housekeeping.time_kept import Anchor
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.metabolism.budget import Budget, Thresholds
from agent_neo.metabolism.conditions import Conditions, Sensing
from agent_neo.metabolism.costs import Costs
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.halting import Halting
from agent_neo.metabolism.notebook import NOTEBOOK_FILE, Halt, Notebook
from agent_neo.metabolism.outlook import SAMPLE_EVERY_S, disk_days, note_disk
from agent_neo.metabolism.pausing import Pausing
from agent_neo.metabolism.report import Report, Rhythm
from agent_neo.metabolism.reporting import Reporter
from agent_neo.metabolism.settings import (
    BATTERY_FLOOR_PCT,
    BATTERY_HALT_PCT,
    BLOB_QUOTA_MB,
    GAUGE_ERROR_PCT,
    TEMP_CEILING_C,
)
from agent_neo.metabolism.sleeping import STOPPED, Sleeping
from agent_neo.metabolism.spending import Spending
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import pack_state
from agent_neo.runtime.limits import ERROR_CHARS_MAX, FAULTS_REPORTED_MAX, MIB
from agent_neo.runtime.scheduler import Chore, Priority
from agent_neo.runtime.version import RELEASE_NAME

BOARD_FILE = "board.toml"
READING_FRESH_S = 0.1
BLOB_GRACE_MS = 60_000
SENSORS_TOLD = 8


class Metabolism:
    def __init__(
        self,
        services: Services,
        board: Board,
        senses: Sensing,
        power: Power,
        duties: Duties,
        timekeeper: Timekeeper,
        notebook: Notebook,
    ) -> None:
        self.board = board
        #: The fields of the node's report that other features fill in.
        self.news: Callable[[], Mapping[str, Any]] = dict
        self.budget = Budget()
        self.costs = Costs(notebook.costs)
        self.pausing = Pausing(services)
        self._halting = Halting(services, board, power, self._note)
        self.sleeping = Sleeping(services, board, power, self.budget, duties, notebook, self._halting)
        self._services = services
        self._senses = senses
        self._power = power
        self._duties = duties
        self._timekeeper = timekeeper
        self._notebook = notebook
        self._reporter = Reporter(services)
        self._conditions = senses.read()
        self._read_s = services.clock.now_s()
        self._abilities = _abilities(board, self._conditions)
        self.spending = Spending(services, board, self.sleeping.energy, notebook, self._conditions)
        self._noting = asyncio.Lock()

    def feature(self) -> Feature:
        services, sleeping, duties = self._services, self.sleeping, self._duties
        services.scheduler.affords = self.affords
        services.mesh.watchers.append(self.sense)  # a new setting takes effect at once
        services.mesh.statuses.recall(self._notebook.statuses)
        sleeping.is_clock_set = lambda: self._timekeeper.is_set
        duties.hold, duties.why_off, duties.changed = sleeping.hold, sleeping.why_off, sleeping.review_soon
        chores = [
            Chore("senses", self._senses.every_s, self.sense),
            Chore("blob quota", 60.0, self._evict_blobs),
            Chore(
                "The notebook", SAMPLE_EVERY_S, lambda: self._note(None) if self._is_worth_noting() else None
            ),
        ]
        return Feature(chores=chores, start=self._start, close=self._close, faults=self._faults)

    def affords(self, priority: Priority) -> bool:
        if priority == Priority.SURVIVAL:
            return True
        return self.budget.state == "active" and (priority == Priority.JOBS or self.budget.may_learn)

    def disk_shortage(self, needed_bytes: int) -> str | None:
        self.sense()
        return self.budget.disk_shortage(needed_bytes)

    def sense(self) -> None:
        services, now_s = self._services, self._services.clock.now_s()
        if (passed_s := now_s - self._read_s) >= READING_FRESH_S:
            self._conditions, self._read_s = self._senses.read(), now_s
            self.spending.count(passed_s, self._conditions)
        setting = services.mesh.setting
        limits = Thresholds(
            *map(setting, (BATTERY_FLOOR_PCT, TEMP_CEILING_C, BATTERY_HALT_PCT, GAUGE_ERROR_PCT))
        )
        self.budget.update(
            self._conditions, limits, self.pausing.reason(), services.stall(), self._spent(now_s)
        )
        services.scheduler.enforce()
        self.sleeping.watch()
        report = self._report()
        self._reporter.offer(report, is_mains="mains" in report.can)
        self._senses.show("halting" if self.sleeping.is_halting else report.state)

    def _start(self) -> None:
        async def prepare() -> None:
            if self._power.can_wake:
                await self._halting.prepare()
            await self._note(None)  # or a crash would pass for the halt before it

        self.sense()  # the first plan follows once the duties are known, and before any of them starts
        if self._power.can_wake or self._notebook.saved_s:
            self._services.scheduler.spawn("The wake device", prepare())

    def _spent(self, now_s: float) -> list[str]:
        spent = list(self.spending.spent(now_s))
        if self._halting.fault:
            spent.append("it cannot halt")
        elif self.sleeping.is_halting:
            spent.append("it is halting")
        elif not (self.budget.is_under_floor or self._conditions.battery_gauge_lost) and (
            shortfall := self.sleeping.energy.shortfall
        ):
            spent.append(shortfall)
        return spent

    def _faults(self) -> Iterator[str]:
        yield from filter(None, [self._halting.fault])
        if self._power.can_wake and self._conditions.battery_pct is not None and not self.board.battery_wh:
            guess_wh = self.sleeping.energy.battery_wh
            yield f"It plans for a battery of {guess_wh:g} Wh. Put `battery_wh` in board.toml."

    def _report(self) -> Report:
        mesh, now, budget = self._services.mesh, self._conditions, self.budget
        faults = [*self._services.faults(), *self._senses.faults]
        if len(faults) > FAULTS_REPORTED_MAX:
            faults[FAULTS_REPORTED_MAX - 1 :] = [
                f"It has {len(faults) - FAULTS_REPORTED_MAX + 1} more faults."
            ]
        rhythm = self.sleeping.rhythm
        if halt := self._halting.halt:
            until_ms = None if halt.until_s is None else round(halt.until_s * 1000)
            rhythm = replace(rhythm or Rhythm(), halt=halt.reason, until_ms=until_ms)
        is_mains = now.on_mains or (now.battery_pct is None and not now.battery_gauge_lost and not rhythm)
        duties, state, reason = self._duties.reports(), budget.state, budget.reason
        plan = self.sleeping.energy.plan
        if duties and state == "conserving" and (budget.duty_hold or (plan and plan.is_low)):
            reason += "; its duties are stopped too"
        if state != "stalled" and (stalls := [f"{duty.name}: {duty.stall}" for duty in duties if duty.stall]):
            state, reason = "stalled", f"duty {'; '.join(stalls)}"[:ERROR_CHARS_MAX]
        return Report(
            *(state, reason, now.battery_pct, now.temp_c, RELEASE_NAME),
            tuple(fault[:ERROR_CHARS_MAX] for fault in faults),
            is_clock_set=self._timekeeper.is_set,
            clock=self._timekeeper.report(),
            can=(*self._abilities, "mains") if is_mains else self._abilities,
            duplicates=mesh.duplicates,
            dropped=mesh.links.dropped,
            duties=duties,
            battery_days=_tenths(self.sleeping.days_left),
            disk_days=_tenths(disk_days(self._notebook.disk_free, now.disk_free_bytes)),
            rhythm=rhythm,
            takes_jobs=state != budget.state == "active",
            **self.news(),
        )

    def _is_worth_noting(self) -> bool:
        """An idle node with room to spare writes nothing."""
        note_disk(self._notebook.disk_free, self._services.time_s(), self._conditions.disk_free_bytes)
        return not self._halting.halt and bool(
            self._power.can_wake or self._notebook.costs or self._duties.reports()
        )

    async def _note(self, halt: Halt | None) -> None:
        notebook, services = self._notebook, self._services
        async with self._noting:
            if self._power.can_wake:
                notebook.statuses = [heard.signed for heard in services.mesh.statuses.heard.values()]
                with suppress(NeoError):
                    device_s, alarm_s = await self._power.clock_s(), halt and halt.until_s
                    in_s = alarm_s - self._services.time_s() if alarm_s else 0
                    notebook.anchor = Anchor(device_s, self._timekeeper.to_keep(), in_s)
            notebook.halt, notebook.saved_s, notebook.flash_owed_bytes = (
                halt,
                self._services.time_s(),
                self.spending.flash.owed,
            )
            note_disk(notebook.disk_free, notebook.saved_s, self._conditions.disk_free_bytes)
            with suppress(OSError):  # the ledger reports a failing card
                await asyncio.to_thread(
                    write_file, services.ledger.folder / NOTEBOOK_FILE, pack_state(notebook)
                )

    async def _evict_blobs(self) -> None:
        services = self._services
        is_short = self.budget.disk_shortage(0) is not None
        quota_bytes = 0 if is_short else services.mesh.setting(BLOB_QUOTA_MB) * MIB
        now_ms = services.clock.wall_ms()
        await asyncio.to_thread(
            services.blobs.evict, services.pinned(), quota_bytes, now_ms - BLOB_GRACE_MS, now_ms
        )

    async def _close(self) -> None:
        if self._is_worth_noting():
            await self._note(Halt(self._services.time_s(), None, STOPPED))


def _abilities(board: Board, conditions: Conditions) -> tuple[str, ...]:
    hardware = f"{platform.machine()} {conditions.cores} cores {conditions.memory_total_bytes // MIB} MiB"
    return hardware, "model", "python", *(f"sensor {name}" for name in list(board.sensors)[:SENSORS_TOLD])


def _tenths(days: float | None) -> float | None:
    return None if days is None else round(min(days, 9999), 1)
