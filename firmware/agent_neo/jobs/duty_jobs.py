"""Turns the files that duties leave into jobs. Filing, fetching skills and placing run side by side."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from agent_neo.feature import Feature, Services
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.backlog import Backlog
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.duty_placing import Placing
from agent_neo.jobs.duty_skills import DutySkills
from agent_neo.jobs.duty_work import work_of
from agent_neo.jobs.signals import HandOverAnswer, JobTold
from agent_neo.metabolism.duties.feature import Duties, Load

RETRY_S = 30.0
SOONEST_S = 0.01  # a timer may ring a hair early, and would then spin


class _Errand:
    """Runs when poked, or when its last run asked to be followed up, and never twice at once."""

    def __init__(self, services: Services, name: str, run: Callable[[], Awaitable[float]]) -> None:
        self._scheduler, self._name, self._run = services.scheduler, name, run
        self._alarm = services.scheduler.alarm(name, self._start)
        self._task: asyncio.Task[None] | None = None
        self._is_poked = False

    def poke(self) -> None:
        self._is_poked = True
        self._alarm.within(0)

    def _start(self) -> None:
        self._task = self._task or self._scheduler.spawn(self._name, self._work())

    async def _work(self) -> None:
        self._is_poked, again_s = False, RETRY_S
        try:
            again_s = await self._run()
        finally:
            self._task = None
            if self._is_poked or again_s < math.inf:
                self._alarm.within(0 if self._is_poked else max(again_s, SOONEST_S))


class _DutyJobs:
    def __init__(
        self, services: Services, duties: Duties, coordination: Coordination, adoption: Adoption
    ) -> None:
        self._services = services
        self._backlog = Backlog(services, duties, coordination)
        self._batches = self._backlog.batches
        self._skills = DutySkills(services, duties.roster, adoption.disk_shortage)
        self._placing = Placing(services, duties, self._backlog, self._skills, coordination, adoption)
        self._filing = _Errand(services, "Filing duties' files", self._file)
        self._fetching = _Errand(services, "Fetching duties' skills", self._skills.fetch)
        self._sending = _Errand(services, "Placing duties' jobs", self._placing.place)
        self._backlog.look_again = self._filing.poke
        duties.backlog, adoption.ended = self, self.reconsider

    def feature(self) -> Feature:
        return Feature(
            folds=[self._batches],
            signals=dict.fromkeys((HandOverAnswer, JobTold), self._placing.on_answer),
            start=self._start,
            pins=lambda: [*self._skills.wanted(), *self._placing.pins()],
            needs=lambda: [batch.ref for batch in self._batches.open.values()],
        )

    @property
    def is_busy(self) -> bool:
        return self._backlog.is_behind

    @property
    def has_work(self) -> bool:
        return any(self._has_skill(batch.filed.name) for batch in self._batches.waiting())

    def load_of(self, name: str) -> Load:
        load = self._batches.load_of(name)
        if not (terms := self._backlog.terms_of(name)):
            return load._replace(stall="")
        if self._backlog.is_mismatched(name):
            return load._replace(stall=f"none of its files is for its skill, which takes {terms[0].pattern}")
        if load.files and self._skills.has_looked and not self._has_skill(name):
            return load._replace(stall="its skill has not reached the node; `neoctl visit` brings it")
        return load

    def reconsider(self) -> None:
        if self._backlog.is_behind:
            self._filing.poke()
        if self._skills.lacking():
            self._fetching.poke()
        if self._batches.open:
            self._sending.poke()

    def _start(self) -> None:
        self._services.mesh.watchers.append(self.reconsider)
        self.reconsider()

    async def _file(self) -> float:
        again_s = await self._backlog.take_in()
        self.reconsider()
        return again_s

    def _has_skill(self, name: str) -> bool:
        terms = self._backlog.terms_of(name)
        return terms is not None and self._skills.has(work_of(terms[0]).skill)


def duty_jobs(services: Services, duties: Duties, coordination: Coordination, adoption: Adoption) -> Feature:
    return _DutyJobs(services, duties, coordination, adoption).feature()
