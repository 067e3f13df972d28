"""The map that statuses draw: who is in reach, and by which route. Worked out only when someone asks."""

import heapq
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from agent_neo.mesh.signal import Peer, Route, is_guest
from agent_neo.runtime.limits import HOPS_MAX

# The cost of a hop. Relaying spends a battery, and a metered link is a last resort.
_MAINS_HOP, _BATTERY_HOP, _THIN_HOP = 2, 3, 1000


class Place(NamedTuple):
    links: tuple[str, ...] = ()
    thin: tuple[str, ...] = ()  # those of its links that carry no bulk
    is_mains: bool = False


_NOWHERE = Place()


class Chart:
    """A link counts only if both ends confirm it, since a dead node's status lives on."""

    def __init__(self, me: Peer) -> None:
        self.places: dict[Peer, Place] = {me: _NOWHERE}
        self._me = me
        self._reachable: set[str] | None = None
        self._ways: dict[Peer, tuple[int, int, Peer]] | None = None  # the cost, the hops and the last relay

    def put(self, node: Peer, place: Place) -> bool:
        """Whether that changed anything."""
        if self.places.get(node) == place:
            return False
        self.places[node], self._reachable, self._ways = place, None, None
        return True

    def keep_only(self, nodes: Collection[str]) -> None:
        self.places = {
            node: place for node, place in self.places.items() if node in nodes or node == self._me
        }
        self._reachable = self._ways = None

    def place_of(self, node: str) -> Place:
        return self.places.get(node, _NOWHERE)

    def links_of(self, node: str) -> list[str]:
        return [other for other in self.place_of(node).links if node in self.place_of(other).links]

    @property
    def reachable(self) -> set[str]:
        if self._reachable is None:
            self._reachable = self._joined_to(self.places[self._me].links, {self._me})
            self._reachable -= {self._me} if is_guest(self._me) else set()
        return self._reachable

    def is_needless(self, neighbour: str) -> bool:
        """Whether our other links lead to it too."""
        others = [node for node in self.places[self._me].links if node != neighbour]
        return neighbour in self._joined_to(others, {self._me})

    def sides(self, nodes: Iterable[str]) -> list[set[str]]:
        """The groups of `nodes` that are joined among themselves, largest first."""
        left, sides = set(nodes), []
        while left:
            outside = self.places.keys() - left
            sides.append(self._joined_to([min(left)], set(outside)) & left)
            left -= sides[-1]
        return sorted(sides, key=len, reverse=True)

    def cost_to(self, node: str) -> int | None:
        way = self._search().get(node)
        return way[0] if way else None

    def is_thin(self, node: str) -> bool:
        return (self.cost_to(node) or 0) >= _THIN_HOP

    def route_to(self, node: Peer) -> Route | None:
        ways, route = self._search(), []
        if node not in ways:
            return None
        while node != self._me:
            route.append(node)
            node = ways[node][2]
        return tuple(reversed(route))

    def _joined_to(self, starts: Iterable[str], found: set[str]) -> set[str]:
        places, frontier = self.places, list(starts)
        found.update(frontier)
        for relay in frontier:
            for node in places.get(relay, _NOWHERE).links:
                if node not in found and relay in places.get(node, _NOWHERE).links:
                    found.add(node)
                    frontier.append(node)
        return found

    def _search(self) -> Mapping[Peer, tuple[int, int, Peer]]:
        if self._ways is None:
            self._ways = ways = {}
            frontier = [(0, 0, self._me, self._me)]
            while frontier:
                cost, hops, before, relay = heapq.heappop(frontier)
                if relay not in ways:
                    ways[relay], place = (cost, hops, before), self.place_of(relay)
                    step = _MAINS_HOP if place.is_mains else _BATTERY_HOP
                    for node in place.links if hops < HOPS_MAX else ():
                        if node not in ways and (not hops or relay in self.place_of(node).links):
                            onward = cost + (_THIN_HOP if node in place.thin else step)
                            heapq.heappush(frontier, (onward, hops + 1, relay, node))
        return self._ways
