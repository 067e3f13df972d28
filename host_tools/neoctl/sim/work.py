"""Jobs in a simulation. Leases, blobs, receipts and takeovers are real; a hash stands in for the sandbox."""

import asyncio
import hashlib
from collections.abc import Iterator

from agent_neo.feature import Feature, Services
from agent_neo.identity.signed import Signed
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.book import JobBook, ResultReader
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.receipt import issue_receipt
from agent_neo.jobs.records import Adopted, Ran
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.jobs.request import InputList, Pack, Request, job_id
from agent_neo.jobs.signals import Delivery, Lease, Refusal
from agent_neo.jobs.skill import Limits, Outcome, Skill, Usage
from agent_neo.jobs.worker import Worker
from agent_neo.ledger.record import Ref
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.metabolism import Metabolism
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Unavailable

INPUT_S = 2.0


def _outcome(data: bytes) -> Outcome:
    return Outcome(label=hashlib.sha256(data).hexdigest()[:16])


class Work:
    def __init__(self, services: Services, metabolism: Metabolism | None = None) -> None:
        self._metabolism = metabolism
        self._services = services
        self._book = JobBook(journal_of=services.key.did)

    def features(self) -> Iterator[Feature]:
        coordination = Coordination(self._services, self._book, EqualReputation())
        yield Worker(self._services, self.serve).feature()
        yield coordination.feature()
        yield Adoption(self._services, coordination, lambda size_bytes: None).feature()

    async def serve(self, coordinator: Peer, lease: Lease) -> Delivery | Refusal:
        services, job = self._services, job_id(lease.request)
        if self._metabolism and (reason := self._metabolism.budget.refusal(memory_bytes=0, disk_bytes=0)):
            return Refusal("budget", reason)
        try:
            pack = decode(await services.mesh.transfer.read(lease.pack, [coordinator]), list[bytes])
        except Unavailable as error:
            return Refusal("transfer", str(error))
        await asyncio.sleep(work_s := INPUT_S * len(lease.inputs))
        outcomes = [_outcome(pack[index - lease.pack_start]) for index in lease.inputs]
        receipt, encoded = issue_receipt(
            services.key, job, lease.inputs, outcomes, Usage(work_s, work_s, 0), 0
        )
        await services.writer.append(Ran(receipt))
        return Delivery(job, lease.id, receipt, encoded)

    def submit(self, inputs: list[bytes]) -> tuple[str, asyncio.Future[Ref]]:
        """The job's id, and its being recorded."""
        services, blobs = self._services, self._services.blobs
        listed = InputList(1, [Pack(blobs.put(encode(inputs)), len(inputs))], [""] * len(inputs), [])
        skill = Skill("python", "hash.py", blobs.put(b"hash"), 4)
        request = Request(b"", skill, Limits(), blobs.put(encode(listed)), len(inputs), sum(map(len, inputs)))
        signed = Signed.by(services.key, "job request", request)
        return job_id(signed), services.writer.append(Adopted(signed, []))

    def is_done(self, name: str, inputs: list[bytes]) -> bool:
        """With the right result for each input, once."""
        if (job := self._book.jobs.get(name)) is None:
            return False
        given = [pair for _, pairs in ResultReader(self._services.ledger, job).new(job) for pair in pairs]
        return sorted(given, key=lambda pair: pair[0]) == list(enumerate(map(_outcome, inputs)))
