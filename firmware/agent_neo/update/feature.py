"""Wires the parts of updating together, and runs them when there is news."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agent_neo.feature import Feature, Services
from agent_neo.metabolism.report import UpdateReport
from agent_neo.runtime.limits import ERROR_CHARS_MAX
from agent_neo.runtime.scheduler import Chore
from agent_neo.runtime.version import RELEASE_NAME
from agent_neo.update.installer import Installer
from agent_neo.update.lending import Lender
from agent_neo.update.mending import Mending
from agent_neo.update.probation import Probation
from agent_neo.update.slots import SLOTS
from agent_neo.update.station import Conditions, Station, Step
from agent_neo.update.supply import Offered, Supply
from agent_neo.update.tools import Tools
from agent_neo.update.updater import Updater
from agent_neo.update.vitals import SAMPLE_EVERY_S, Pulse, Schedule

SETTLING_S, RESTING_S = 0.2, 1.0  # news comes in bursts
_AT_REST = Step("done")


class Updates:
    def __init__(
        self,
        services: Services,
        tools: Tools,
        conditions: Conditions,
        duties: Schedule,
        is_working: Callable[[], bool],
    ) -> None:
        self.station = station = Station(services, tools, conditions)
        self._services = services
        self._installer = Installer(services, tools)
        self._lender = Lender(self._folders)
        self._supply = Supply(services, tools.free_bytes, services.mesh.changed)
        self._mending = Mending(services, station.diary, self._installer, tools.running)
        self._pulse = Pulse(
            *(services, station.diary, station.running_cid, duties),
            is_working=lambda: is_working() or self.is_fetching or self.must_finish(),
            usage=tools.usage,
            has_slept=conditions.has_slept,
        )
        self._probation = Probation(station, self._pulse)
        self._updater = Updater(
            station, self._installer, self._supply, self._mending, self._pulse, self._show
        )
        self._step = _AT_REST
        self._said: UpdateReport | None = None
        self._news = asyncio.Event()
        self._shelf_judged = 0

    def feature(self) -> Feature:
        station = self.station
        return Feature(
            folds=[station.shelf, station.fold, station.proposals],
            signals={Offered: self._supply.on_offer},
            chores=[Chore("Watching its release", SAMPLE_EVERY_S, self._look_after)],
            start=self._start,
            close=self._close,
            pins=lambda: [*self._supply.pins(), *self._installer.pins],
            faults=self._faults,
            must_finish=self.must_finish,
        )

    @property
    def is_fetching(self) -> bool:
        return self._supply.is_fetching

    def must_finish(self) -> bool:
        station, trial = self.station, self.station.boot.trial
        is_on_trial = trial is not None and not trial.has_passed and station.runs_what_is_named
        is_about_to = self._step.is_imminent and not station.conditions.clash()
        is_amid = is_on_trial or is_about_to or self._updater.is_engaged
        return station.is_leaving or (is_amid and not station.conditions.is_in_danger)

    def report(self) -> UpdateReport | None:
        supply, rollout = self._supply, self.station.followed
        if rollout is None:
            return None
        return UpdateReport(
            *(rollout.id, self._step.name, self._step.reason[:ERROR_CHARS_MAX]),
            holds=supply.holds if supply.rollout and supply.rollout.id == rollout.id else 0,
            needs=supply.needs & ~supply.holds,
            relays=supply.relays,
            metered=supply.metered(),
        )

    def _start(self) -> None:
        services, mesh = self._services, self._services.mesh
        mesh.transfer.release_block = lambda cid: self._supply.block(cid) or self._lender.block(cid)
        mesh.watchers.append(self._hear)
        services.scheduler.spawn("Updating", self._run())

    def _hear(self) -> None:
        station = self.station
        station.witness.note_neighbours()
        if station.rollouts or station.shelf.revision != self._shelf_judged:
            self._news.set()

    async def _run(self) -> None:
        while not self.station.is_leaving:
            self._news.clear()
            step = Step(
                "waiting", f"its updater has a fault; to go back, run `neoctl rollout halt {RELEASE_NAME}`"
            )
            with self._services.scheduler.contained("Updating"):
                step = await self._take_a_step()
            self._show(step)
            if (again_s := None if step == _AT_REST else step.again_s) != 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), again_s)
                await asyncio.sleep(RESTING_S if self._step == _AT_REST else SETTLING_S)

    async def _take_a_step(self) -> Step:
        station, probation = self.station, self._probation
        await self._pass_on_incidents()
        if (revision := station.shelf.revision) != self._shelf_judged:
            self._shelf_judged = revision
            await station.tools.follow(station.shelf)
        if not station.runs_what_is_named:
            return Step("waiting", "its launcher rolled back, and could not write that down", is_fault=True)
        await self._updater.ask_owner()
        await probation.adopt()
        rollout = station.followed
        is_live = rollout is not None and rollout.is_live_for(station.owner)
        self._supply.follow(rollout if is_live else None)
        if rollout and is_live and (silences := list(station.witness.silences(rollout))):
            await self._services.writer.append(*silences)
        step = await probation.revert() or await probation.soak() or await probation.report_setback()
        is_signed = step is not None and station.running_cid == (rollout and rollout.plan.release.cid)
        if rollout and not step:
            step = await self._updater.advance(rollout)
            is_signed = self._updater.vouched is not None
        else:
            self._updater.stand_by()
        may_fetch = is_signed and not station.conditions.shortage(None)
        self._supply.want(self._updater.needs, may_fetch=may_fetch)
        return step or _AT_REST

    def _show(self, step: Step) -> None:
        self._step, said = step, self.report()
        if said != self._said:
            self._said = said
            self._services.mesh.changed()

    async def _pass_on_incidents(self) -> None:
        if incidents := self.station.boot.incidents:
            self._services.ledger.report(list(incidents))
            await self.station.change_boot(lambda boot: replace(boot, incidents=()))

    async def _look_after(self) -> None:
        station = self.station
        self._lender.forget()
        self._supply.recount()
        self._hear()
        if not station.boot.trial:
            self._pulse.sample()
        if not station.conditions.is_in_danger:
            await self._mending.attend()

    def _folders(self) -> Iterator[Path]:
        yield from filter(None, [self.station.tools.running.folder])
        yield from (self.station.slots.folder / slot for slot in SLOTS)

    def _faults(self) -> Iterator[str]:
        yield from self._mending.faults()
        rollout = self.station.followed
        if self._step.is_fault and self._step.name == "done":
            yield f"{self._step.reason[:1].upper()}{self._step.reason[1:]}."
        elif self._step.is_fault and rollout:
            yield f"It cannot take {rollout.plan.release.name}: {self._step.reason}."

    async def _close(self) -> None:
        station = self.station
        if station.rollouts or station.slots.is_in_use():
            self._mending.close()
            if not station.is_leaving:
                self._pulse.sample()
            await station.save_diary()
