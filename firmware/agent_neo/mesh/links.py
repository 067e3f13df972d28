"""All of a member's links, one a peer: who is let in, on what terms, and who is put out."""

import logging
from typing import Protocol

from agent_neo.mesh.channel import Channel
from agent_neo.mesh.conduct import Conduct
from agent_neo.mesh.link import Link
from agent_neo.mesh.metering import DIAL_BYTES, FRAME_OVERHEAD_BYTES, Carries, Meter, NoMeter
from agent_neo.mesh.signal import Lane, Peer, did_of_peer
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import LINK_BACKLOG_BYTES_MAX, LINKS_MAX
from agent_neo.runtime.scheduler import Scheduler

log = logging.getLogger(__name__)

CROSSING_DIALS_S = 3.0
BUSY_POLL_S = 0.25


class LinkEvents(Protocol):
    def is_revoked(self, did: str) -> bool: ...
    def name_of(self, did: str) -> str: ...
    def is_metered_by(self, did: str, via: str) -> bool: ...
    def is_overloaded(self) -> bool: ...
    def link_up(self, link: Link) -> None: ...
    def link_down(self, link: Link) -> None: ...
    def terms_changed(self, link: Link) -> None: ...
    def receive(self, peer: Peer, packet: bytes) -> None: ...


class Links:
    def __init__(self, me: Peer, scheduler: Scheduler, events: LinkEvents) -> None:
        self.by_peer: dict[Peer, Link] = {}
        self.conduct = Conduct(scheduler.clock)
        self.meter: Meter = NoMeter()
        self._me = me
        self._scheduler = scheduler
        self._events = events
        self._relaying_into: dict[Peer, Link] = {}  # the latest link that each neighbour's packets went on to
        self._dropped_before = 0
        self._is_closed = False
        self._reviewing = scheduler.alarm("Reviewing the links", self.review)

    @property
    def answered(self) -> set[str]:
        """The nodes that need no dialing. A clone counts only if it is what answers at the node's address."""
        return {did_of_peer(peer) if link.channel.is_dialled else peer for peer, link in self.by_peer.items()}

    @property
    def dropped(self) -> int:
        """The packets that were never sent."""
        return self._dropped_before + sum(link.dropped for link in self.by_peer.values())

    def is_metered(self, did: str, via: str) -> bool:
        """At either end."""
        return self.meter.covers(did, via) or self._events.is_metered_by(did, via)

    def transmit(self, peer: Peer, packet: bytes, lane: Lane, patience_s: float = 0.0) -> None:
        if link := self.by_peer.get(peer):
            link.send(packet, lane, patience_s)

    def affords(self, peer: Peer, size_bytes: int) -> bool:
        """As far as our own meter goes. The other end minds its own."""
        link = self.by_peer.get(peer)
        is_open = link is not None and link.carries >= Carries.SMALL
        return is_open and not (link and link.we_meter and size_bytes > self.meter.spare_bytes)

    def relay(self, source: Peer, peer: Peer, packet: bytes, lane: Lane) -> None:
        link = self._relaying_into[source] = self.by_peer[peer]
        if link.carries >= Carries.SMALL:
            link.send(packet, lane)
        else:
            link.dropped += 1

    def blame(self, peer: Peer, error: Invalid) -> None:
        did = did_of_peer(peer)
        if self.conduct.faults_of(did) < 0.5:
            log.warning("Refused what %s sent: %s", self._events.name_of(did), error)
        if self.conduct.blame(did, error):
            log.warning("Cut off %s: %s", self._events.name_of(did), error)
            self.review()

    def review(self) -> None:
        """After a change of membership, of settings or of what the meter allows."""
        for link in list(self.by_peer.values()):
            if self._is_welcome(did_of_peer(link.peer)):
                self._set_terms(link, self.meter.covers(did_of_peer(link.peer), link.channel.via))
            else:
                self.drop(link)

    def close(self) -> None:
        self._is_closed = True
        for link in list(self.by_peer.values()):
            link.flush()
            link.close()

    # What the transports report.

    def admits(self, did: str) -> bool:
        return self._is_welcome(did) and (did in self.by_peer or len(self.by_peer) < LINKS_MAX)

    def opened(self, channel: Channel) -> None:
        did, old = did_of_peer(channel.peer), self.by_peer.get(channel.peer)
        if is_metered := self.meter.covers(did, channel.via):
            self.meter.spend(DIAL_BYTES)
        if not self.admits(did) or (old and self._outranks(old, channel)):
            return channel.close()
        if old:
            old.dropped -= old.unsent  # the new link starts by making up for them
            self.drop(old)
        link = Link(channel, self, self._scheduler)
        self._set_terms(link, is_metered)
        if link.is_open:
            self.by_peer[link.peer] = link
            link.start()
        return self._events.link_up(link) if link.is_open else None

    def heard(self, channel: Channel, frame: bytes) -> None:
        link = self.by_peer.get(channel.peer)
        if link and link.channel is channel and link.is_open:
            try:
                link.hear(frame)
            except (Invalid, Unavailable) as error:
                self.drop(link)
                if isinstance(error, Invalid):
                    self.blame(link.peer, error)

    def closed(self, channel: Channel) -> None:
        link = self.by_peer.get(channel.peer)
        if link and link.channel is channel:
            self.drop(link)

    # What each link reports.

    def packet_came(self, link: Link, packet: bytes) -> None:
        self._events.receive(link.peer, packet)

    def frame_passed(self, link: Link, size_bytes: int) -> None:
        if link.we_meter:
            self.meter.spend(size_bytes + FRAME_OVERHEAD_BYTES)
        if (link.we_meter and self.meter.carries != link.we_carry) or (
            not link.we_are_busy and self._is_busy_for(link)
        ):
            self._reviewing.within(0)

    def terms_changed(self, link: Link) -> None:
        if self.by_peer.get(link.peer) is link:
            self._events.terms_changed(link)

    def drop(self, link: Link) -> None:
        if link.is_open:
            link.close()
            if self.by_peer.get(link.peer) is link:
                del self.by_peer[link.peer]
                self._relaying_into.pop(link.peer, None)
                self._dropped_before += link.dropped + link.unsent
                self._events.link_down(link)

    def _is_welcome(self, did: str) -> bool:
        return not (self._is_closed or self._events.is_revoked(did) or self.conduct.is_cut_off(did))

    def _outranks(self, old: Link, new: Channel) -> bool:
        """If two nodes dial each other at once, both keep the same link. Otherwise the old one has died."""
        is_crossing = self._scheduler.clock.now_s() - old.opened_s < CROSSING_DIALS_S
        return is_crossing and old.channel.is_dialled == (self._me < old.peer) != new.is_dialled

    def _set_terms(self, link: Link, is_metered: bool) -> None:
        carries, is_busy = self.meter.carries if is_metered else Carries.ALL, self._is_busy_for(link)
        if carries == Carries.NOTHING:
            return self.drop(link)
        if is_busy:
            self._reviewing.within(BUSY_POLL_S)
        return link.set_terms(is_metered, carries, is_busy)

    def _is_busy_for(self, link: Link) -> bool:
        onward = self._relaying_into.get(link.peer)
        is_jammed = (
            onward is not None and onward.is_open and onward.backlog_bytes > LINK_BACKLOG_BYTES_MAX // 2
        )
        return is_jammed or self._events.is_overloaded()
