"""The state of each job, as a fold. Outcomes stay on disk; the fold keeps a byte an input."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from msgspec import structs

from agent_neo.identity.signed import Signed
from agent_neo.jobs.receipt import Receipt
from agent_neo.jobs.records import Accepted, Adopted, Closed, HandedOver, Recalled, Submitted
from agent_neo.jobs.request import Request, job_id, open_request
from agent_neo.jobs.signals import Ending
from agent_neo.jobs.skill import Outcome
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import Ref
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import JOBS_ENDED_MAX, JOBS_ENDED_WHOLE_MAX


class Progress(IntEnum):
    """Of one input. If two coordinators each took a result for it, the higher stands.

    A host's outranks a node's, because the host has shown it to someone.
    """

    WAITING = 0
    ELSEWHERE = 1  # it has a result in a journal that is not held here
    FAILED = 2
    SUCCEEDED = 3
    FAILED_AT_HOST = 4
    SUCCEEDED_AT_HOST = 5


@dataclass
class Job:
    id: str
    signed: Signed
    request: Request
    owner: str
    progress: bytearray
    origins: dict[Ref, int] = field(default_factory=dict)  # the records that name it, and their times
    results: dict[Ref, bool] = field(default_factory=dict)  # and whether a host took them
    coordinators: set[str] = field(default_factory=set)  # the nodes that took it over
    closings: dict[str, str] = field(default_factory=dict)  # the reason, by author
    is_recalled: bool = False

    @property
    def closed_because(self) -> str | None:
        if self.closings:
            return self.closings[min(self.closings)]
        return "a host has ended the job" if self.is_recalled and self.waiting else None

    @property
    def succeeded(self) -> int:
        return self.progress.count(Progress.SUCCEEDED) + self.progress.count(Progress.SUCCEEDED_AT_HOST)

    @property
    def failed(self) -> int:
        return self.progress.count(Progress.FAILED) + self.progress.count(Progress.FAILED_AT_HOST)

    @property
    def waiting(self) -> int:
        """How many inputs have no result."""
        return self.progress.count(Progress.WAITING)

    @property
    def is_over(self) -> bool:
        return bool(self.closings) or self.is_recalled or Progress.WAITING not in self.progress

    @property
    def submitted_ms(self) -> int:
        return min((ref.log.author != self.signed.author, ms) for ref, ms in self.origins.items())[1]

    @property
    def ending(self) -> Ending | None:
        good = re.escape(bytes([Progress.SUCCEEDED, Progress.SUCCEEDED_AT_HOST]))
        runs = re.finditer(b"[%b]+" % good, self.progress)
        return Ending([run.span() for run in runs], self.closed_because) if self.is_over else None

    def origin(self, author: str) -> list[Ref]:
        """What `author`'s records about this job depend on: its own first, which its keepers hold too."""
        return [min(self.origins, key=lambda ref: (ref.log.author != author, ref))]

    def done_ranges(self) -> list[tuple[int, int]]:
        return [run.span() for run in re.finditer(b"[^\0]+", self.progress)]


_JobEntry = Entry[Submitted | Adopted | HandedOver | Accepted | Closed | Recalled]
_Early = list[tuple[Ref, Member, int, str, bytes]]


class JobBook:
    kinds = (Submitted, Adopted, HandedOver, Accepted, Closed, Recalled)

    def __init__(self, journal_of: str | None = None) -> None:
        """A node passes its own DID, since it need not follow the journals that it merely keeps."""
        self.journal_of = journal_of
        self.reset()

    def reset(self) -> None:
        self.jobs: dict[str, Job] = {}
        self._ended: dict[str, Ending] = {}  # on a node, those that have left `jobs`
        # A record whose origin a revocation made void may come before another origin of its job.
        self._early: dict[str, list[_JobEntry]] = {}

    def knows(self, name: str) -> bool:
        return name in self.jobs or name in self._ended

    def ending_of(self, name: str) -> Ending | None:
        return self.jobs[name].ending if name in self.jobs else self._ended.get(name)

    def save(self) -> bytes:
        early = [
            (e.ref, e.author, e.time_ms, e.body.kind, encode(e.body))
            for es in self._early.values()
            for e in es
        ]
        return encode((self.jobs, self._ended, early))

    def load(self, saved: bytes) -> None:
        self.jobs, self._ended, early = decode(saved, tuple[dict[str, Job], dict[str, Ending], _Early])
        kinds: dict[str, Any] = {kind.kind: kind for kind in self.kinds}
        for ref, author, time_ms, kind, body in early:
            self.apply(Entry(ref, author, time_ms, decode(body, kinds[kind])))

    def apply(self, entry: _JobEntry) -> None:
        match body := entry.body:
            case Submitted() | Adopted():
                if self.journal_of and job_id(body.request) not in self.jobs:
                    self._forget_ended()
                job = self._job_of(body.request, entry.author.owner)
                job.origins[entry.ref] = entry.time_ms
                if isinstance(body, Adopted):
                    job.coordinators.add(entry.author.did)
                    for start, end in body.done:
                        job.progress[start:end] = job.progress[start:end].replace(b"\0", b"\1")
                for early in self._early.pop(job.id, ()):
                    self.apply(early)
            case HandedOver() | Closed() | Recalled() if body.job in self._ended:
                pass
            case HandedOver() | Closed() | Recalled() if body.job not in self.jobs:
                self._early.setdefault(body.job, []).append(entry)
            case HandedOver():
                self.jobs[body.job].coordinators.add(body.node)
            case Recalled():
                self.jobs[body.job].is_recalled |= entry.author.owner == self.jobs[body.job].owner
            case Closed():
                closings, author = self.jobs[body.job].closings, entry.author.did
                closings[author] = min(body.reason, closings.get(author, body.reason))
            case Accepted():
                receipt = decode(body.receipt.payload, Receipt)  # its coordinator checked the signature
                if receipt.job in self._ended:
                    return
                if receipt.job not in self.jobs:
                    slim = replace(entry, body=structs.replace(body, outcomes=b""))
                    self._early.setdefault(receipt.job, []).append(slim)
                    return
                job = self.jobs[receipt.job]
                job.results[entry.ref] = at_host = entry.author.role == "host"
                for _, index, progress in _accepted(body, receipt, at_host):
                    if progress > job.progress[index]:
                        job.progress[index] = progress

    def _forget_ended(self) -> None:
        """A winter of duties makes thousands of jobs. Which are kept whole is a cache, and may vary."""
        for job in [job for job in self.jobs.values() if job.is_over][:-JOBS_ENDED_WHOLE_MAX]:
            ending = job.ending
            assert ending
            self._ended[job.id] = ending
            del self.jobs[job.id]
        for name in list(self._ended)[:-JOBS_ENDED_MAX]:
            del self._ended[name]

    def _job_of(self, signed: Signed, owner: str) -> Job:
        name = job_id(signed)
        if name not in self.jobs:
            request = open_request(signed)
            self.jobs[name] = Job(name, signed, request, owner, bytearray(request.count))
        return self.jobs[name]


def _accepted(body: Accepted, receipt: Receipt, at_host: bool) -> Iterator[tuple[int, int, Progress]]:
    """For each result that the coordinator took: its place in the receipt, in the job, and how it went."""
    late, failed = set(body.late), set(receipt.failed)
    bad = Progress.FAILED_AT_HOST if at_host else Progress.FAILED
    good = Progress.SUCCEEDED_AT_HOST if at_host else Progress.SUCCEEDED
    for position, index in enumerate(receipt.inputs):
        if index not in late:
            yield position, index, bad if index in failed else good


class ResultReader:
    """Reads a job's results from the ledger as they appear, exactly one for each input."""

    def __init__(self, ledger: Ledger, job: Job) -> None:
        self.given = bytearray(job.request.count)
        self._ledger = ledger
        self._read: set[Ref] = set()

    def has_unread(self, job: Job) -> bool:
        return len(job.results) > len(self._read)

    def new(self, job: Job) -> Iterator[tuple[str, list[tuple[int, Outcome]]]]:
        """For each new receipt, its worker and its outcomes by input."""
        for ref in sorted(job.results.keys() - self._read):
            self._read.add(ref)
            if (record := self._ledger.record(ref)) is None:
                continue
            body = decode(record.body, Accepted)
            outcomes = decode(body.outcomes, list[Outcome])
            receipt, fresh = decode(body.receipt.payload, Receipt), []
            for position, index, progress in _accepted(body, receipt, job.results[ref]):
                if progress == job.progress[index] and not self.given[index]:
                    self.given[index] = True
                    fresh.append((index, outcomes[position]))
            yield body.receipt.author, fresh
