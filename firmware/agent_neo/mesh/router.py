"""Floods statuses, and routes signals over the links that they describe. No I/O and no clock.

Senders choose the whole route, and replies retrace it. So hosts, which come and go with every
command, never appear in a status, and cost the rest of the fleet nothing.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.ledger.membership import Membership
from agent_neo.mesh.signal import (
    Directed,
    Message,
    Packet,
    Peer,
    Route,
    Signal,
    Status,
    Statuses,
    did_of_peer,
    peer_of,
)
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import FRAME_BYTES_MAX, HOPS_MAX, RETURN_ROUTES_MAX, STATUS_BYTES_MAX
from agent_neo.runtime.recent import Recent

_STATUSES_A_PACKET = FRAME_BYTES_MAX // STATUS_BYTES_MAX // 2
_RIVALRY_A_STATUS, _RIVALRY_MAX = 3, 60  # in ticks; a restart meets only a few old statuses


class Heard(NamedTuple):
    status: Status
    signed: Signed

    @property
    def rank(self) -> tuple[int, bytes]:
        """A restart can reuse a version. Whichever status wins the tie spreads, and so reaches its author."""
        return self.status.version, self.signed.payload


class Router:
    def __init__(
        self,
        key: Key,
        session: str,
        membership: Membership,
        transmit: Callable[[Peer, bytes], None],
        deliver: Callable[[Peer, Signal], None],
        changed: Callable[[], None],
    ) -> None:
        self.me = peer_of(key.did, session)
        self.statuses: dict[str, Heard] = {}
        self.neighbours: set[Peer] = set()  # linked, and members in good standing
        self.reachable: set[str] = set()  # nodes joined to us by live links
        self._key = key
        self._session = session
        self._membership = membership
        self._transmit = transmit
        self._deliver = deliver
        self._changed = changed
        self._linked: set[Peer] = set()
        self._routes: dict[Peer, Route] = {}
        self._return_routes = Recent[Peer, Route](RETURN_ROUTES_MAX)
        self._report: bytes | None = None
        self._version = 0  # the highest of ours that is known to be about
        self._dropped_a_status = False
        self._rivalry = 0
        self._owes_a_status = False

    @property
    def has_rival(self) -> bool:
        """Whether another machine is signing statuses as this node."""
        return self._rivalry > _RIVALRY_MAX

    def tick(self) -> None:
        self._rivalry = max(self._rivalry - 1, 0)
        if self._owes_a_status and not self.has_rival:
            self._owes_a_status = False
            self._announce()

    def link_up(self, peer: Peer) -> None:
        self._linked.add(peer)
        self.neighbours.discard(peer)  # greet it again: it may have restarted
        self._review_neighbours()

    def link_down(self, peer: Peer) -> None:
        self._linked.discard(peer)
        self._review_neighbours()

    def set_membership(self, membership: Membership) -> None:
        self._membership = membership
        self.statuses = {did: heard for did, heard in self.statuses.items() if membership.active(did)}
        self._review_neighbours()
        if self._dropped_a_status:
            self._dropped_a_status = False
            for peer in self.neighbours:
                self._transmit(peer, encode(Statuses([], send_yours=True)))

    def publish(self, report: bytes) -> None:
        self._report = report
        self._announce()
        self._reroute()

    def route_to(self, peer: Peer) -> Route | None:
        if self._membership.is_revoked(did_of_peer(peer)):
            return None
        if peer == self.me:
            return ()
        if peer in self._linked:
            return (peer,)
        back = self._return_routes.get(peer)
        if back and back[0] in self.neighbours and self.reachable.issuperset(back[:-1]):
            return back
        return self._routes.get(peer)

    def send(self, to: Peer, message: Message) -> None:
        """At most once: a signal with no route is dropped, and its sender must be ready to repeat it."""
        route = self.route_to(to)
        signal = Signal(self._session, to, message.kind, encode(message))
        if route:
            self._transmit(route[0], encode(Directed(Signed.by(self._key, "signal", signal), route[1:], ())))
        elif to == self.me:
            self._deliver(self.me, signal)

    def receive(self, neighbour: Peer, data: bytes) -> None:
        if neighbour not in self._linked or self._membership.is_revoked(did_of_peer(neighbour)):
            return
        packet: Packet = decode(data, Packet)  # type: ignore[arg-type]
        if isinstance(packet, Statuses):
            self._take_statuses(neighbour, packet)
        elif not packet.ahead:
            self._take_signal(neighbour, packet)
        elif self._relays(neighbour, packet):
            behind = (self.me, *packet.behind)
            self._transmit(packet.ahead[0], encode(Directed(packet.signal, packet.ahead[1:], behind)))

    def _relays(self, neighbour: Peer, packet: Directed) -> bool:
        ends = (packet.signal.author, did_of_peer(packet.ahead[-1]))
        return (
            not self._session
            and self.neighbours.issuperset((neighbour, packet.ahead[0]))
            and all(map(self._membership.active, ends))
        )

    def _take_signal(self, neighbour: Peer, packet: Directed) -> None:
        signal = packet.signal.open("signal", Signal)
        sender = peer_of(packet.signal.author, signal.session)
        if signal.to != self.me:
            raise Invalid("the signal is for another peer")
        if sender != neighbour:
            if neighbour not in self.neighbours or not self._membership.active(packet.signal.author):
                return
            if signal.session:
                self._return_routes.put(sender, (*packet.behind, sender))
        self._deliver(sender, signal)

    def _take_statuses(self, neighbour: Peer, packet: Statuses) -> None:
        if neighbour not in self.neighbours:
            self._dropped_a_status = True
            return
        if packet.send_yours:
            self._tell(neighbour, [heard.signed for heard in self.statuses.values()])
        news, fault = [], None
        for signed in packet.statuses:
            try:
                if self._take_status(signed):
                    news.append(signed)
            except Invalid as error:
                fault = error  # the others are news only once, so they must spread now
        if news:
            if not self._session:
                for peer in self.neighbours - {neighbour}:
                    self._tell(peer, news)
            self._reroute()
        if fault:
            raise fault

    def _take_status(self, signed: Signed) -> bool:
        """Whether it is news."""
        known = self.statuses.get(signed.author)
        if known and known.signed == signed:
            return False
        if not self._is_node(signed.author) or len(signed.payload) > STATUS_BYTES_MAX:
            self._dropped_a_status = True
            return False
        heard = Heard(signed.open("status", Status), signed)
        if signed.author == self.me:
            # From before our restart. Counting on from it spares us a counter on flash, and a clock.
            if heard.status.version >= self._version:
                self._version = heard.status.version
                self._rivalry += _RIVALRY_A_STATUS
                if self.has_rival:  # it answers each of ours with one of its own, for ever
                    self._rivalry = 2 * _RIVALRY_MAX
                    self._owes_a_status = True
                else:
                    self._announce()
            return False
        if known and heard.rank <= known.rank:
            return False
        self.statuses[signed.author] = heard
        return True

    def _announce(self) -> None:
        if self._report is not None:
            self._version += 1
            status = Status(self._version, self._links(), self._report)
            self.statuses[self.me] = Heard(status, Signed.by(self._key, "status", status))
            for peer in self.neighbours:
                self._tell(peer, [self.statuses[self.me].signed])

    def _tell(self, peer: Peer, statuses: list[Signed]) -> None:
        for start in range(0, len(statuses), _STATUSES_A_PACKET):
            self._transmit(peer, encode(Statuses(statuses[start : start + _STATUSES_A_PACKET])))

    def _is_node(self, did: str) -> bool:
        member = self._membership.active(did)
        return member is not None and member.role == "node"

    def _links(self) -> tuple[Peer, ...]:
        return tuple(sorted(filter(self._is_node, self.neighbours)))

    def _review_neighbours(self) -> None:
        before = self.neighbours
        self.neighbours = {peer for peer in self._linked if self._membership.active(did_of_peer(peer))}
        for peer in self.neighbours - before:
            self._tell(peer, [heard.signed for heard in self.statuses.values()])
        if self._links() != self._links_of(self.me):
            self._announce()
        self._reroute()

    def _reroute(self) -> None:
        self.reachable = set(self._search(through=lambda relay: True))
        # Signals carry inputs and results unsealed, so only the owner's own nodes may relay them.
        self._routes = self._search(through=lambda relay: self._membership.same_owner(relay, self._key.did))
        self._changed()

    def _search(self, through: Callable[[str], bool]) -> dict[Peer, Route]:
        """Shortest routes, over links that both ends confirm, since a dead node's status lives on."""
        routes: dict[Peer, Route] = {} if self._session else {self.me: ()}
        routes.update((node, (node,)) for node in self._links())
        frontier = deque(self._links())
        while frontier:
            relay = frontier.popleft()
            if through(relay) and len(routes[relay]) < HOPS_MAX:
                for node in self._links_of(relay):
                    if node not in routes and relay in self._links_of(node):
                        routes[node] = (*routes[relay], node)
                        frontier.append(node)
        return routes

    def _links_of(self, node: str) -> tuple[Peer, ...]:
        return self.statuses[node].status.links if node in self.statuses else ()
