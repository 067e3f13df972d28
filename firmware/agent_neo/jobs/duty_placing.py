"""Makes a job of each batch, once a node in reach can afford it: this one, or else a neighbour."""

import asyncio
import math

from agent_neo.feature import Services
from agent_neo.identity.signed import Signed
from agent_neo.jobs.adoption import EXPIRED, Adoption
from agent_neo.jobs.backlog import FAILED, Backlog
from agent_neo.jobs.batches import Batch
from agent_neo.jobs.coordinator import Coordination, can_afford
from agent_neo.jobs.duty_skills import DutySkills
from agent_neo.jobs.duty_work import work_of
from agent_neo.jobs.lending import Loan
from agent_neo.jobs.records import Adopted
from agent_neo.jobs.request import Request, job_id
from agent_neo.jobs.signals import Ending, HandOver, HandOverAnswer, JobAsked, JobTold
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.duties.duty import Then
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.duties.folder import Changed, Folder
from agent_neo.metabolism.duties.records import DutyHanded, Fate
from agent_neo.metabolism.report import report_of
from agent_neo.runtime.codec import encode
from agent_neo.runtime.limits import DUTY_JOBS_RUNNING_MAX

ASK_AGAIN_S = 30.0
ANSWER_S = 10.0
HAND_OVER_S = 600.0  # what has arrived by then is kept, and the next try goes on from there


class Placing:
    def __init__(
        self,
        services: Services,
        duties: Duties,
        backlog: Backlog,
        skills: DutySkills,
        coordination: Coordination,
        adoption: Adoption,
    ) -> None:
        self._services, self._duties, self._backlog, self._skills = services, duties, backlog, skills
        self._coordination, self._adoption = coordination, adoption
        self._me = services.key.did
        self._loans: dict[str, Loan] = {}  # by batch
        self._answer: tuple[Peer, HandOverAnswer | JobTold] | None = None
        self._asked_s: dict[str, float] = {}  # when each node last said that a job is unfinished
        self._refused_s: dict[str, float] = {}
        services.blobs.lender = self._lend

    def on_answer(self, node: Peer, answer: HandOverAnswer | JobTold) -> None:
        self._answer = node, answer
        self._services.mesh.changed()

    def pins(self) -> list[str]:
        jobs = self._coordination.book.jobs.values()
        return [job.request.inputs for job in jobs if job.request.duty and not job.is_over]

    async def place(self) -> float:
        """Returns the seconds until it should be called again."""
        batches = self._backlog.batches
        for batch in batches.oldest_first():
            with self._services.scheduler.contained(f"The backlog of the duty {batch.filed.name}"):
                if batch.filed.batch in batches.open:
                    await self._advance(batch)
        running = {batch.filed.batch for batch in self._running()}
        self._loans = {name: loan for name, loan in self._loans.items() if name in running}
        return ASK_AGAIN_S if batches.open else math.inf

    async def _advance(self, batch: Batch) -> None:
        settle, runner = self._backlog.settle, self._duties.runners.get(batch.filed.name)
        if not (runner and runner.duty and runner.duty.then):
            return await settle(batch, "left", "the duty no longer has a job")
        if not (terms := self._backlog.terms_of(batch.filed.name)):
            return None
        then, folder = terms
        overdue_s = self._services.time_s() - (batch.expires_ms(then) or math.inf) / 1000
        try:
            if batch.handed is None and overdue_s >= 0:
                await settle(batch, "shed", EXPIRED)
            elif batch.handed is None:
                await self._offer(batch, then, folder)
            elif batch.handed.node == self._me:
                await self._follow_here(batch, batch.handed.job, folder)
            else:
                await self._follow_there(batch, batch.handed, has_given_up=overdue_s >= then.expire_s)
        except Changed:
            await settle(batch, "left", "a file was changed or removed while it waited")
        except OSError as error:
            await settle(batch, "shed", f"a file cannot be read ({error.strerror})")
        return None

    async def _offer(self, batch: Batch, then: Then, folder: Folder) -> None:
        if not ((able := self._able()) and self._skills.has(work_of(then).skill)):
            return
        running = self._running()
        is_stuck = any(one.handed and self._coordination.is_stalled(one.handed.job) for one in running)
        if self._me in able and not is_stuck:
            if len(running) < DUTY_JOBS_RUNNING_MAX:
                signed = await self._request(batch, then, folder)
                await self._note_handed(batch, signed, self._me)
                self._adoption.resume()
            return
        others = [node for node in able if node != self._me and self._is_due(self._refused_s, node)]
        for node in [] if then.stays_here else others:
            signed = await self._request(batch, then, folder)
            answer = await self._ask(node, HandOver(signed, []), job_id(signed), HandOverAnswer, HAND_OVER_S)
            if self._loans[batch.filed.batch].is_broken:
                raise Changed
            if answer and not answer.refusal:
                del self._loans[batch.filed.batch]
                await self._note_handed(batch, signed, node)
                return
            self._refused_s[node] = self._services.clock.now_s()

    async def _follow_here(self, batch: Batch, job: str, folder: Folder) -> None:
        book = self._coordination.book
        if ending := book.ending_of(job):
            await self._conclude(batch, ending)
        elif not book.knows(job):
            await self._backlog.settle(batch, "left", "the node has lost the job")
        elif self._able() and (await self._loan(batch, folder)).is_broken:  # after a halt it is lent anew
            raise Changed

    async def _follow_there(self, batch: Batch, handed: DutyHanded, *, has_given_up: bool) -> None:
        mesh, node = self._services.mesh, handed.node
        if mesh.carries_bulk(node) and self._is_due(self._asked_s, node):
            told = await self._ask(node, JobAsked(handed.job), handed.job, JobTold, ANSWER_S)
            if told and told.ending:
                return await self._conclude(batch, told.ending)
            if told and not told.is_known:
                return await self._backlog.settle(batch, "left", f"{mesh.name_of(node)} has lost the job")
            self._asked_s[node] = self._services.clock.now_s()
        if mesh.is_revoked(node):
            await self._backlog.settle(batch, "left", f"{mesh.name_of(node)} was revoked")
        elif has_given_up:
            await self._backlog.settle(
                batch, "shed", f"{mesh.name_of(node)} took the job, and never reported"
            )
        return None

    async def _conclude(self, batch: Batch, ending: Ending) -> None:
        succeeded = [index for run in ending.succeeded for index in range(*run)]
        fate: Fate = "shed" if ending.closed_because == EXPIRED else "ran"
        await self._backlog.settle(batch, fate, ending.closed_because or FAILED, succeeded)

    async def _request(self, batch: Batch, then: Then, folder: Folder) -> Signed:
        """The same each time, so that a job which reaches two nodes still has one result for each file."""
        inputs, work = (await self._loan(batch, folder)).inputs, work_of(then)
        request = Request(
            nonce=batch.filed.batch.encode(),
            skill=work.skill,
            limits=work.limits,
            inputs=await asyncio.to_thread(self._services.blobs.put, encode(inputs)),
            count=len(inputs.names),
            input_bytes=batch.size_bytes,
            only_on=self._me if then.stays_here else None,
            force=True,  # the owner named this skill, and is not there to overrule the brain
            duty=batch.filed.name,
            expires_ms=batch.expires_ms(then),
        )
        return Signed.by(self._services.key, "job request", request)

    async def _note_handed(self, batch: Batch, signed: Signed, node: str) -> None:
        if batch.filed.batch in self._backlog.batches.open:  # it may have been shed meanwhile
            adopted = [Adopted(signed, [])] if node == self._me else []
            handed = DutyHanded(batch.filed.batch, job_id(signed), node)
            await self._services.writer.append(*adopted, handed, after=[batch.ref])
            self._duties.changed()

    async def _loan(self, batch: Batch, folder: Folder) -> Loan:
        if batch.filed.batch not in self._loans:
            self._loans[batch.filed.batch] = await asyncio.to_thread(Loan, folder, batch.files)
        return self._loans[batch.filed.batch]

    def _lend(self, cid: str) -> bytes | None:
        return next(filter(None, (loan.block(cid) for loan in list(self._loans.values()))), None)

    async def _ask[A: (HandOverAnswer, JobTold)](
        self, node: str, question: HandOver | JobAsked, job: str, kind: type[A], wait_s: float
    ) -> A | None:
        def answer() -> A | None:
            peer, message = self._answer or (None, None)
            return message if peer == node and isinstance(message, kind) and message.job == job else None

        mesh, self._answer = self._services.mesh, None
        mesh.send(node, question)
        await mesh.until(lambda: answer() or not mesh.carries_bulk(node), wait_s)
        return answer()

    def _running(self) -> list[Batch]:
        return [
            one for one in self._backlog.batches.open.values() if one.handed and one.handed.node == self._me
        ]

    def _able(self) -> list[str]:
        mesh = self._services.mesh
        return [node for node in self._coordination.workers(None) if can_afford(report_of(mesh, node))]

    def _is_due(self, times_s: dict[str, float], node: str) -> bool:
        return self._services.clock.now_s() - times_s.get(node, -math.inf) >= ASK_AGAIN_S
