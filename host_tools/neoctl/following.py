"""Follows one job to its end for a person: results as they come, then who ran what and who declined."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from agent_neo.jobs.book import Job, Progress, ResultReader
from agent_neo.jobs.coordinator import Stall, explain
from agent_neo.jobs.request import InputList
from neoctl.dispatch import PATIENCE_S, Dispatch
from neoctl.printing import count_of, plain, say
from neoctl.results import Form, Result, ResultSheet


class Follower:
    def __init__(self, dispatch: Dispatch, job: Job, inputs: InputList, form: Form) -> None:
        self.sheet = ResultSheet(form)
        self._dispatch = dispatch
        self._submitted = job
        self._inputs = inputs
        self._reader = ResultReader(dispatch.session.ledger, job)
        self._membership = dispatch.session.mesh.membership

    @property
    def job(self) -> Job:
        return self._dispatch.current(self._submitted)

    async def coordinate(self) -> int:
        """Runs the job from this host. Returns the exit status."""
        dispatch = self._dispatch
        try:
            with self._showing():
                stall = await dispatch.coordinate(self.job, self._show_new)
                never_began = self.job.waiting == self.job.request.count
                if stall and stall.refusals and (never_began or stall.has_final_refusal):
                    await dispatch.coordination.close(self.job, explain(stall.refusals, self._membership))
        except asyncio.CancelledError, BrokenPipeError:
            if not self.job.is_over:
                await dispatch.coordination.close(self.job, "the job was cancelled")
                say(f"Cancelled job {self.job.id}, with {count_of(self.job.waiting, 'input')} not run.")
            raise
        status = self._conclude(self._why_stalled(stall) if stall else "")
        if stall and self.job.is_over and not stall.has_final_refusal:
            say("With --detach, a job waits until a node can afford it.")
        refusals = dispatch.refusals.values()
        is_bad_skill = self.job.closed_because and any(refusal.stage == "skill" for refusal in refusals)
        return 2 if is_bad_skill else status

    async def collect(self, *, wait: bool, why_waiting: str) -> int:
        """Shows what a node has gathered, and with `wait`, what it goes on to gather."""
        mesh, patience_s = self._dispatch.session.mesh, PATIENCE_S + self.job.request.limits.wall_seconds

        def is_in_hand() -> bool:
            return not self.job.is_over and any(map(mesh.reaches, self.job.coordinators))

        def has_news() -> bool:
            return self._reader.has_unread(self.job) or not is_in_hand()

        with self._showing():
            while wait and is_in_hand() and await mesh.until(has_news, patience_s):
                self._show_new()
        if self.job.coordinators:
            names = " and ".join(sorted(map(self._membership.name_of, self.job.coordinators)))
            why_waiting = self._dispatch.why_stranded(self.job) or f"{names} has the job"
        return self._conclude(why_waiting)

    @contextmanager
    def _showing(self) -> Iterator[None]:
        names, unusable = self._inputs.names, self._inputs.unusable
        with self.sheet.showing(plain(self.job.request.skill.name), len(names) + len(unusable)):
            self.sheet.add([Result.failed(name, None, problem) for name, problem in unusable])
            self._show_new()
            yield
            self._show_new()
            if self.job.is_over:
                missing = (index for index, given in enumerate(self._reader.given) if not given)
                self.sheet.add(
                    [Result.failed(names[index], None, self._why_missing(index)) for index in missing]
                )

    def _show_new(self) -> None:
        names = self._inputs.names
        for worker, outcomes in self._reader.new(self.job):
            node = self._membership.name_of(worker)
            self.sheet.add([Result.of(names[index], node, outcome) for index, outcome in outcomes])

    def _why_missing(self, index: int) -> str:
        if self.job.progress[index] == Progress.ELSEWHERE:
            return "its result is on the host that started the job."
        if self.job.progress[index] != Progress.WAITING:
            return "its result is no longer held here. `neoctl ledger verify` says why."
        return f"not run: {self.job.closed_because}."

    def _why_stalled(self, stall: Stall) -> str:
        if stall.refusals:
            return "every node in reach declines it for now"
        if only_on := self.job.request.only_on:
            return f"{self._membership.name_of(only_on)} is {self._dispatch.session.why_unreached(only_on)}"
        if not self._dispatch.session.fleet.own_nodes():
            return "a job runs only on its owner's nodes, and you have none yet (see `neoctl enroll`)"
        if self._dispatch.session.mesh.own_nodes_in_reach():
            return "the nodes are in reach only by metered links (see `neoctl allow`)"
        return "no node is in reach"

    def _conclude(self, why_waiting: str) -> int:
        job, sheet = self.job, self.sheet
        if sheet.succeeded or sheet.failed:
            say(sheet.summary())
        if self._dispatch.refusals:
            say(f"{explain(self._dispatch.refusals, self._membership)}.")
        if not job.is_over:
            say(
                f"Job {job.id} waits in the ledger with {count_of(job.waiting, 'input')} to go: "
                f"{why_waiting}. Later, `neoctl jobs results {job.id}` sends it on and fetches the results."
            )
        return 0 if job.is_over and not sheet.failed else 1
