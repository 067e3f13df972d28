"""Rollouts as a fold: whose turn it is, and whether all must stop or go back. No I/O and no clock."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Member, Membership
from agent_neo.proposals.queue import proposal_id
from agent_neo.update.records import Silent, Started, Stopped, Trying, Verdict

FIRST_WAVE_NODES = 3
WIDENING = 3
REVERTING_SHARE = 0.1
SILENT = "it installed the release, and was not heard from in time"

State = Literal["running", "done", "halted", "reverted"]


def plan_waves(canaries: Sequence[str], others: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    waves, size = [tuple(canaries)], max(len(canaries) * WIDENING, FIRST_WAVE_NODES)
    while others:
        waves.append(tuple(others[:size]))
        others, size = others[size:], size * WIDENING
    return tuple(waves)


@dataclass
class _Reports:
    trying: dict[str, Entry[Trying]] = field(default_factory=dict)
    verdicts: dict[str, Entry[Verdict]] = field(default_factory=dict)
    silences: set[tuple[str, str, int]] = field(default_factory=set)  # the node, its witness, and when
    stops: dict[str, bool] = field(default_factory=dict)  # by owner: whether to revert too


class Rollout:
    """A snapshot. The waves are its owner's nodes, and all others follow once those are through."""

    def __init__(self, started: Entry[Started], reports: _Reports, membership: Membership) -> None:
        self.id = proposal_id(started.ref)
        self.ref = started.ref
        self.plan = started.body
        self.owner = started.author.owner
        self.started_ms = started.time_ms
        self.trying = dict(reports.trying)
        self.verdicts = {node: entry.body for node, entry in reports.verdicts.items()}
        self._stops = dict(reports.stops)
        self._states: dict[str, State] = {}
        self._membership = membership
        self._wave_of = {
            node: number
            for number, wave in reversed(list(enumerate(self.plan.waves)))
            for node in wave
            if membership.same_owner(node, self.owner)
        }
        #: Why, by node.
        self.failures = {
            node: SILENT
            for node, witness, time_ms in sorted(reports.silences)
            if node in self.trying
            # After a verdict, it was the witness that could not hear.
            and not (node in self.verdicts and reports.verdicts[node].time_ms <= time_ms)
            and witness in self.trying[node].body.witnesses
            and membership.same_owner(node, witness)
        } | {node: v.reason for node, v in sorted(self.verdicts.items()) if v.outcome == "failed"}

    def wave_of(self, node: str) -> int:
        """From 0, the canaries."""
        return self._wave_of.get(node, len(self.plan.waves))

    def is_healthy(self, node: str) -> bool:
        return node in self.verdicts and node not in self.failures

    @cached_property
    def open_wave(self) -> int:
        """Every canary must be healthy. A later wave does not wait for nodes that have not even begun."""
        for number in range(len(self.plan.waves)):
            wave = [n for n, at in self._wave_of.items() if at == number and self._membership.active(n)]
            healthy = sum(map(self.is_healthy, wave))
            is_awaited = any(node in self.trying and node not in self.verdicts for node in wave)
            if is_awaited or healthy < (math.ceil(len(wave) / 2) if number else max(len(wave), 1)):
                return number
        return len(self.plan.waves)

    @property
    def is_through(self) -> bool:
        """Every wave has passed, though some nodes may still be on their way."""
        return self.open_wave == len(self.plan.waves)

    def state_for(self, owner: str) -> State:
        if owner not in self._states:
            self._states[owner] = self._state_for(owner)
        return self._states[owner]

    def _state_for(self, owner: str) -> State:
        """Another owner's nodes can stop only their own kind."""
        stops = [self._stops[who] for who in (owner, self.owner) if who in self._stops]
        failed_waves = [self._wave_of[node] for node in self.failures if node in self._wave_of]
        failed_guests = owner != self.owner and any(
            self._membership.same_owner(node, owner) for node in self.failures
        )
        if any(stops) or failed_guests or any(map(self._is_bad, failed_waves)):
            return "reverted"
        if stops or failed_waves:
            return "halted"
        own = (node.did for node in self._membership.nodes() if node.owner == owner)
        due = (node for node in own if node in self._wave_of or owner != self.owner)
        return "done" if self.is_through and all(map(self.is_healthy, due)) else "running"

    def is_live_for(self, owner: str) -> bool:
        return self.state_for(owner) in ("running", "done")

    def _is_bad(self, wave: int) -> bool:
        """One bad card among hundreds stops the spread, but does not undo the rest."""
        so_far = [node for node, at in self._wave_of.items() if at <= wave]
        return wave == 0 or sum(node in self.failures for node in so_far) >= REVERTING_SHARE * len(so_far)


class Rollouts:
    kinds = (Started, Trying, Verdict, Silent, Stopped)

    def __init__(self) -> None:
        self.revision = 0
        self.reset()

    def reset(self) -> None:
        self.revision += 1
        self._started: dict[str, Entry[Started]] = {}
        self._reports: dict[str, _Reports] = defaultdict(_Reports)

    def apply(self, entry: Entry[Started | Trying | Verdict | Silent | Stopped]) -> None:
        self.revision += 1
        author, where = entry.author, (entry.ref, entry.author, entry.time_ms)
        match entry.body:
            case Started() as started:
                self._started[proposal_id(entry.ref)] = Entry(*where, started)
            case Trying(rollout) as trying:
                known, new = self._reports[rollout].trying, Entry(*where, trying)
                known[author.did] = max(new, known.get(author.did, new), key=lambda e: (e.time_ms, e.ref))
            case Verdict(rollout) as verdict:
                verdicts, said = self._reports[rollout].verdicts, Entry(*where, verdict)
                earlier = verdicts.get(author.did, said)
                verdicts[author.did] = max(said, earlier, key=lambda e: (e.body.outcome == "failed", e.ref))
            case Silent(rollout, node):
                self._reports[rollout].silences.add((node, author.did, entry.time_ms))
            case Stopped(rollout, reverts):
                stops = self._reports[rollout].stops
                stops[author.owner] = reverts or stops.get(author.owner, False)

    def newest_first(self, membership: Membership) -> list[Rollout]:
        ordered = sorted(self._started.items(), key=lambda item: (item[1].body.serial, item[1].ref))
        return [Rollout(started, self._reports[id], membership) for id, started in reversed(ordered)]

    def started_by(self, owner: str, membership: Membership) -> list[Rollout]:
        """Newest first."""
        return [rollout for rollout in self.newest_first(membership) if rollout.owner == owner]

    def next_serial(self, owner: Member) -> int:
        own = (entry.body.serial for entry in self._started.values() if entry.author.owner == owner.owner)
        return 1 + max(own, default=0)
