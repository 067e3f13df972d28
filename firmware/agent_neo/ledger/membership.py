"""Who belongs to the fleet. Every trust decision about an author is made here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any

from msgspec import Meta

from agent_neo.identity.keys import Key, verify
from agent_neo.ledger.kinds import Body, Role
from agent_neo.ledger.record import Head, LogId, Ref
from agent_neo.runtime.errors import Invalid

NAME_PATTERN = r"\A[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?\Z"  # fit for a host name, a folder and a topic


class Enrolled(Body, frozen=True):
    kind = "member.enrolled"
    stream = "fleet"
    authors = ("owner",)

    did: str
    role: Role
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    consent: bytes  # by the member, or one owner could claim another's node
    salt: bytes = b""  # with it, a node's owner can derive the node's key again

    @classmethod
    def of(cls, member: Key, role: Role, name: str, sponsor: str, salt: bytes = b"") -> Enrolled:
        return cls(member.did, role, name, member.sign("consent", f"{role} {sponsor}".encode()), salt)

    def consents_to(self, sponsor: str) -> bool:
        try:
            verify(self.did, "consent", f"{self.role} {sponsor}".encode(), self.consent)
        except Invalid:
            return False
        return True

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "role": self.role, "did": self.did}


class Revoked(Body, frozen=True):
    """Revoking an owner revokes its hosts and nodes too, and names their heads as well."""

    kind = "member.revoked"
    stream = "fleet"
    authors = ("owner",)

    did: str
    heads: tuple[Head, ...]  # the last accepted record of each log; a log left out is void

    def is_urgent(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        heads = [f"{head.log.stream}/{head.log.epoch}:{head.seq}" for head in self.heads]
        return {"did": self.did, "heads": heads}


@dataclass(frozen=True, slots=True)
class Member:
    did: str
    role: Role
    name: str
    owner: str  # an owner is its own
    revoked: bool = False
    salt: bytes = b""


class Membership:
    """A pure function of the enrolments and revocations held, whatever order they came in.

    `holds` tells whether the ledger has a log up to exactly that head. A revoked key can still sign,
    so its log counts only when it ends in the hash that the revocation names.
    """

    def __init__(
        self, founder: str, changes: Mapping[Ref, Enrolled | Revoked], holds: Callable[[Head], bool]
    ) -> None:
        self.founder = founder
        self.members = {founder: Member(founder, "owner", "founder", founder)}
        self.cutoffs: dict[LogId, Head] = {}
        self._holds = cache(holds)

        ordered = sorted(changes.items(), key=lambda change: change[0])
        by_founder = [body for ref, body in ordered if ref.log.author == founder]
        self._apply([(founder, body) for body in by_founder])
        by_others = [
            (ref.log.author, body)
            for ref, body in ordered
            if ref.log.author != founder and self._is_owner(ref.log.author) and self.counts(ref)
        ]
        # The founder's revocations go first again: they may name members that others enrolled.
        self._apply([(founder, body) for body in by_founder if isinstance(body, Revoked)] + by_others)

    def active(self, did: str) -> Member | None:
        member = self.members.get(did)
        return member if member and not member.revoked else None

    def is_revoked(self, did: str) -> bool:
        return did in self.members and self.members[did].revoked

    def nodes(self) -> list[Member]:
        found = (member for member in self.members.values() if member.role == "node" and not member.revoked)
        return sorted(found, key=lambda node: (len(node.name), node.name, node.did))

    def same_owner(self, one: str, other: str) -> bool:
        members = self.members
        return one in members and other in members and members[one].owner == members[other].owner

    def name_of(self, did: str) -> str:
        return self.members[did].name if did in self.members else did

    def last_acceptable(self, log: LogId) -> float:
        """Records of `log` past this are void, or their author is unknown."""
        if self.active(log.author):
            return math.inf
        return self.cutoffs[log].seq if log in self.cutoffs else 0

    def last_counted(self, log: LogId) -> float:
        is_unproven = log in self.cutoffs and not self._holds(self.cutoffs[log])
        return 0 if is_unproven else self.last_acceptable(log)

    def counts(self, ref: Ref) -> bool:
        return ref.seq <= self.last_counted(ref.log)

    def _is_owner(self, did: str) -> bool:
        return did in self.members and self.members[did].role == "owner"

    def _apply(self, changes: list[tuple[str, Enrolled | Revoked]]) -> None:
        for author, body in changes:
            if isinstance(body, Enrolled):
                self._enroll(author, body)
        for author, body in changes:
            if isinstance(body, Revoked):
                self._revoke(author, body)

    def _enroll(self, author: str, body: Enrolled) -> None:
        if body.role == "owner" and author != self.founder:
            return
        owner = body.did if body.role == "owner" else author
        member = Member(body.did, body.role, body.name, owner, salt=body.salt)
        if body.did == self.founder == member.owner:
            self.members[body.did] = member  # the founder gives itself a name
        self.members.setdefault(body.did, member)

    def _revoke(self, author: str, body: Revoked) -> None:
        target = self.members.get(body.did)
        if (
            target is None
            or target.did in (author, self.founder)
            or author not in (self.founder, target.owner)
        ):
            return
        falling = [m for m in self.members.values() if target.did in (m.did, m.owner) and not m.revoked]
        for member in falling:
            self.members[member.did] = replace(member, revoked=True)
            self.cutoffs.update((head.log, head) for head in body.heads if head.log.author == member.did)
