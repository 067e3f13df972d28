"""One link: three lanes of packets over a channel, paced by the other end. docs/mesh.md has the frame."""

import math
import struct
from collections.abc import Callable
from typing import Protocol

from agent_neo.mesh.channel import Channel
from agent_neo.mesh.flow import NUMBERS, Flow
from agent_neo.mesh.lanes import Incoming, Outgoing
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.signal import Lane
from agent_neo.runtime.bucket import Bucket
from agent_neo.runtime.errors import Excessive, Malformed, Unavailable
from agent_neo.runtime.limits import (
    LINK_BACKLOG_BYTES_MAX,
    LINK_BACKLOG_S_MAX,
    PACKET_BYTES_MAX,
    PACKETS_A_SECOND_MAX,
    URGENT_A_SECOND_MAX,
)
from agent_neo.runtime.scheduler import Scheduler

# A broker outlives a frozen node, so only the node's own word shows it alive.
PING_AFTER_S, ANSWER_S = 22.0, 10.0
METERED_PING_AFTER_S, METERED_ANSWER_S = 600.0, 90.0
CONGESTED_AFTER_S = 2.0
_BURST_S = 5
_SLOW_ROUND_TRIPS = 8  # a link that is known to be slow or lossy is given longer

_HEADER = struct.Struct("<BHH")  # flags, this frame's number, the number of the latest heard
_LANE, _ASKS, _BUSY, _METERED, _CARRIES_SHIFT = 0b11, 0b100, 0b1000, 0b1_0000, 5
_CARRIES = tuple(Carries)


class LinkOwner(Protocol):
    def packet_came(self, link: Link, packet: bytes) -> None: ...
    def frame_passed(self, link: Link, size_bytes: int) -> None: ...
    def terms_changed(self, link: Link) -> None: ...
    def drop(self, link: Link) -> None: ...


class Link:
    def __init__(self, channel: Channel, owner: LinkOwner, scheduler: Scheduler) -> None:
        self.channel = channel
        self.peer = channel.peer
        self.flow = Flow()
        self.is_open = True
        self.was_unknown = False  # its peer's enrolment had not reached us, so we ignored its gossip
        self.sent_bytes = self.received_bytes = self.dropped = 0
        #: What this end asks for, and what both do.
        self.we_meter, self.we_carry, self.we_are_busy = False, Carries.ALL, False
        self.is_metered, self.carries = False, Carries.ALL
        self._owner = owner
        self._now_s: Callable[[], float] = scheduler.clock.now_s
        self.opened_s = self._heard_s = now_s = self._now_s()
        self._outgoing = [Outgoing(lane == Lane.PROMPT) for lane in Lane]
        self._incoming = [Incoming(lane == Lane.PROMPT) for lane in Lane]
        self._sent = self._heard = 0
        self._our_terms = self._their_terms = Carries.ALL << _CARRIES_SHIFT
        self._flushed_s = -math.inf
        self._pinged_s: float | None = None
        self._owes_a_frame = False
        # We keep well under the rate that we enforce, so that no delay can make us look like a flood.
        self._their_rate = Bucket(PACKETS_A_SECOND_MAX, _BURST_S * PACKETS_A_SECOND_MAX, now_s)
        self._our_rate = Bucket(PACKETS_A_SECOND_MAX // 4, PACKETS_A_SECOND_MAX, now_s)
        self._urgent_rate = Bucket(URGENT_A_SECOND_MAX, _BURST_S * URGENT_A_SECOND_MAX, now_s)
        self._flushing = scheduler.alarm("Sending", self.flush)
        self._watching = scheduler.alarm("Watching a link", self._watch)

    @property
    def backlog_bytes(self) -> int:
        urgent, prompt, bulk = self._outgoing
        return urgent.size_bytes + prompt.size_bytes + bulk.size_bytes

    @property
    def unsent(self) -> int:
        return sum(len(lane.packets) for lane in self._outgoing)

    @property
    def is_congested(self) -> bool:
        waiting = self._outgoing[Lane.PROMPT].packets
        return bool(waiting) and self._now_s() - waiting[0][0] > CONGESTED_AFTER_S

    @property
    def bulk_received_bytes(self) -> int:
        return self._incoming[Lane.BULK].received_bytes

    def start(self) -> None:
        self._ping()

    def close(self) -> None:
        self.is_open = False
        self._flushing.cancel()
        self._watching.cancel()
        self.channel.close()

    def send(self, packet: bytes, lane: Lane, patience_s: float = 0.0) -> None:
        """With patience, it waits for company if a frame has only just left."""
        now_s = self._now_s()
        if lane == Lane.URGENT and not self._urgent_rate.take(now_s):
            lane = Lane.PROMPT
        has_room = lane == Lane.URGENT or self.backlog_bytes + len(packet) <= LINK_BACKLOG_BYTES_MAX
        if (
            has_room
            and len(packet) <= PACKET_BYTES_MAX
            and (lane != Lane.BULK or self.carries == Carries.ALL)
        ):
            self._outgoing[lane].add(now_s, packet)
            self._flushing.within(self._flushed_s + patience_s - now_s)
        else:
            self.dropped += 1

    def set_terms(self, is_metered: bool, carries: Carries, is_busy: bool) -> None:
        """While we are busy, the other end sends only what is urgent."""
        terms = _METERED * is_metered | _BUSY * is_busy | carries << _CARRIES_SHIFT
        if terms != self._our_terms:
            self.we_meter, self.we_carry, self.we_are_busy = is_metered, carries, is_busy
            self._our_terms, self._owes_a_frame = terms, True
            self._flushing.within(0)
            self._agree()

    def hear(self, frame: bytes) -> None:
        """After any error, the link is of no more use."""
        if len(frame) < _HEADER.size or frame[0] & _LANE > Lane.BULK:
            raise Malformed("a frame has no header")
        flags, number, acknowledged = _HEADER.unpack_from(frame)
        if number != (self._heard + 1) % NUMBERS:
            raise Unavailable("a frame was lost or repeated")
        self._heard, self._pinged_s = number, None
        self._heard_s = now_s = self._now_s()
        self.received_bytes += len(frame)
        self.flow.acknowledged(acknowledged, now_s)
        if (terms := flags & ~(_LANE | _ASKS)) != self._their_terms:
            self._their_terms = terms
            self._agree()
        self._count_theirs(now_s)
        self._owes_a_frame |= bool(flags & _ASKS)
        if len(frame) > _HEADER.size:
            for packet in self._incoming[flags & _LANE].packets_ending_in(frame[_HEADER.size :]):
                self._count_theirs(now_s)
                self._owner.packet_came(self, packet)
                if not self.is_open:
                    return
        self._owner.frame_passed(self, len(frame))
        if self.is_open and (self._owes_a_frame or (self.backlog_bytes and not self._flushing.is_set)):
            self._flushing.within(0)

    def _count_theirs(self, now_s: float) -> None:
        if not self._their_rate.take(now_s):
            raise Excessive(f"it sent over {PACKETS_A_SECOND_MAX:,} packets a second")

    def _agree(self) -> None:
        is_metered = self.we_meter or bool(self._their_terms & _METERED)
        carries = min(self.we_carry, _CARRIES[self._their_terms >> _CARRIES_SHIFT & 0b11])
        if (is_metered, carries) != (self.is_metered, self.carries):
            self.is_metered, self.carries = is_metered, carries
            self._watching.within(0)
            self._owner.terms_changed(self)

    def flush(self) -> None:
        now_s = self._now_s()
        for lane, outgoing in enumerate(self._outgoing):
            while outgoing.size_bytes and (lane == Lane.URGENT or self._may_send(lane)):
                if self._our_rate.tokens(now_s) < 1:
                    self._flushing.within(0.05)
                    break
                piece, packets = outgoing.take(self.flow.frame_bytes)
                self._our_rate.borrow(1 + packets)
                self._flushed_s = now_s
                self._transmit(lane, piece)
        if self._owes_a_frame:
            self._transmit(Lane.URGENT, b"")

    def _may_send(self, lane: int) -> bool:
        is_allowed = lane != Lane.BULK or self.carries == Carries.ALL
        return self.is_open and self.flow.is_open and is_allowed and not self._their_terms & _BUSY

    def _transmit(self, lane: int, piece: bytes, must_ask: bool = False) -> None:
        if self.is_open:
            self._sent, self._owes_a_frame = (self._sent + 1) % NUMBERS, False
            asks = self.flow.sending(self._sent, len(piece), self._now_s(), must_ask)
            frame = _HEADER.pack(self._our_terms | lane | _ASKS * asks, self._sent, self._heard) + piece
            self.sent_bytes += len(frame)
            self.channel.send(frame)
            self._owner.frame_passed(self, len(frame))

    def _ping(self) -> None:
        self._pinged_s = self._now_s()
        self._watching.within(ANSWER_S)
        self._transmit(Lane.URGENT, b"", must_ask=True)

    def _watch(self) -> None:
        now_s = self._now_s()
        self.dropped += sum(lane.drop_older(now_s - LINK_BACKLOG_S_MAX) for lane in self._outgoing)
        if self._pinged_s is not None:
            answer_s = METERED_ANSWER_S if self.is_metered else ANSWER_S
            wait_s = self._pinged_s + answer_s + _SLOW_ROUND_TRIPS * (self.flow.rtt_s or 1) - now_s
        else:  # one end waits a little longer, so that a ping and its answer serve both
            quiet_s = METERED_PING_AFTER_S if self.is_metered else PING_AFTER_S
            wait_s = self._heard_s + quiet_s * (1 if self.channel.is_dialled else 1.1) - now_s
        if wait_s > 0.01:
            self._watching.within(wait_s)
        elif self._pinged_s is None:
            self._ping()
        else:
            self._owner.drop(self)
