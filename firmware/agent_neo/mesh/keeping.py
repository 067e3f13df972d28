"""Who is offered which log."""

from collections.abc import Callable, Iterable

from agent_neo.ledger.membership import Membership
from agent_neo.ledger.record import LogId
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.settings import KEEP_ALL

KEEPERS = 2


def choose_keepers(
    membership: Membership, me: str, neighbours: Iterable[str], nearest: Callable[[], Iterable[str]]
) -> list[str]:
    """The nodes that keep a node's journal in case its card dies. A host's stays off the cards.

    They are its owner's own, and neighbours if any is. DID order from `me` on spreads the load.
    """
    members = membership.members
    if me not in members or members[me].role != "node":
        return []
    own = (did for did in neighbours if membership.same_owner(me, did) and members[did].role == "node")
    return (sorted(own, key=lambda did: (did <= me, did)) or [did for did in nearest() if did != me])[
        :KEEPERS
    ]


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
