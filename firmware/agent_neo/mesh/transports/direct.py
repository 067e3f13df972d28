"""Channels through the nodes' own brokers: ours for those who dial us, and theirs for those we dial."""

import asyncio
import re
import secrets
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.channel import ChannelEvents
from agent_neo.mesh.settings import Address
from agent_neo.mesh.signal import Peer, peer_of
from agent_neo.mesh.transports import topics
from agent_neo.mesh.transports.addresses import AddressBook
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls, explain_failure
from agent_neo.runtime.errors import Unavailable

DIAL_TIMEOUT_S = 5.0
GREETING_TIMEOUT_S = 20.0  # once something answers, a lossy link needs time for resends
HELLO_EVERY_S = 0.25

# A link's own frames are longer than a goodbye, and none comes before the welcome.
WELCOME, BYE = b"W", b"B"
_SESSION = rb"([0-9a-f]{0,16})"
_HELLO = re.compile(rb"([\w-]{11}) " + _SESSION)
_WELCOME = re.compile(WELCOME + _SESSION)


@dataclass(eq=False)
class _Channel:
    peer: Peer
    is_dialled: bool
    publish: Callable[[bytes], None]
    hang_up: Callable[[], None]
    via = "direct"

    def send(self, frame: bytes) -> None:
        self.publish(frame)

    def close(self) -> None:
        self.hang_up()


class Direct:
    via = _Channel.via

    def __init__(
        self, credentials: Credentials, session: str, book: AddressBook, events: ChannelEvents
    ) -> None:
        self.book = book
        self._did = credentials.key.did
        self._tls = credentials.tls(server=False)
        self._session = session.encode()
        self._events = events
        self._home: MqttConnection | None = None
        self._callers: dict[str, _Channel] = {}  # by client id

    @property
    def is_listening(self) -> bool:
        return self._home is not None and self._home.is_open

    def dialable(self) -> Collection[str]:
        return self.book.all()

    async def listen(self, broker: Address) -> None:
        """Join our own broker, to hear those who dial it."""
        async with asyncio.timeout(DIAL_TIMEOUT_S):
            connection = await connect_tls(self._tls, broker, self._did)
            self._home = home = MqttConnection(connection, self._heard_at_home, self._lost_home)
            try:
                await home.start(topics.ALL_UP, topics.ALL_HELLOS)
            except BaseException:
                home.close()
                raise

    async def dial(self, node: str) -> None:
        causes = []
        for address in self.book.all().get(node, ()):
            connection = None
            try:
                async with asyncio.timeout(DIAL_TIMEOUT_S) as deadline:

                    def answered(deadline: asyncio.Timeout = deadline) -> None:
                        if not self._session:  # a person is waiting for a host
                            deadline.reschedule(asyncio.get_running_loop().time() + GREETING_TIMEOUT_S)

                    connection = await connect_tls(self._tls, address, node, answered)
                    return await self._greet(node, connection)
            except TimeoutError:
                frozen = "only its broker answers, so it is frozen, or has revoked or cut us off"
                causes.append(f"{address}: {frozen if connection else 'no answer'}")
            except OSError as error:
                causes.append(f"{address}: {explain_failure(error)}")
        raise Unavailable("; ".join(causes))

    def close(self) -> None:
        if self._home:
            self._home.close()

    async def _greet(self, node: str, connection: ssl.SSLSocket) -> None:
        client, ended = secrets.token_urlsafe(8), asyncio.Event()
        channel: _Channel | None = None

        def heard(_: str, frame: bytes) -> None:
            nonlocal channel
            if channel and frame == BYE:
                mqtt.close()
            elif channel:
                self._events.heard(channel, frame)
            elif mqtt.is_open and (welcome := _WELCOME.fullmatch(frame)):
                publish = partial(mqtt.publish, topics.up(client))
                channel = _Channel(peer_of(node, welcome[1].decode()), True, publish, mqtt.close)
                ended.set()
                self._events.opened(channel)

        def closed() -> None:
            ended.set()
            if channel:
                self._events.closed(channel)

        mqtt = MqttConnection(connection, heard, closed, client)
        try:
            await mqtt.start(topics.down(client), will=(topics.up(client), BYE))
            wait_s = HELLO_EVERY_S
            while not ended.is_set():  # a node that is starting joins its broker a moment after us
                mqtt.publish(topics.hello(self._did), client.encode() + b" " + self._session)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        await ended.wait()
                wait_s *= 1.5
            if not channel:
                raise ConnectionError("it closed the connection")
        except BaseException:
            mqtt.close()
            raise

    def _heard_at_home(self, topic: str, frame: bytes) -> None:
        assert self._home
        subject = topics.subject(topic)
        if topic != topics.up(subject):
            self._welcome(subject, frame)
        elif (channel := self._callers.get(subject)) and frame != BYE:
            self._events.heard(channel, frame)
        elif channel:
            del self._callers[subject]
            self._events.closed(channel)
        elif frame != BYE:
            self._home.publish(topics.down(subject), BYE)  # we have forgotten it, so it should dial again

    def _welcome(self, did: str, frame: bytes) -> None:
        assert self._home
        hello = _HELLO.fullmatch(frame)
        if not hello or (client := hello[1].decode()) in self._callers or not self._events.admits(did):
            return
        publish = partial(self._home.publish, topics.down(client))

        def hang_up() -> None:
            if self._callers.pop(client, None):
                publish(BYE)

        publish(WELCOME + self._session)
        channel = self._callers[client] = _Channel(peer_of(did, hello[2].decode()), False, publish, hang_up)
        self._events.opened(channel)

    def _lost_home(self) -> None:
        callers, self._callers = self._callers, {}
        for channel in callers.values():
            self._events.closed(channel)
