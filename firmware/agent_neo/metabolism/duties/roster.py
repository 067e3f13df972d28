"""The folds of duties: which node has which, and how a node's own stood when it last wrote."""

from collections import defaultdict

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import Ref
from agent_neo.metabolism.duties.records import DutyRemoved, DutySet, DutyState
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import DUTIES_MAX

Order = Entry[DutySet]
_ALL = ""


class Roster:
    """For each node and name, the latest `DutySet` stands. Removing it uncovers no earlier one."""

    kinds = (DutySet, DutyRemoved)

    def __init__(self) -> None:
        self.revision = 0
        self.reset()

    def reset(self) -> None:
        self.revision += 1
        # Filed under the author's owner and read under the node's, so other owners' records go unread.
        self._latest: dict[str, dict[tuple[str, str], Order]] = defaultdict(dict)
        self._removed: set[tuple[str, Ref, str]] = set()

    def apply(self, entry: Entry[DutySet] | Entry[DutyRemoved]) -> None:
        self.revision += 1
        body, owner = entry.body, entry.author.owner
        for node in body.nodes or [_ALL]:
            if isinstance(body, DutyRemoved):
                self._removed.update((owner, ref, node) for ref in body.sets)
            else:
                latest, key = self._latest[owner], (body.duty.name, node)
                order = Entry(entry.ref, entry.author, entry.time_ms, body)
                latest[key] = max(order, latest.get(key, order), key=_rank)

    def of(self, member: Member) -> dict[str, Order]:
        """By name. An owner's are those that a node would have if it were enrolled now."""
        targets = (_ALL, member.did)
        orders = (order for (_, node), order in self._latest[member.owner].items() if node in targets)
        latest = {order.body.duty.name: order for order in sorted(orders, key=_rank)}
        standing = [
            (name, order)
            for name, order in sorted(latest.items())
            if not any((member.owner, order.ref, node) in self._removed for node in targets)
        ]
        return dict(standing[:DUTIES_MAX])

    def orders(self, owner: str, name: str) -> list[Order]:
        """Every one that stands, or stood last, for some node."""
        found = {order.ref: order for key, order in self._latest[owner].items() if key[0] == name}
        return sorted(found.values(), key=_rank)

    def next_version(self, owner: str, name: str) -> int:
        return 1 + max((order.body.version for order in self.orders(owner, name)), default=0)


def _rank(order: Order) -> tuple[int, Ref]:
    return order.body.version, order.ref


_Kept = tuple[DutyState, Ref, int]


class DutyStates:
    kinds = (DutyState,)

    def __init__(self, node: str) -> None:
        self.journal_of: str | None = node
        self.reset()

    def reset(self) -> None:
        #: By name: the state, its record, and that record's time.
        self.latest: dict[str, _Kept] = {}

    def apply(self, entry: Entry[DutyState]) -> None:
        new = (entry.body, entry.ref, entry.time_ms)
        known = self.latest.get(entry.body.name, new)
        self.latest[entry.body.name] = max(new, known, key=lambda kept: (kept[0].serial, kept[1]))

    def save(self) -> bytes:
        return encode(self.latest)

    def load(self, saved: bytes) -> None:
        self.latest = decode(saved, dict[str, _Kept])
