"""The network between simulated members: who is in range, and what TCP makes of delay and loss."""

import asyncio
import random
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from agent_neo.mesh.channel import ChannelEvents
from agent_neo.mesh.metering import DIAL_BYTES
from agent_neo.mesh.signal import Peer, did_of_peer
from agent_neo.mesh.transports.calling import DIAL_TIMEOUT_S
from agent_neo.runtime.errors import Unavailable

_WRAPPING_BYTES = 22 + 18  # TLS and MQTT
_SEGMENT_BYTES, _HEADERS_BYTES = 1448, 66  # Ethernet, IP and TCP
_FIRST_RESEND_S = 0.2
_RESENDS_MAX = 15
_DIAL_CROSSINGS = 10


@dataclass
class Path:
    delay_s: float = 0.005
    loss: float = 0.0
    bytes_a_second: float = 250_000


class Radio:
    def __init__(self, draw: random.Random) -> None:
        self.paths: dict[str, dict[str, Path]] = defaultdict(dict)
        #: Each says whether it parts two members.
        self.walls: list[Callable[[str, str], bool]] = []
        #: Each sees every frame that is sent: from whom, to whom, and its bytes.
        self.taps: list[Callable[[Peer, Peer, bytes], None]] = []
        self.sent_bytes = 0
        self.listening: dict[str, Antenna] = {}
        self._draw = draw

    def connect(self, one: str, other: str, path: Path) -> None:
        self.paths[one][other] = self.paths[other][one] = path

    def is_clear(self, one: str, other: str) -> bool:
        return not self.walls or not any(wall(one, other) for wall in self.walls)

    def carry(self, path: Path, size_bytes: int) -> float:
        """Counts what it takes to get it across, and returns the time lost to resending."""
        segments, lost_s = -(-size_bytes // _SEGMENT_BYTES), 0.0
        each_bytes = size_bytes / segments + _HEADERS_BYTES
        self.sent_bytes += size_bytes + _HEADERS_BYTES * (segments + -(-segments // 2))
        for _ in range(segments if path.loss else 0):
            resends = 0
            while resends < _RESENDS_MAX and self._draw.random() < path.loss:
                resends += 1
            self.sent_bytes += round(resends * each_bytes)
            lost_s = max(lost_s, (_FIRST_RESEND_S + 2 * path.delay_s) * (2**resends - 1))
        return lost_s


class Antenna:
    """One member's transport, from one start to the next stop."""

    via = "radio"

    def __init__(self, radio: Radio, me: Peer, events: ChannelEvents) -> None:
        self.radio = radio
        self.me = me
        self.did = did_of_peer(me)
        self.events = events
        self.is_on = True
        if me == self.did:
            radio.listening[me] = self

    def dialable(self) -> Collection[str]:
        return self.radio.paths[self.did]

    async def dial(self, node: str) -> None:
        radio, path = self.radio, self.radio.paths[self.did][node]
        if node in radio.listening and radio.is_clear(self.did, node):
            await asyncio.sleep(_DIAL_CROSSINGS * path.delay_s + radio.carry(path, DIAL_BYTES - 1000))
            if (other := radio.listening.get(node)) and other.events.admits(self.did):
                ours, theirs = _End(self, other.me, path, True), _End(other, self.me, path, False)
                ours.other, theirs.other = theirs, ours
                other.events.opened(theirs)
                return self.events.opened(ours)
        radio.sent_bytes += 3 * _HEADERS_BYTES
        await asyncio.sleep(DIAL_TIMEOUT_S)
        raise Unavailable("no answer")

    def close(self) -> None:
        self.is_on = False
        if self.radio.listening.get(self.me) is self:
            del self.radio.listening[self.me]


class _End:
    via = Antenna.via
    other: _End

    def __init__(self, antenna: Antenna, peer: Peer, path: Path, is_dialled: bool) -> None:
        self.peer = peer
        self.is_dialled = is_dialled
        self._antenna = antenna
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._free_s = self._arrives_s = 0.0
        self._in_the_air: deque[bytes] = deque()

    def send(self, frame: bytes) -> None:
        """An empty frame is the goodbye."""
        antenna, path = self._antenna, self._path
        if antenna.is_on:
            for tap in antenna.radio.taps:
                tap(antenna.me, self.peer, frame)
            lost_s = antenna.radio.carry(path, len(frame) + _WRAPPING_BYTES)
            self._free_s = max(self._free_s, self._loop.time()) + len(frame) / path.bytes_a_second
            self._arrives_s = max(self._arrives_s, self._free_s + path.delay_s + lost_s)
            self._in_the_air.append(frame)
            self._loop.call_at(self._arrives_s, self._arrive)

    def close(self) -> None:
        self.send(b"")

    def _arrive(self) -> None:
        frame, there = self._in_the_air.popleft(), self.other._antenna
        if there.is_on and there.radio.is_clear(self._antenna.did, there.did):
            there.events.heard(self.other, frame) if frame else there.events.closed(self.other)
