"""Where each node may be found: the address that its owner gave, and those that were heard of."""

from collections import defaultdict

from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.settings import ADDRESS, Address
from agent_neo.runtime.limits import ADDRESSES_A_NODE_MAX


class AddressBook:
    def __init__(self, mesh: Mesh, settings: Settings) -> None:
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
            self._fixed = {n.did: fixed for n in nodes if (fixed := self._settings.get(ADDRESS, n))}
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
            others = [known for known in self._heard[node] if known != address]
            is_new = len(others) == len(self._heard[node])
            self._heard[node] = [address, *others][:ADDRESSES_A_NODE_MAX]
            if is_new:
                self._read_at = ()
                self._mesh.linking.found(node)
