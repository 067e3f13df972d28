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
from agent_neo.ledger.spans import NONE, Spans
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
        self._onward: dict[LogId, LogId] = {}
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
        onward = self._branch_after(log)
        return self._store.held(onward).spans if onward else NONE

    def strays(self) -> Iterator[Batch]:
        """The records held from before a fork was known, which have yet to be copied to their branch."""
        for trunk in list(self._branches):
            for log in self.family(trunk):
                if onward := self._branch_after(log):
                    past = Spans.of(onward.first_seq, self._store.held(log).seq) - self.moved(log)
                    yield from (batch.filed_under(onward) for batch in self._store.batches(log, past))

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

    def _branch_after(self, log: LogId) -> LogId | None:
        end = self.end(log)
        is_unnamed = log not in self._onward and end < self._store.held(log).seq
        if is_unnamed and (hash := self._store.hash_at(log, int(end) + 1)):
            self._onward[log] = log.branching(int(end) + 1, hash)
        return self._onward.get(log)
