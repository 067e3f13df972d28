"""Who is offered which log."""

from collections.abc import Iterable

from agent_neo.ledger.membership import Membership
from agent_neo.ledger.record import LogId
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.settings import KEEP_ALL

KEEPERS = 2


def ring_after(me: str, others: Iterable[str]) -> list[str]:
    """`others` in DID order, starting after `me`, so that no node is everyone's first choice."""
    return sorted(others, key=lambda did: (did <= me, did))


def choose_keepers(membership: Membership, me: str, neighbours: Iterable[str]) -> list[str]:
    """The neighbours that keep a node's journal in case its card dies. A host's stays off the cards."""
    members = membership.members
    if me not in members or members[me].role != "node":
        return []
    own = (did for did in neighbours if membership.same_owner(me, did) and members[did].role == "node")
    return ring_after(me, own)[:KEEPERS]


def is_offered(
    log: LogId, to: str, *, me: str, keepers: list[str], membership: Membership, settings: Settings
) -> bool:
    member = membership.active(to)
    if member is None:
        return False
    if log.stream == "fleet":
        return True
    return membership.same_owner(to, log.author) and (
        member.role == "host"
        or to == log.author
        or (log.author == me and to in keepers)
        or settings.get(KEEP_ALL, member)
    )
