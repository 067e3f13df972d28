"""A host's side of its jobs: recording them, coordinating them, and handing them to a node."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from agent_neo.carrying.cargo import Cargo
from agent_neo.feature import Feature
from agent_neo.identity.signed import Signed
from agent_neo.jobs.book import Job, JobBook
from agent_neo.jobs.coordinator import Coordination, Coordinator, Stall, explain
from agent_neo.jobs.duty_work import skill_sizes
from agent_neo.jobs.records import HandedOver, Recalled, Submitted
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.jobs.request import InputList, Request, job_id
from agent_neo.jobs.signals import HandOver, HandOverAnswer, Refusal
from agent_neo.metabolism.duties.roster import Roster
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import NeoError, Unavailable
from neoctl.options import by_prefix
from neoctl.session import Session

PATIENCE_S = 30.0
#: Blocks younger than this may belong to a job that another command has yet to record.
BLOB_GRACE_MS = 3_600_000


class Busy(NeoError):
    pass


class _GaveUp(Exception):
    def __init__(self, stall: Stall) -> None:
        self.stall = stall


class Dispatch:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.book = JobBook()
        self.coordination = Coordination(session, self.book, EqualReputation())
        self.refusals: dict[str, Refusal] = {}  # the latest from each node, for the job last run
        self._roster = Roster()
        session.plug_in(self.coordination.feature(), Feature(folds=[self._roster]))

    def find(self, prefix: str) -> Job:
        return by_prefix(self.book.jobs, prefix, "job")

    def current(self, job: Job) -> Job:
        """A change of membership refolds the book, and so makes every job anew."""
        if job.id not in self.book.jobs:
            raise NeoError(f"Job {job.id} is void, because its host has been revoked.")
        return self.book.jobs[job.id]

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        """Keeps other commands on this fleet folder from coordinating the job too."""
        lock = FileLock(self.session.fleet.folder / "locks" / name, mode=0o600, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise Busy(f"Another command is running job {name}. Wait for it, or stop it.") from None
        try:
            self.session.ledger.refresh()
            yield
        finally:
            if name in self.book.jobs and self.book.jobs[name].is_over:
                with suppress(OSError):
                    os.unlink(lock.lock_file)
            lock.release()

    def is_claimed(self, job: Job) -> bool:
        with suppress(Busy), self.claim(job.id):
            return False
        return True

    def sign(self, request: Request) -> Signed:
        return Signed.by(self.session.key, "job request", request)

    async def submit(self, request: Signed) -> Job:
        await self.session.writer.append(Submitted(request))
        return self.book.jobs[job_id(request)]

    async def inputs_of(self, job: Job) -> InputList:
        """Another host's job has its list on the node that took it over."""
        await self.session.mesh.transfer.fetch(job.request.inputs, sorted(job.coordinators))
        return decode(self.session.blobs.read(job.request.inputs), InputList)

    async def coordinate(self, job: Job, progressed: Callable[[], None]) -> Stall | None:
        """Runs the job from here. Returns what stopped it, if it is left waiting in the ledger."""
        self.refusals = {}

        def watch(coordinator: Coordinator) -> None:
            self.refusals |= coordinator.placement.refusals
            progressed()
            stall = coordinator.stall
            if stall and not stall.is_final:
                # Midway, a hot node may cool and a lost link return. A final refusal will not change.
                is_hopeful = coordinator.has_progressed and not stall.has_final_refusal
                if not is_hopeful or stall.for_s >= PATIENCE_S:
                    raise _GaveUp(stall)

        try:
            await self.coordination.run(job, watch)
        except _GaveUp as gave_up:
            return gave_up.stall
        return None

    async def hand_over(self, job: Job) -> str | None:
        """Gives the job to the fittest node that takes it. Returns why none did."""
        session, refusals = self.session, {}
        workers = self.coordination.workers(None)
        for node in sorted(workers, key=lambda node: node != job.request.only_on):
            answer = await session.ask(node, HandOver(job.signed, job.done_ranges()), HandOverAnswer, None)
            if answer and answer.refusal:
                refusals[node] = answer.refusal
            elif answer:
                await session.writer.append(HandedOver(job.id, node), after=job.origin(session.key.did))
                return None
        return explain(refusals, session.mesh.membership) or "no node is in reach"

    async def tend(self) -> dict[str, str]:
        """Hands over each waiting job. Returns why a job still waits."""
        waiting = {}
        for job in list(self.book.jobs.values()):
            if not job.is_over and not job.coordinators and job.signed.author == self.session.key.did:
                with suppress(Busy), self.claim(job.id):
                    job = self.current(job)
                    if not job.is_over and not job.coordinators and (why := await self.hand_over(job)):
                        waiting[job.id] = why
        return waiting

    def why_stranded(self, job: Job) -> str | None:
        mesh = self.session.mesh
        if not job.coordinators or any(map(mesh.reaches, job.coordinators)):
            return None
        names = " and ".join(sorted(map(mesh.membership.name_of, job.coordinators)))
        return f"{names} has the job, and is not in reach; `neoctl jobs resume {job.id}` runs it from here"

    async def recall(self, job: Job) -> None:
        """Tells the node that holds a job, now or when it returns, that this host has ended it."""
        job = self.current(job)
        if job.is_over and job.coordinators and not job.is_recalled:
            await self.session.record(Recalled(job.id))

    def tidy(self) -> None:
        """Deletes the copies of inputs and skills that finished jobs no longer need."""
        self.session.ledger.refresh()
        kept = [*self.pinned(), *Cargo(self.session.ledger.folder).cids()]
        self.session.blobs.evict(kept, 0, self.session.clock.wall_ms() - BLOB_GRACE_MS)

    def pinned(self) -> list[str]:
        """Every job's list of inputs, which names its results, and all that duties and jobs still need."""
        jobs, mesh = [job for job in self.book.jobs.values() if not job.request.duty], self.session.mesh
        pinned = [
            *(job.request.inputs for job in jobs),
            *skill_sizes(self._roster, mesh.membership, mesh.member),
        ]
        for job in jobs:
            if not job.is_over:
                pinned += job.request.skill_blobs
                with suppress(Unavailable):
                    pinned += self.coordination.blobs_of(job)
        return pinned
