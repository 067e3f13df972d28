"""A node takes a job over from a host or node that will leave, and sees it through, across restarts too."""

import asyncio
import logging
import math
from collections.abc import Callable

from agent_neo.feature import Feature, Services
from agent_neo.jobs.book import Job
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.records import Adopted
from agent_neo.jobs.request import PackList, job_id, open_request
from agent_neo.jobs.signals import HandOver, HandOverAnswer, JobAsked, JobTold, Refusal
from agent_neo.mesh import joining
from agent_neo.mesh.signal import Peer, did_of_peer
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import NeoError, Unavailable
from agent_neo.runtime.limits import JOBS_ADOPTED_MAX
from agent_neo.runtime.scheduler import Chore

log = logging.getLogger(__name__)

EXPIRED = "the job expired before a node could afford it"


class _Expired(Exception):
    pass


class Adoption:
    def __init__(
        self, services: Services, coordination: Coordination, disk_shortage: Callable[[int], str | None]
    ) -> None:
        self._services = services
        self._coordination = coordination
        self.disk_shortage = disk_shortage
        self._running: dict[str, asyncio.Task[None]] = {}
        self._blobs: dict[str, list[str]] = {}  # of the jobs that are arriving or unfinished
        self._is_informed = False
        #: Called when a job that it ran has ended.
        self.ended: Callable[[], None] = lambda: None

    def feature(self) -> Feature:
        return Feature(
            signals={HandOver: self._on_hand_over, JobAsked: self._on_asked},
            chores=[Chore("adopted jobs", 30.0, self.resume)],
            start=self._start,
            pins=lambda: [cid for cids in self._blobs.values() for cid in cids],
            needs=lambda: [
                ref for job in self._coordination.book.jobs.values() if not job.is_over for ref in job.origins
            ],
        )

    def _on_hand_over(self, host: Peer, message: HandOver) -> None:
        self._services.scheduler.spawn("Taking over a job", self._answer(host, message))

    def _on_asked(self, peer: Peer, asked: JobAsked) -> None:
        book = self._coordination.book
        self._services.mesh.send(peer, JobTold(asked.job, book.knows(asked.job), book.ending_of(asked.job)))

    async def _answer(self, host: Peer, message: HandOver) -> None:
        job = job_id(message.request)
        refusal = None
        if not self._coordination.book.knows(job):
            try:
                refusal = await self._adopt(host, job, message)
            except NeoError as error:
                refusal = Refusal("transfer", str(error))
            if refusal:
                self._blobs.pop(job, None)
        self._services.mesh.send(host, HandOverAnswer(job, refusal))
        self.resume()

    async def _adopt(self, host: Peer, job: str, message: HandOver) -> Refusal | None:
        request, transfer = open_request(message.request), self._services.mesh.transfer
        if len(self._blobs) >= JOBS_ADOPTED_MAX:
            return Refusal("queue", f"it already holds {JOBS_ADOPTED_MAX} jobs")
        # A paused or low node may still hold a job for the others. Only its disk can say no.
        if shortage := self.disk_shortage(request.traffic_bytes):
            return Refusal("budget", shortage)
        self._blobs[job] = blobs = [request.inputs, *request.skill_blobs]
        await transfer.fetch(request.inputs, [host])
        blobs += [pack.cid for pack in decode(self._services.blobs.read(request.inputs), PackList).packs]
        for cid in blobs:
            await transfer.fetch(cid, [host])
        await self._services.writer.append(Adopted(message.request, message.done))
        log.info("Took over job %s from %s", job, self._services.mesh.membership.name_of(did_of_peer(host)))
        return None

    def _start(self) -> None:
        async def resume_when_informed() -> None:
            """A host may have cancelled or finished our jobs while we were off."""
            await joining.find_nodes(self._services.mesh)
            await joining.catch_up(self._services.mesh, joining.ANSWER_S)
            self._is_informed = True
            self.resume()

        self._services.scheduler.spawn("Resuming jobs", resume_when_informed())

    def resume(self) -> None:
        for job in self._coordination.book.jobs.values():
            if self._is_informed and job.id not in self._running and not job.is_over:
                self._running[job.id] = self._services.scheduler.spawn(f"Job {job.id}", self._run(job))

    async def _run(self, job: Job) -> None:
        name, request = job.id, job.request

        def watch(coordinator: object = None) -> None:
            if not job.is_over and self._services.time_s() * 1000 >= (request.expires_ms or math.inf):
                raise _Expired

        try:
            watch()
            is_lent = bool(request.duty) and job.signed.author == self._services.key.did
            self._blobs[name] = (
                [request.inputs, *request.skill_blobs] if is_lent else self._coordination.blobs_of(job)
            )
            await self._coordination.run(job, watch)
        except _Expired:
            await self._coordination.close(job, EXPIRED)
        except Unavailable as error:
            await self._coordination.close(job, f"its coordinator lost the input list: {error}")
        finally:
            del self._running[name]
        self._blobs.pop(name, None)
        self.ended()
