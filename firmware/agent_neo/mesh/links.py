"""Links: two-way channels to neighbours, through our broker or theirs."""

import asyncio
import re
import secrets
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh import topics
from agent_neo.mesh.mqtt import MqttConnection
from agent_neo.mesh.settings import Address
from agent_neo.mesh.signal import Peer, did_of_peer, peer_of
from agent_neo.mesh.tls import connect_tls
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import LINKS_MAX

DIAL_TIMEOUT_S = 5.0
HELLO_EVERY_S = 0.25
PING_AFTER_S = 10.0
SILENCE_S = 30.0  # a broker outlives a frozen node, so only the node's own word shows it alive

# A frame's first byte.
HELLO, WELCOME, DATA, PING, BYE = b"H", b"W", b"D", b"P", b"B"
_SESSION = b"[0-9a-f]{0,16}"  # follows a hello or a welcome


class LinkEvents(Protocol):
    def admits(self, did: str) -> bool: ...
    def link_up(self, peer: Peer) -> None: ...
    def link_down(self, peer: Peer) -> None: ...
    def receive(self, peer: Peer, data: bytes) -> None: ...


@dataclass
class _Link:
    peer: Peer
    publish: Callable[[bytes], None]
    heard_s: float
    sent_s: float
    dialled: MqttConnection | None = None


class Links:
    def __init__(self, credentials: Credentials, session: str, clock: Clock, events: LinkEvents) -> None:
        self._did = credentials.key.did
        self._tls = credentials.tls(server=False)
        self._session = session
        self._clock = clock
        self._events = events
        self._home: MqttConnection | None = None
        self._links: dict[str, _Link] = {}  # by `up` topic
        #: Two nodes that dial each other at once have two links. The newest is used.
        self.newest: dict[Peer, _Link] = {}

    @property
    def is_listening(self) -> bool:
        return self._home is not None and self._home.is_open

    @property
    def answered(self) -> set[str]:
        """The nodes that need no dialing. A clone counts only if it is what answers at the node's address."""
        return {did_of_peer(link.peer) if link.dialled else link.peer for link in self._links.values()}

    async def listen(self, broker: Address) -> None:
        """Join our own broker, to hear those who dial it."""
        async with asyncio.timeout(DIAL_TIMEOUT_S):
            connection = await connect_tls(self._tls, broker, self._did)
            self._home = home = MqttConnection(connection, self._heard_at_home, self._lost_home)
            try:
                await home.start(topics.ALL_UP)
            except BaseException:
                home.close()
                raise

    async def dial(self, node: str, address: Address) -> None:
        connection = None
        try:
            async with asyncio.timeout(DIAL_TIMEOUT_S):
                connection = await connect_tls(self._tls, address, node)
                await self._greet(node, connection)
        except TimeoutError:
            silence = (
                "only its broker answers, so it is frozen or has revoked us" if connection else "no answer"
            )
            raise Unavailable(f"{address}: {silence}") from None
        except OSError as error:
            raise Unavailable(f"{address}: {_cause(error)}") from None

    def transmit(self, peer: Peer, data: bytes) -> None:
        if link := self.newest.get(peer):
            link.sent_s = self._clock.now_s()
            link.publish(DATA + data)

    def tick(self) -> None:
        now_s = self._clock.now_s()
        if self._home:
            self._home.keep_alive()
        for topic, link in list(self._links.items()):
            if now_s - link.heard_s > SILENCE_S:
                self._drop(topic)
                continue
            if now_s - link.sent_s >= PING_AFTER_S:
                link.sent_s = now_s
                link.publish(PING)
            if link.dialled:
                link.dialled.keep_alive()

    def drop_unadmitted(self) -> None:
        for topic, link in list(self._links.items()):
            if not self._events.admits(did_of_peer(link.peer)):
                self._drop(topic)

    def close(self) -> None:
        for topic in list(self._links):
            self._drop(topic)
        if self._home:
            self._home.close()

    async def _greet(self, node: str, connection: ssl.SSLSocket) -> None:
        channel = secrets.token_hex(4)
        topic = topics.up(self._did, channel)
        welcomed = asyncio.Event()

        def heard(_: str, frame: bytes) -> None:
            if re.fullmatch(WELCOME + _SESSION, frame) and not welcomed.is_set() and mqtt.is_open:
                welcomed.set()
                self._add(topic, peer_of(node, frame[1:].decode()), partial(mqtt.publish, topic), mqtt)
            else:
                self._heard(topic, frame)

        mqtt = MqttConnection(connection, heard, partial(self._drop, topic))
        try:
            await mqtt.start(topics.down(self._did, channel), will=(topic, BYE))
            while not welcomed.is_set():  # a node that is starting joins its broker a moment after us
                mqtt.publish(topic, HELLO + self._session.encode())
                with suppress(TimeoutError):
                    async with asyncio.timeout(HELLO_EVERY_S):
                        await welcomed.wait()
        except BaseException:
            mqtt.close()
            raise

    def _heard_at_home(self, topic: str, frame: bytes) -> None:
        assert self._home
        did, channel = topics.speaker(topic)
        if topic in self._links:
            self._heard(topic, frame)
        elif self._events.admits(did) and frame != BYE:
            publish = partial(self._home.publish, topics.down(did, channel))
            if re.fullmatch(HELLO + _SESSION, frame) and len(self._links) < LINKS_MAX:
                publish(WELCOME + self._session.encode())
                self._add(topic, peer_of(did, frame[1:].decode()), publish, None)
            else:
                publish(BYE)  # we have forgotten this link, so it should dial again

    def _heard(self, topic: str, frame: bytes) -> None:
        if link := self._links.get(topic):
            link.heard_s = self._clock.now_s()
            if frame == BYE:
                self._drop(topic)
            elif frame.startswith(DATA):
                self._events.receive(link.peer, frame[1:])

    def _lost_home(self) -> None:
        for topic in [topic for topic, link in self._links.items() if not link.dialled]:
            self._drop(topic)

    def _add(
        self, topic: str, peer: Peer, publish: Callable[[bytes], None], mqtt: MqttConnection | None
    ) -> None:
        now_s = self._clock.now_s()
        self._links[topic] = self.newest[peer] = _Link(peer, publish, now_s, now_s, mqtt)
        self._events.link_up(peer)

    def _drop(self, topic: str) -> None:
        link = self._links.pop(topic, None)
        if link is None:
            return
        if link.dialled:
            link.dialled.close()
        elif self._events.admits(did_of_peer(link.peer)):
            link.publish(BYE)
        others = [other for other in self._links.values() if other.peer == link.peer]
        if others:
            self.newest[link.peer] = others[-1]
            self._events.link_up(link.peer)  # greet again, since frames may have gone down with it
        else:
            del self.newest[link.peer]
            self._events.link_down(link.peer)


def _cause(error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "it belongs to another fleet"
    return error.strerror or str(error)
