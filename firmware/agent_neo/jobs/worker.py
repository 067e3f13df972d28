"""Holds the leases that coordinators send, for as long as they are wanted, and answers each once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agent_neo.feature import Feature, Services
from agent_neo.jobs.placement import LEASE_SILENCE_S
from agent_neo.jobs.request import Request, job_id
from agent_neo.jobs.signals import Declined, Delivery, Holding, Lease, Refusal, Release, Renew
from agent_neo.mesh.signal import Peer
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import LEASES_HELD_MAX
from agent_neo.runtime.recent import Recent

log = logging.getLogger(__name__)

CHECK_EVERY_S = 1.0


@dataclass
class _Held:
    coordinator: Peer
    job: str
    lease: Lease
    task: asyncio.Task[None]
    renewed_s: float


class Worker:
    def __init__(
        self, services: Services, serve: Callable[[Peer, Lease], Awaitable[Delivery | Refusal]]
    ) -> None:
        self._services = services
        self._take_the_path = serve
        self._held: dict[tuple[Peer, int], _Held] = {}
        self._logged = Recent[str, str](LEASES_HELD_MAX)
        self._checking = services.scheduler.alarm("leases", self._drop_unwanted)

    def feature(self) -> Feature:
        return Feature(
            signals={Lease: self._on_lease, Renew: self._on_renew, Release: self._on_release},
            pins=self._skills_in_use,
        )

    def _on_lease(self, coordinator: Peer, lease: Lease) -> None:
        key, job = (coordinator, lease.id), job_id(lease.request)
        if len(self._held) >= LEASES_HELD_MAX:
            self._answer(coordinator, job, lease, Refusal("queue", "its queue of work is full"))
        elif key not in self._held:
            task = self._services.scheduler.spawn("A lease", self._serve(coordinator, job, lease))
            task.add_done_callback(lambda _: self._held.pop(key))
            self._held[key] = _Held(coordinator, job, lease, task, self._services.clock.now_s())
            self._checking.within(CHECK_EVERY_S)

    async def _serve(self, coordinator: Peer, job: str, lease: Lease) -> None:
        try:
            self._answer(coordinator, job, lease, await self._take_the_path(coordinator, lease))
        except Exception as error:
            # Left unanswered, the lease would come back for ever.
            cause = str(error) if isinstance(error, NeoError) else f"the node failed with {error!r}"
            self._answer(coordinator, job, lease, Refusal("sandbox", cause))
            raise

    def _answer(self, coordinator: Peer, job: str, lease: Lease, answer: Delivery | Refusal) -> None:
        news = (
            f"Declined job {job}: {answer.reason}" if isinstance(answer, Refusal) else f"Working on job {job}"
        )
        if self._logged.get(job) != news:
            log.info("%s", self._logged.put(job, news))
        message = Declined(job, lease.id, answer) if isinstance(answer, Refusal) else answer
        self._services.mesh.send(coordinator, message)

    def _on_renew(self, coordinator: Peer, renew: Renew) -> None:
        known = [lease for lease in renew.leases if (coordinator, lease) in self._held]
        for lease in known:
            self._held[coordinator, lease].renewed_s = self._services.clock.now_s()
        self._services.mesh.send(coordinator, Holding(renew.job, known, list(set(renew.leases) - set(known))))

    def _on_release(self, coordinator: Peer, release: Release) -> None:
        for held in self._held.values():
            if (held.coordinator, held.job) == (coordinator, release.job):
                held.task.cancel()

    def _drop_unwanted(self) -> None:
        oldest_s = self._services.clock.now_s() - LEASE_SILENCE_S
        for held in self._held.values():
            self._checking.within(CHECK_EVERY_S)
            if held.renewed_s < oldest_s or not self._services.mesh.reaches(held.coordinator):
                held.task.cancel()

    def _skills_in_use(self) -> list[str]:
        requests = (decode(held.lease.request.payload, Request) for held in self._held.values())
        return [cid for request in requests for cid in request.skill_blobs]
