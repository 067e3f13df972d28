"""Forks: two records signed for one position, as when a card is restored from an old image.

Both sides are kept, each as a *branch*: a log of its own, named by its hash where they part. Every replica
that holds them therefore names them alike, and their first batches are the proof.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agent_neo.ledger.kinds import Body
from agent_neo.ledger.membership import Membership
from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage.store import Store


class Cleared(Body, frozen=True):
    """An owner accepts these branches, which ends their author's quarantine."""

    kind = "ledger.cleared"
    stream = "fleet"
    authors = ("owner",)

    branches: tuple[LogId, ...]

    def describe(self) -> dict[str, Any]:
        return {"branches": [f"{log.author} {log.stream}/{log.epoch}/{log.branch}" for log in self.branches]}


class Forks:
    def __init__(self, store: Store, membership: Membership, cleared: set[LogId]) -> None:
        self._store = store
        self._branches: dict[LogId, list[LogId]] = defaultdict(list)
        self._homes: dict[tuple[LogId, int], LogId] = {}
        for log in sorted(store.logs):
            # A revocation that names a head has chosen its side already.
            cutoff = membership.cutoffs.get(log.trunk) if log.branch else None
            if log.branch and not (cutoff and cutoff.seq >= log.first_seq):
                self._branches[log.trunk].append(log)
        #: Their records are kept, but wait for an owner before any fold sees them.
        self.open = {log for logs in self._branches.values() for log in logs} - cleared

    def is_known(self, log: LogId) -> bool:
        """Whether this replica has seen the proof of the fork at which `log` starts."""
        return not log.branch or any(b.first_seq == log.first_seq for b in self._branches.get(log.trunk, ()))

    def end(self, log: LogId) -> float:
        """The last position before `log` forks."""
        if log.trunk not in self._branches:
            return math.inf
        starts = (branch.first_seq for branch in self._branches[log.trunk] if branch != log)
        return min((seq - 1 for seq in starts if seq > log.first_seq or not log.branch), default=math.inf)

    def family(self, log: LogId) -> list[LogId]:
        return [log.trunk, *self._branches.get(log.trunk, ())]

    def moved(self, log: LogId) -> Spans:
        """The records of `log` that lie past a fork, and are to be read from their branch instead."""
        pieces = (spans & self._store.held(home).spans for spans, home in self._past_fork(log))
        return Spans.joining(one for piece in pieces for one in piece.ranges)

    def strays(self) -> Iterator[Batch]:
        """The records held from before a fork was known, which have yet to be copied to their branch."""
        for trunk in list(self._branches):
            for log in self.family(trunk):
                for spans, home in self._past_fork(log):
                    unmoved = spans - self._store.held(home).spans
                    yield from (batch.filed_under(home) for batch in self._store.batches(log, unmoved))

    def describe(self, membership: Membership) -> dict[str, str]:
        """For each quarantined author, where its records part."""
        found = {}
        for log in sorted(self.open, key=lambda log: -log.first_seq):
            if membership.active(log.author):
                name = membership.name_of(log.author)
                found[log.author] = (
                    f"{name} is quarantined, because its {log.stream} log (epoch {log.epoch}) forks at "
                    f"record {log.first_seq}. Both sides are kept. If its card was restored, run "
                    f"`neoctl ledger clear {name}`; if not, revoke it"
                )
        return found

    def _past_fork(self, log: LogId) -> Iterator[tuple[Spans, LogId]]:
        """Each unbroken range of `log` past its fork whose branch can be told, with that branch."""
        held, end = self._store.held(log), self.end(log)
        for first, last in (held.spans - held.spans.up_to(int(min(end, held.seq)))).ranges:
            if (log, first) not in self._homes and (hash := self._store.hash_at(log, first)):
                # Beyond a gap, the records may have come from either side.
                alike = (
                    b for b in self._branches[log.trunk] if b != log and self._store.hash_at(b, first) == hash
                )
                if home := log.branching(first, hash) if first == end + 1 else next(alike, None):
                    self._homes[log, first] = home
            if (log, first) in self._homes:
                yield Spans.of(first, last), self._homes[log, first]
