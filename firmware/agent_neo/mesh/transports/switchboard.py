"""Many channels over one connection to a cluster, each in a tunnel. docs/cluster.md has the messages."""

import asyncio
import re
import secrets
import ssl
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.channel import ChannelEvents
from agent_neo.mesh.signal import peer_of
from agent_neo.mesh.transports.aliases import alias_of
from agent_neo.mesh.transports.calling import (
    DIAL_TIMEOUT_S,
    GREETING_TIMEOUT_S,
    SESSION,
    BrokeredChannel,
    repeat_until,
)
from agent_neo.mesh.transports.tunnel import Tunnel
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import CLUSTER_HANDSHAKES_MAX

VIA = "cluster"

CALL, ANSWER, DATA, BYE = b"C", b"A", b"D", b"B"
_HEADER = struct.Struct("<c8s")  # the kind, and the call's random id
_INBOX_FIRST = re.compile(rb"([\w-]{11})(.*)", re.DOTALL)  # how a call and its answer begin


@dataclass(eq=False)
class _Call:
    id: bytes
    tunnel: Tunnel
    is_dialled: bool
    inbox: str | None = None  # the other end's
    channel: BrokeredChannel | None = None
    failure: str | None = None
    deadline: asyncio.TimerHandle | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Switchboard:
    def __init__(
        self,
        credentials: Credentials,
        session: str,
        events: ChannelEvents,
        publish: Callable[[str, bytes], None],
        doubt: Callable[[], None],
    ) -> None:
        self._founder = credentials.founder
        self._session = session.encode()
        self._events = events
        self._publish = publish
        self._doubt = doubt
        self._calling, self._answering = credentials.tls(server=False), credentials.tls(server=True)
        self._answering.num_tickets = 0
        # Random, since a host's commands share a key, and so do a node and its clone.
        self._inbox = secrets.token_urlsafe(8)
        self._calls: dict[bytes, _Call] = {}
        self._cut: list[_Call] = []
        #: What to subscribe to.
        self.topics = [_topic(self._inbox)]
        if credentials.role == "node":
            self.topics.append(_topic(alias_of(self._founder, credentials.key.did)))

    async def dial(self, node: str, on_silence: Callable[[], None]) -> None:
        call = _Call(secrets.token_bytes(8), Tunnel(self._calling, to=node), is_dialled=True)
        self._calls[call.id] = call
        self._allow(call, DIAL_TIMEOUT_S)
        message = _HEADER.pack(CALL, call.id) + self._inbox.encode() + call.tunnel.take_output()
        has_rung = False

        def ring() -> None:
            nonlocal has_rung
            if has_rung:
                on_silence()
            has_rung = True
            self._publish(_topic(alias_of(self._founder, node)), message)

        try:
            await repeat_until(call.answered, ring)
            await call.settled.wait()
        finally:
            if not call.channel:
                self._hang_up(call)
        if not call.channel:
            raise Unavailable(f"through the cluster: {call.failure}")

    def heard(self, message: bytes) -> None:
        if len(message) < _HEADER.size:
            return
        (kind, call_id), data = _HEADER.unpack_from(message), message[_HEADER.size :]
        call = self._calls.get(call_id)
        if kind == CALL and not call and (first := _INBOX_FIRST.fullmatch(data)):
            self._answer(call_id, first[1].decode(), first[2])
        elif kind == ANSWER and call and not call.inbox and (first := _INBOX_FIRST.fullmatch(data)):
            call.inbox = first[1].decode()
            call.answered.set()
            self._allow(call, GREETING_TIMEOUT_S)
            self._receive(call, first[2])
        elif kind == DATA and call and call.inbox:
            self._receive(call, data)
        elif kind == BYE and call:
            self._forget(call)
            self._fail(call, "it hung up, as it does to a member that it has revoked or cut off")

    def lost(self) -> None:
        self._cut = list(self._calls.values())
        for call in self._cut:
            self._forget(call)
        for call in self._cut:
            self._fail(call, "the connection to the server was lost")

    def joined(self) -> None:
        """A server that dies sends no wills, so our peers still count on the channels that it cut."""
        while self._cut:
            self._send(self._cut.pop(), BYE)

    def _answer(self, call_id: bytes, inbox: str, hello: bytes) -> None:
        if sum(not call.channel for call in self._calls.values()) < CLUSTER_HANDSHAKES_MAX:
            tunnel = Tunnel(self._answering, to=None)
            try:
                tunnel.receive(hello)
            except OSError:
                return
            call = self._calls[call_id] = _Call(call_id, tunnel, is_dialled=False, inbox=inbox)
            self._allow(call, GREETING_TIMEOUT_S)
            self._send(call, ANSWER, self._inbox.encode() + tunnel.take_output())

    def _receive(self, call: _Call, data: bytes) -> None:
        was_proved = call.tunnel.did is not None
        try:
            frames = call.tunnel.receive(data)
        except ssl.SSLCertVerificationError:
            return self._fail(call, "what answers is no member of this fleet")
        except ssl.SSLError:
            return self._fail(call, "a message was lost, repeated or changed")
        except (OSError, Invalid) as error:
            return self._fail(call, str(error))
        if call.is_dialled and call.tunnel.did and not was_proved:
            self._send_frame(call, self._session)
        for frame in frames:
            if self._is_live(call) and call.channel:
                self._events.heard(call.channel, frame)
            elif self._is_live(call):
                self._open(call, frame)
        return None

    def _open(self, call: _Call, session: bytes) -> None:
        """Each end's first frame is its session. The one who is called sends it as a welcome."""
        did = call.tunnel.did
        if not did or not re.fullmatch(SESSION, session) or not self._events.admits(did):
            return self._fail(call, "it is not admitted here")
        if not call.is_dialled:
            self._send_frame(call, self._session)
        if call.deadline:
            call.deadline.cancel()
        send, hang_up = partial(self._send_frame, call), partial(self._hang_up, call)
        call.channel = BrokeredChannel(peer_of(did, session.decode()), call.is_dialled, VIA, send, hang_up)
        call.settled.set()
        return self._events.opened(call.channel)

    def _allow(self, call: _Call, timeout_s: float) -> None:
        if call.deadline:
            call.deadline.cancel()
        call.deadline = asyncio.get_running_loop().call_later(timeout_s, self._fail, call, "no answer")

    def _send_frame(self, call: _Call, frame: bytes) -> None:
        if self._is_live(call):
            call.tunnel.send(frame)
            self._send(call, DATA, call.tunnel.take_output())

    def _send(self, call: _Call, kind: bytes, data: bytes = b"") -> None:
        if call.inbox:
            self._publish(_topic(call.inbox), _HEADER.pack(kind, call.id) + data)

    def _is_live(self, call: _Call) -> bool:
        return self._calls.get(call.id) is call

    def _fail(self, call: _Call, cause: str) -> None:
        call.failure = cause
        self._hang_up(call)
        if call.channel:
            self._events.closed(call.channel)

    def _hang_up(self, call: _Call) -> None:
        if self._is_live(call):
            self._forget(call)
            self._send(call, BYE)
            self._doubt()

    def _forget(self, call: _Call) -> None:
        del self._calls[call.id]
        if call.deadline:
            call.deadline.cancel()
        call.answered.set()
        call.settled.set()


def _topic(name: str) -> str:
    """NATS allows no dot or space in it."""
    return f"neo/{name}"
