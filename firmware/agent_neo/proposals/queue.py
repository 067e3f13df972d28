"""Proposals, their votes and their decisions, as a fold."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Ref
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import PROPOSAL_CHARS_MAX

Decision = Literal["accepted", "rejected", "done"]
Status = Literal["proposed", "accepted", "rejected", "done"]

#: Decisions made apart resolve to the latest here: not acting is safer, but what is done is done.
_PRECEDENCE: tuple[Status, ...] = ("proposed", "accepted", "rejected", "done")
_MAY_FOLLOW: dict[Decision, tuple[Status, ...]] = {
    "accepted": ("proposed",),
    "rejected": ("proposed", "accepted"),
    "done": ("accepted",),
}


class Proposed(Body, frozen=True):
    kind = "proposal.made"
    stream = "fleet"
    authors = ("host", "node")

    text: Annotated[str, Meta(max_length=PROPOSAL_CHARS_MAX)]
    #: Makes it a question for its author's owner alone, and one question however many ask it.
    subject: Annotated[str, Meta(max_length=64)] = ""


class Voted(Body, frozen=True):
    kind = "proposal.voted"
    stream = "fleet"
    authors = ("host",)

    proposal: str


class Decided(Body, frozen=True):
    kind = "proposal.decided"
    stream = "fleet"
    authors = ("host",)

    proposal: str
    decision: Decision


@dataclass(frozen=True)
class Proposal:
    id: str
    ref: Ref
    text: str
    status: Status
    votes: int
    decider: str | None = None  # the one owner who may decide it


def proposal_id(ref: Ref | tuple[str, str]) -> str:
    """From its record, or from its owner and subject."""
    return hashlib.sha256(encode(ref)).hexdigest()[:12]


def propose(text: str) -> Proposed:
    text = text.strip()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadInput("The proposal is not UTF-8 text. Set the terminal to UTF-8, and try again.") from None
    if not 0 < len(text) <= PROPOSAL_CHARS_MAX:
        raise BadInput(f"A proposal takes 1 to {PROPOSAL_CHARS_MAX} characters, and this has {len(text)}.")
    return Proposed(text)


def decide(proposal: Proposal, decision: Decision, owner: str) -> Decided:
    if proposal.decider not in (None, owner):
        raise NeoError(
            f"Proposal {proposal.id} is about another owner's nodes, so only that owner decides it."
        )
    if proposal.status not in _MAY_FOLLOW[decision]:
        needed = " or ".join(_MAY_FOLLOW[decision])
        raise NeoError(
            f"Proposal {proposal.id} is {proposal.status}. Only one that is {needed} can be {decision}."
        )
    return Decided(proposal.id, decision)


class ProposalQueue:
    kinds = (Proposed, Voted, Decided)

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._made: dict[str, Entry[Proposed]] = {}
        self._voters: dict[str, set[str]] = defaultdict(set)
        self._decisions: dict[str, set[tuple[str, Decision]]] = defaultdict(set)  # with the owner

    def apply(self, entry: Entry[Proposed | Voted | Decided]) -> None:
        match entry.body:
            case Proposed() as made:
                id = proposal_id((entry.author.owner, made.subject) if made.subject else entry.ref)
                new = Entry(entry.ref, entry.author, entry.time_ms, made)
                self._made[id] = min(new, self._made.get(id, new), key=lambda one: one.ref)
            case Voted(proposal):
                self._voters[proposal].add(entry.author.owner)  # one vote an owner, however many its hosts
            case Decided(proposal, decision):
                self._decisions[proposal].add((entry.author.owner, decision))

    def proposals(self) -> list[Proposal]:
        """Open ones first, then by votes."""
        found = map(
            self._proposal, sorted(self._made, key=lambda id: (self._made[id].time_ms, self._made[id].ref))
        )
        return sorted(found, key=lambda proposal: (_PRECEDENCE.index(proposal.status), -proposal.votes))

    def about(self, owner: str, subject: str) -> Proposal | None:
        id = proposal_id((owner, subject))
        return self._proposal(id) if id in self._made else None

    def _proposal(self, id: str) -> Proposal:
        made = self._made[id]
        decider = made.author.owner if made.body.subject else None
        statuses: list[Status] = [said for owner, said in self._decisions[id] if decider in (None, owner)]
        status = max(statuses, key=_PRECEDENCE.index, default=_PRECEDENCE[0])
        return Proposal(id, made.ref, made.body.text, status, len(self._voters[id]), decider)
