"""An `MqttConnection` to a real broker on loopback, through a relay that can hold and cut the stream."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from agent_neo.identity.certificates import machine_certificate, owner_certificate, root_certificate
from agent_neo.identity.credentials import Credentials
from agent_neo.mesh.settings import Address
from agent_neo.mesh.transports import topics
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls
from tests.mesh.network import did, key

LOOPBACK = "127.0.0.1"
CLIENT = "guest"
UP, DOWN = topics.up(CLIENT), topics.down(CLIENT)


async def until(condition):
    async with asyncio.timeout(3):
        while not condition():
            await asyncio.sleep(0.005)


def credentials(folder, role):
    founder, made = key("founder"), Credentials(folder / role, did("founder"), role, key(role))
    chain = machine_certificate(founder, did(role)) + owner_certificate(founder, founder.did)
    made.save(chain, root_certificate(founder))
    return made


class End:
    def __init__(self, connection, client):
        self.messages, self.closings, self.fails_on = [], 0, None
        self.mqtt = MqttConnection(connection, self._on_message, self._on_closed, client)

    def _on_message(self, topic, payload):
        if payload == self.fails_on:
            raise RuntimeError("the handler failed")
        self.messages.append((topic, payload))

    def _on_closed(self):
        self.closings += 1


class Relay:
    """Ends TLS on both sides, since a broker puts each message in a record of its own."""

    def __init__(self, tls, broker):
        self.held = None  # a bytearray while the broker's bytes are held back
        self._tls, self._broker = tls, broker

    async def accept(self, reader, writer):
        self.to_host = writer
        from_broker, self._to_broker = await asyncio.open_connection(*self._broker, ssl=self._tls)
        await asyncio.gather(self._pump(reader, self._to_broker.write), self._pump(from_broker, self._down))

    def release_as_one_record(self):
        self.to_host.write(bytes(self.held))

    def cut(self):
        self.to_host.transport.abort()
        self._to_broker.transport.abort()

    def _down(self, data):
        (self.to_host.write if self.held is None else self.held.extend)(data)

    async def _pump(self, reader, write):
        with suppress(OSError):
            while data := await reader.read(65536):
                write(data)
        self.cut()


@asynccontextmanager
async def connected(folder, broker_kind):
    """The node's end, the relay, and the host's end behind it."""
    node, host = credentials(folder, "node"), credentials(folder, "host")
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = Address(*probe.getsockname())

    async def join(who, where, subscription, will=None):
        while True:
            with suppress(ConnectionRefusedError):
                end = End(
                    await connect_tls(who.tls(server=False), where, did("node")), CLIENT if will else ""
                )
                stack.callback(end.mqtt.close)
                await end.mqtt.start(subscription, will=will)
                return end
            await asyncio.sleep(0.01)

    async with AsyncExitStack() as stack, asyncio.timeout(10):
        broker, relay = broker_kind(node), Relay(host.tls(server=False), address)
        await broker.start(*address, [])
        stack.push_async_callback(broker.stop)
        home = await join(node, address, topics.ALL_UP)
        server = await asyncio.start_server(relay.accept, LOOPBACK, 0, ssl=node.tls(server=True))
        stack.callback(server.close)
        guest = await join(host, Address(*server.sockets[0].getsockname()), DOWN, (UP, b"will"))
        stack.callback(relay.cut)
        yield home, relay, guest
