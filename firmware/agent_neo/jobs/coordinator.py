"""Coordinates jobs: sends the leases that placement grants, and records the results that come back.

The same code runs in a host that waits for its job and in a node that has taken one over.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_neo.feature import Feature, Services
from agent_neo.jobs.book import Job, JobBook
from agent_neo.jobs.placement import Placement
from agent_neo.jobs.receipt import open_receipt, verify_outcomes
from agent_neo.jobs.records import Accepted, Closed
from agent_neo.jobs.reputation import Reputation
from agent_neo.jobs.request import Pack, PackList
from agent_neo.jobs.signals import Declined, Delivery, Holding, Lease, Refusal, Release, Renew
from agent_neo.ledger.membership import Membership
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.report import Report, report_of
from agent_neo.runtime import chance
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import UNRECORDED_RECEIPTS_MAX

RENEW_EVERY_S = 3.0


@dataclass(frozen=True)
class Stall:
    """No node is working on the job, and none will just now. No refusals: none is in reach."""

    for_s: float
    refusals: dict[str, Refusal]

    @property
    def has_final_refusal(self) -> bool:
        return any(refusal.is_final for refusal in self.refusals.values())

    @property
    def is_final(self) -> bool:
        """A skill that does not load is not worth keeping until a flat node can say the same."""
        refusals = self.refusals.values()
        return any(r.stage == "skill" for r in refusals) or (
            bool(refusals) and all(r.is_final for r in refusals)
        )


def explain(refusals: dict[str, Refusal], membership: Membership) -> str:
    """One clause for each reason, naming the nodes that gave it."""
    names = defaultdict(list)
    for node, refusal in refusals.items():
        names[refusal.reason.rstrip(".")].append(membership.name_of(node))
    return "; ".join(sorted(f"{', '.join(sorted(nodes))} declined: {why}" for why, nodes in names.items()))


def can_afford(report: Report | None) -> bool:
    return report is not None and (report.state == "active" or report.takes_jobs)


class Coordination:
    """The jobs that this machine coordinates."""

    def __init__(self, services: Services, book: JobBook, reputation: Reputation) -> None:
        self.services = services
        self.book = book
        self._reputation = reputation
        self._running: dict[str, Coordinator] = {}
        self._ranking: list[str] | None = None
        services.mesh.watchers.append(self._fleet_changed)

    def feature(self) -> Feature:
        answers = (Delivery, Declined, Holding)
        return Feature(folds=[self.book], signals=dict.fromkeys(answers, self._on_answer))

    def packs_of(self, job: Job) -> list[Pack]:
        return decode(self.services.blobs.read(job.request.inputs), PackList).packs

    def blobs_of(self, job: Job) -> list[str]:
        return [job.request.inputs, *job.request.skill_blobs, *(pack.cid for pack in self.packs_of(job))]

    def workers(self, only_on: str | None) -> list[str]:
        """The owner's nodes in reach, those most able to afford work first."""
        if self._ranking is None:
            mesh = self.services.mesh
            trusted = filter(self._may_be_asked, filter(mesh.carries_bulk, mesh.own_nodes_in_reach()))
            self._ranking = sorted(trusted, key=self._fitness, reverse=True)
        return [node for node in self._ranking if only_on in (None, node)]

    async def run(self, job: Job, watch: Callable[[Coordinator], None] = lambda coordinator: None) -> None:
        """Until the job is over. `watch` is called at every step, and may raise to stop early."""
        coordinator = self._running[job.id] = Coordinator(self, job)
        try:
            await coordinator.run(watch)
        finally:
            del self._running[job.id]
            for worker in {grant.worker for grant in coordinator.placement.grants.values()}:
                self.services.mesh.send(worker, Release(job.id))

    async def close(self, job: Job, reason: str) -> None:
        await self.services.writer.append(Closed(job.id, reason), after=job.origin(self.services.key.did))
        if job.id in self._running:
            self._running[job.id].wake.set()

    def is_stalled(self, name: str) -> bool:
        return name in self._running and self._running[name].stall is not None

    def _may_be_asked(self, node: str) -> bool:
        """A quarantined node is asked only if it knows so itself, and will decline with the reason."""
        if any(branch.author == node for branch in self.services.ledger.standing.forks.open):
            report = report_of(self.services.mesh, node)
            return report is not None and report.state == "stalled"
        return True

    def _fitness(self, node: str) -> tuple[Any, ...]:
        report = report_of(self.services.mesh, node) or Report("conserving")
        battery_pct = 100 if report.battery_pct is None else report.battery_pct  # no battery: mains
        return can_afford(report), self._reputation.standing(node), battery_pct

    def _fleet_changed(self) -> None:
        self._ranking = None
        for coordinator in self._running.values():
            coordinator.wake.set()

    def _on_answer(self, worker: Peer, answer: Delivery | Declined | Holding) -> None:
        if coordinator := self._running.get(answer.job):
            coordinator.on_answer(worker, answer)
            coordinator.wake.set()


class Coordinator:
    def __init__(self, coordination: Coordination, job: Job) -> None:
        self._coordination = coordination
        self._services = coordination.services
        self._job = job
        self._packs = coordination.packs_of(job)
        if sum(pack.count for pack in self._packs) != job.request.count:
            raise Invalid("the job's input list does not match its request")
        # A random first id, so that answers to leases from before a restart match none of ours.
        self.placement = Placement(
            [pack.count for pack in self._packs], bytes(job.progress), chance.source.getrandbits(40)
        )
        self.wake = asyncio.Event()
        self.stall: Stall | None = None
        self.has_progressed = False
        self._unrecorded: deque[asyncio.Future[Any]] = deque()
        self._worked_s = self._renewed_s = self._services.clock.now_s()

    async def run(self, watch: Callable[[Coordinator], None]) -> None:
        while True:
            self.wake.clear()
            while self._unrecorded and self._unrecorded[0].done():
                self._unrecorded.popleft().result()  # a result that cannot be stored ends the run
            job = self._job = self._coordination.book.jobs.get(self._job.id, self._job)
            self._step(job)
            watch(self)
            if job.is_over and not self._unrecorded:
                return
            if self.stall and self.stall.is_final:
                final = {node: refusal for node, refusal in self.stall.refusals.items() if refusal.is_final}
                await self._coordination.close(job, explain(final, self._services.mesh.membership))
            with suppress(TimeoutError):
                async with asyncio.timeout(1.0):
                    await self.wake.wait()

    def on_answer(self, worker: str, answer: Delivery | Declined | Holding) -> None:
        now_s = self._services.clock.now_s()
        match answer:
            case Delivery():
                self._accept(worker, answer)
                self._worked_s, self.has_progressed = now_s, True
            case Declined():
                self.placement.decline(worker, answer.lease, answer.refusal, now_s)
            case Holding():
                self.placement.confirm(worker, answer.held, now_s)
                self.placement.take_back(worker, answer.unknown)

    def _accept(self, worker: str, delivery: Delivery) -> None:
        receipt = open_receipt(delivery.receipt)
        verify_outcomes(receipt, delivery.outcomes)
        if (delivery.receipt.author, receipt.job) != (worker, self._job.id) or (
            max(receipt.inputs) >= self._job.request.count
        ):
            raise Invalid("the receipt is not for this job from this worker")
        work_s = receipt.usage.wall_s - receipt.usage.load_cpu_s
        late = self.placement.deliver(worker, delivery.lease, receipt.inputs, work_s)
        if len(late) < len(receipt.inputs):
            record = Accepted(delivery.receipt, delivery.outcomes, late)
            origin = self._job.origin(self._services.key.did)
            self._unrecorded.append(self._services.writer.append(record, after=origin))
            self._unrecorded[-1].add_done_callback(lambda _: self.wake.set())

    def _step(self, job: Job) -> None:
        now_s, send, placement = self._services.clock.now_s(), self._services.mesh.send, self.placement
        workers = [] if job.is_over else self._coordination.workers(job.request.only_on)
        if not job.is_over:
            placement.expire(now_s, set(workers))
        if len(self._unrecorded) < UNRECORDED_RECEIPTS_MAX:
            for grant in placement.grant(now_s, workers):
                pack, start = self._packs[grant.pack].cid, placement.pack_starts[grant.pack]
                send(grant.worker, Lease(grant.id, job.signed, pack, start, grant.inputs))
        if now_s - self._renewed_s >= RENEW_EVERY_S:
            self._renewed_s = now_s
            for worker in {grant.worker for grant in placement.grants.values()}:
                send(worker, Renew(job.id, [g.id for g in placement.grants.values() if g.worker == worker]))

        refusals = {worker: placement.refusals[worker] for worker in workers if worker in placement.refusals}
        if len(refusals) < len(workers) or any(refusal.stage == "queue" for refusal in refusals.values()):
            self._worked_s, self.stall = now_s, None
        elif placement.grants or self._unrecorded or job.is_over:
            self.stall = None
        else:
            self.stall = Stall(now_s - self._worked_s, refusals)
