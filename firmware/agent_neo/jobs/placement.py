"""Leases one job's inputs out to workers until each has exactly one result. No I/O and no clock."""

import math
from collections import Counter, deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from agent_neo.jobs.signals import Refusal

FIRST_LEASE_INPUTS = 8  # until something is known of what an input costs
LEASE_WORK_S = 1.0
LEASE_WORK_S_MIN = 0.05  # below this, splitting work costs more than it saves
LEASES_A_WORKER = 2  # so that one travels while the other runs
LEASE_SILENCE_S = 60.0
ASK_AGAIN_S = 3.0


@dataclass
class Grant:
    id: int
    worker: str
    pack: int
    inputs: list[int]
    heard_s: float


class Placement:
    def __init__(self, pack_sizes: Sequence[int], done: bytes, first_id: int) -> None:
        self.pack_starts = [0, *accumulate(pack_sizes)]
        self.grants: dict[int, Grant] = {}
        self.refusals: dict[str, Refusal] = {}  # each worker's latest answer, if that was a refusal
        self.remaining = done.count(0)
        self._done = bytearray(done)
        self._queue: deque[tuple[int, Sequence[int]]] = deque(
            (pack, range(start, start + size))
            for pack, (start, size) in enumerate(zip(self.pack_starts, pack_sizes, strict=False))
        )
        self._ids = count(first_id)
        self._refused_s: dict[str, float] = {}
        self._setbacks = count(1)
        self._last_setback: dict[str, int] = {}  # of each worker that has not delivered since
        self._seconds_an_input: dict[str, float] = {}

    def grant(self, now_s: float, workers: Sequence[str]) -> list[Grant]:
        """New leases for `workers`, who are in order of preference."""
        willing = [worker for worker in workers if self._worth_asking(worker, now_s)]
        # Those that let a lease go take turns behind the rest, or they could hold the last one for ever.
        willing.sort(key=lambda worker: self._last_setback.get(worker, 0))
        held = Counter(grant.worker for grant in self.grants.values())
        fair_share = math.ceil(self.remaining / max(len(willing), 1))
        granted = []
        for depth in range(LEASES_A_WORKER):
            for worker in willing:
                proven = worker in self._seconds_an_input and worker not in self.refusals
                if (
                    held[worker] == depth
                    and (proven or not depth)
                    and (grant := self._take(worker, self._lease_size(worker, fair_share), now_s))
                ):
                    held[worker] += 1
                    granted.append(grant)
        return granted

    def deliver(self, worker: str, lease: int, inputs: Sequence[int], work_s: float) -> list[int]:
        """Takes results, even for a lease that lapsed. Returns the inputs that already had one."""
        late = [index for index in inputs if self._done[index]]
        for index in inputs:
            self._done[index] = True
        self.remaining -= len(inputs) - len(late)
        self.refusals.pop(worker, None)
        each_s = work_s / len(inputs) if math.isfinite(work_s) else LEASE_WORK_S
        self._seconds_an_input[worker] = max(each_s, 1e-6)
        self.take_back(worker, [lease])
        self._last_setback.pop(worker, None)
        return late

    def decline(self, worker: str, lease: int, refusal: Refusal, now_s: float) -> None:
        self.refusals[worker] = refusal
        self._refused_s[worker] = now_s
        self.take_back(worker, [lease])

    def confirm(self, worker: str, leases: Iterable[int], now_s: float) -> None:
        for grant in self._grants_of(worker, leases):
            grant.heard_s = now_s

    def take_back(self, worker: str, leases: Iterable[int]) -> None:
        for grant in self._grants_of(worker, leases):
            del self.grants[grant.id]
            self._last_setback[worker] = next(self._setbacks)
            if undone := [index for index in grant.inputs if not self._done[index]]:
                self._queue.appendleft((grant.pack, undone))

    def expire(self, now_s: float, reachable: Container[str]) -> None:
        for grant in list(self.grants.values()):
            if grant.worker not in reachable or now_s - grant.heard_s > LEASE_SILENCE_S:
                self.take_back(grant.worker, [grant.id])

    def _grants_of(self, worker: str, leases: Iterable[int]) -> list[Grant]:
        grants = (self.grants.get(lease) for lease in set(leases))
        return [grant for grant in grants if grant and grant.worker == worker]

    def _worth_asking(self, worker: str, now_s: float) -> bool:
        refusal = self.refusals.get(worker)
        return refusal is None or (not refusal.is_final and now_s - self._refused_s[worker] >= ASK_AGAIN_S)

    def _lease_size(self, worker: str, fair_share: int) -> int:
        each_s = self._seconds_an_input.get(worker)
        if each_s is None:
            return min(FIRST_LEASE_INPUTS, fair_share)
        worthwhile = max(fair_share / LEASES_A_WORKER, LEASE_WORK_S_MIN / each_s)
        return math.ceil(min(LEASE_WORK_S / each_s, worthwhile))

    def _take(self, worker: str, size: int, now_s: float) -> Grant | None:
        while self._queue:
            pack, queued = self._queue.popleft()
            undone = [index for index in queued if not self._done[index]]
            if undone[size:]:
                self._queue.appendleft((pack, undone[size:]))
            if undone:
                grant = Grant(next(self._ids), worker, pack, undone[:size], now_s)
                self.grants[grant.id] = grant
                return grant
        return None
