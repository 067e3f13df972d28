"""Where each node may be found: the address that its owner gave, and those that were heard of."""

from collections import defaultdict
from collections.abc import Callable

from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.settings import ADDRESS, Address
from agent_neo.runtime.limits import ADDRESSES_A_NODE_MAX


class AddressBook:
    def __init__(self, mesh: Mesh, settings: Settings) -> None:
        #: Whether more may be heard of in a moment.
        self.expects_more: Callable[[], bool] = lambda: False
        self._mesh = mesh
        self._settings = settings
        self._heard: dict[str, list[Address]] = defaultdict(list)
        self._fixed: dict[str, Address] = {}
        self._all: dict[str, list[Address]] = {}
        self._read_at: tuple[object, ...] = ()

    def all(self) -> dict[str, list[Address]]:
        mesh = self._mesh
        if self._read_at != (now := (mesh.membership, self._settings.revision)):
            self._read_at, self._all, before = now, {}, self._fixed
            nodes = [node for node in mesh.membership.nodes() if node.did != mesh.did]
            given = ((node.did, self._settings.get(ADDRESS, node)) for node in nodes)
            self._fixed = {node: fixed for node, fixed in given if fixed and not fixed.is_auto}
            for node in (node.did for node in nodes):
                fixed = self._fixed.get(node)
                if addresses := list(dict.fromkeys(filter(None, [fixed, *self._heard.get(node, ())]))):
                    self._all[node] = addresses
                if fixed and before.get(node, fixed) != fixed:
                    mesh.linking.found(node)
        return self._all

    def heard_of(self, node: str, address: Address) -> None:
        """Only a hint: whatever answers there must still prove that it is the node."""
        if self._mesh.membership.active(node) and node != self._mesh.did:
            before = self._heard[node]
            self._heard[node] = list(dict.fromkeys([address, *before]))[:ADDRESSES_A_NODE_MAX]
            if self._heard[node] != before:
                self._read_at = ()
            # A node that wakes at its old address should not wait for our next retry either.
            if address not in before or node not in self._mesh.reachable:
                self._mesh.linking.found(node)
