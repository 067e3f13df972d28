"""Carries signals to neighbours, and by relays to the rest.

Senders choose the whole route, and replies retrace it. So hosts, which come and go with every
command, never appear in a status, and cost the rest of the fleet nothing.
"""

from collections.abc import Callable
from itertools import count, pairwise

from msgspec import Raw

from agent_neo.identity.boxes import Boxes
from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.ledger.membership import Membership
from agent_neo.mesh.links import Links
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.replays import Replays
from agent_neo.mesh.signal import (
    Directed,
    Lane,
    Message,
    Near,
    Packet,
    Peer,
    Route,
    Signal,
    did_of_peer,
    is_guest,
    peer_of,
)
from agent_neo.mesh.statuses import Statuses
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid, Malformed
from agent_neo.runtime.limits import HOPS_MAX, RETURN_ROUTES_MAX
from agent_neo.runtime.recent import Recent


class Router:
    def __init__(
        self,
        key: Key,
        me: Peer,
        membership: Membership,
        links: Links,
        statuses: Statuses,
        deliver: Callable[[Peer, Near], None],
    ) -> None:
        self.membership = membership
        self.replays = Replays()
        self._key = key
        self._me = me
        self._links = links
        self._statuses = statuses
        self._chart = statuses.chart
        self._deliver = deliver
        self._boxes = Boxes(key)
        self._numbers = count(1)
        self._return_routes = Recent[Peer, Route](RETURN_ROUTES_MAX)

    def route_to(self, peer: Peer) -> Route | None:
        if peer in self._links.by_peer:
            return (peer,)
        if self.membership.is_revoked(did_of_peer(peer)):
            return None
        if peer == self._me or not is_guest(peer):
            return self._chart.route_to(peer)
        back = self._return_routes.get(peer)
        is_whole = back and back[0] in self._links.by_peer and self._chart.reachable.issuperset(back[:-1])
        return back if is_whole else None

    def carries(self, peer: Peer) -> Carries:
        """The least that any link on the way does."""
        route = self.route_to(peer)
        if not route:
            return Carries.NOTHING if route is None else Carries.ALL
        is_thin = any(onward in self._chart.place_of(relay).thin for relay, onward in pairwise(route))
        return min(self._links.by_peer[route[0]].carries, Carries.SMALL if is_thin else Carries.ALL)

    def send(self, to: Peer, message: Message, lane: Lane | None = None, patience_s: float = 0.0) -> None:
        """At most once: a signal with no route is dropped, and its sender must be ready to repeat it."""
        near = Near(message.kind, Raw(encode(message)))
        lane = message.lane if lane is None else lane
        if link := self._links.by_peer.get(to):
            link.send(encode(near), lane, patience_s)
        elif route := self.route_to(to):
            self._links.transmit(
                route[0], encode(Directed(self._signed(route, near), lane, route[1:], ())), lane
            )
        elif to == self._me:
            self._deliver(to, near)

    def receive(self, neighbour: Peer, data: bytes) -> None:
        """Raises `Invalid` for what is the neighbour's own fault."""
        packet: Packet = decode(data, Packet)  # type: ignore[arg-type]
        if isinstance(packet, Near):
            return self._deliver(neighbour, packet)
        author = packet.signal.author
        if not (self.membership.active(did_of_peer(neighbour)) and self.membership.active(author)):
            return None
        # Relays check it too, or they would be blamed for passing on a forgery.
        signal = packet.signal.open("signal", Signal)
        if signal.to != (packet.ahead[-1] if packet.ahead else self._me):
            raise Malformed("a signal is routed to the wrong peer")
        if packet.ahead:
            return self._relay(neighbour, packet)
        return self._take(peer_of(author, signal.session), signal, packet.behind)

    def _signed(self, route: Route, near: Near) -> Signed:
        to, content = route[-1], encode(near)
        is_sealed = not all(self.membership.same_owner(relay, self._key.did) for relay in route[:-1])
        if is_sealed:
            content = self._boxes.seal(did_of_peer(to), content)
        heard = self._statuses.heard.get(to)
        origin = (self._me.partition("/")[2], self._statuses.boot, next(self._numbers))
        signal = Signal(*origin, to, heard.status.boot if heard else 0, is_sealed, content)
        return Signed.by(self._key, "signal", signal)

    def _relay(self, neighbour: Peer, packet: Directed) -> None:
        onward, ends = packet.ahead[0], (did_of_peer(packet.ahead[0]), did_of_peer(packet.ahead[-1]))
        is_looping = self._me in packet.behind or len(packet.behind) == HOPS_MAX
        may_relay = not is_guest(self._me) and not is_looping and all(map(self.membership.active, ends))
        if may_relay and onward in self._links.by_peer:
            relayed = Directed(packet.signal, packet.lane, packet.ahead[1:], (self._me, *packet.behind))
            self._links.relay(neighbour, onward, encode(relayed), packet.lane)

    def _take(self, sender: Peer, signal: Signal, behind: Route) -> None:
        if signal.to_boot == self._statuses.boot and self.replays.is_fresh(
            sender, signal.boot, signal.number
        ):
            if signal.session and 0 < len(behind) < HOPS_MAX:
                self._return_routes.put(sender, (*behind, sender))
            did = did_of_peer(sender)
            try:
                near = decode(
                    self._boxes.open(did, signal.content) if signal.is_sealed else signal.content, Near
                )
            except Invalid as error:
                self._links.blame(did, error)
            else:
                self._deliver(sender, near)
