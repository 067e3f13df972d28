"""Channels through the nodes' own brokers: ours for those who dial us, and theirs for those we dial."""

import asyncio
import re
import secrets
import ssl
from collections.abc import Collection
from functools import partial

from agent_neo.identity.credentials import Credentials
from agent_neo.identity.keys import verify
from agent_neo.mesh.channel import ChannelEvents
from agent_neo.mesh.settings import Address
from agent_neo.mesh.signal import peer_of
from agent_neo.mesh.transports import topics
from agent_neo.mesh.transports.addresses import AddressBook
from agent_neo.mesh.transports.calling import (
    DIAL_TIMEOUT_S,
    GREETING_TIMEOUT_S,
    SESSION,
    BrokeredChannel,
    repeat_until,
)
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls, explain_failure
from agent_neo.runtime.errors import Invalid, Unavailable
from agent_neo.runtime.limits import ADDRESSES_A_NODE_MAX

# A link's own frames are longer than a goodbye, and none comes before the welcome.
WELCOME, BYE = b"W", b"B"
_HELLO = re.compile(rb"(([\w-]{11}) " + SESSION + rb") (.{64})", re.DOTALL)
_WELCOME = re.compile(WELCOME + SESSION)


class Direct:
    via = "direct"

    def __init__(
        self, credentials: Credentials, session: str, book: AddressBook, events: ChannelEvents
    ) -> None:
        self.book = book
        self._key = credentials.key
        self._did = credentials.key.did
        self._tls = credentials.tls(server=False)
        self._session = session.encode()
        self._events = events
        self._home: MqttConnection | None = None
        self._callers: dict[str, BrokeredChannel] = {}  # by client id

    @property
    def is_listening(self) -> bool:
        return self._home is not None and self._home.is_open

    def dialable(self) -> Collection[str]:
        return self.book.all()

    def expects_addresses(self) -> bool:
        return self.book.expects_more()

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
        causes: dict[Address, str] = {}
        # Read again each time: the node may announce itself while an old address keeps us waiting.
        while len(causes) <= 2 * ADDRESSES_A_NODE_MAX and (
            address := next((one for one in self.book.all().get(node, ()) if one not in causes), None)
        ):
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
                causes[address] = frozen if connection else "no answer"
            except OSError as error:
                causes[address] = explain_failure(error)
        raise Unavailable("; ".join(f"{address}: {cause}" for address, cause in causes.items()))

    def close(self) -> None:
        if self._home:
            self._home.close()

    async def _greet(self, node: str, connection: ssl.SSLSocket) -> None:
        client, ended = secrets.token_urlsafe(8), asyncio.Event()
        channel: BrokeredChannel | None = None

        def heard(_: str, frame: bytes) -> None:
            nonlocal channel
            if channel and frame == BYE:
                mqtt.close()
            elif channel:
                self._events.heard(channel, frame)
            elif mqtt.is_open and (welcome := _WELCOME.fullmatch(frame)):
                publish = partial(mqtt.publish, topics.up(client))
                peer = peer_of(node, welcome[1].decode())
                channel = BrokeredChannel(peer, True, self.via, publish, mqtt.close)
                ended.set()
                self._events.opened(channel)

        def closed() -> None:
            ended.set()
            if channel:
                self._events.closed(channel)

        mqtt = MqttConnection(connection, heard, closed, client)
        try:
            await mqtt.start(topics.down(client), will=(topics.up(client), BYE))
            # A node that is starting joins its broker a moment after us.
            hello = client.encode() + b" " + self._session
            hello += b" " + self._key.sign("hello", node.encode() + hello)
            await repeat_until(ended, partial(mqtt.publish, topics.hello(self._did), hello))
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
        if not hello or (client := hello[2].decode()) in self._callers or not self._events.admits(did):
            return
        try:  # Mosquitto goes by the name in a certificate, which any owner can forge
            verify(did, "hello", self._did.encode() + hello[1], hello[4])
        except Invalid:
            return
        publish = partial(self._home.publish, topics.down(client))

        def hang_up() -> None:
            if self._callers.pop(client, None):
                publish(BYE)

        publish(WELCOME + self._session)
        peer = peer_of(did, hello[3].decode())
        channel = self._callers[client] = BrokeredChannel(peer, False, self.via, publish, hang_up)
        self._events.opened(channel)

    def _lost_home(self) -> None:
        callers, self._callers = self._callers, {}
        for channel in callers.values():
            self._events.closed(channel)
