"""The amqtt broker inside the node, for machines without Mosquitto.

amqtt does not demand client certificates, so we accept mutual TLS here and hand it the stream.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import Action, BrokerConfig, ListenerConfig, ListenerType
from amqtt.plugins.base import BaseAuthPlugin
from amqtt.session import Session

from agent_neo.identity.credentials import Credentials
from agent_neo.identity.peers import peer_did
from agent_neo.mesh.transports import topics
from agent_neo.runtime.limits import LINK_BACKLOG_BYTES_MAX, LINKS_MAX, MQTT_BYTES_MAX

_HANDSHAKE_TIMEOUT_S = 10.0


class Access(BaseAuthPlugin):
    """amqtt loads this by name."""

    @dataclass
    class Config:
        node: str

    async def authenticate(self, *, session: Session) -> bool:
        assert session.ssl_object
        session.username = peer_did(session.ssl_object)
        # amqtt publishes a will without asking, and resumes a kept session for anyone who knows its id.
        will_allowed = not session.will_flag or topics.may_use(
            session.will_topic or "",
            did=session.username,
            client=session.client_id or "",
            node=self.config.node,
            writing=True,
        )
        return bool(session.clean_session) and will_allowed and not session.will_retain


class _GuardedBroker(Broker):
    node: str

    async def _topic_filtering(self, session: Session, topic: str, action: Action) -> bool:
        """Not a plugin: amqtt would await that amid its subscriptions, and lose a message if they change."""
        did, writing = session.username or "", action == Action.PUBLISH
        return topics.may_use(topic, did=did, client=session.client_id or "", node=self.node, writing=writing)


class _BoundedReader(StreamReaderAdapter):
    async def read(self, n: int = -1) -> bytes:
        if n > MQTT_BYTES_MAX:
            raise ConnectionResetError("the packet is too large")
        return await super().read(n)


class _BoundedWriter(StreamWriterAdapter):
    def write(self, data: bytes) -> None:
        if self._writer.is_closing():  # once closed twice, a TLS transport cannot be asked its backlog
            return
        if self._writer.transport.get_write_buffer_size() > LINK_BACKLOG_BYTES_MAX:
            self._writer.transport.abort()
        else:
            super().write(data)


class EmbeddedBroker:
    name = "embedded"
    failure: str | None = None

    def __init__(self, credentials: Credentials) -> None:
        for noisy in ("amqtt", "transitions"):  # both log a traceback for every link that drops
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        self._credentials = credentials
        self._revoked: list[str] = []
        self._clients: dict[asyncio.StreamWriter, str] = {}
        self._server: asyncio.Server | None = None
        listeners = {"default": ListenerConfig(type=ListenerType.EXTERNAL)}
        plugins = {f"{__name__}.{Access.__name__}": {"node": credentials.key.did}}
        self._broker = _GuardedBroker(BrokerConfig(listeners=listeners, plugins=plugins))
        self._broker.node = credentials.key.did

    async def start(self, host: str, port: int, revoked: list[str]) -> None:
        self._revoked = revoked
        self._server = await asyncio.start_server(
            self._accept,
            host,
            port,
            ssl=self._credentials.tls(server=True),
            ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_S,
            start_serving=False,
        )
        await self._broker.start()
        await self._server.start_serving()

    def shut_out(self, revoked: list[str]) -> None:
        self._revoked = revoked
        for writer, did in self._clients.items():
            if did in revoked:
                writer.transport.abort()

    async def stop(self) -> None:
        if self._server:
            self._server.close()
            for writer in self._clients:
                writer.transport.abort()
            await self._broker.shutdown()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        did = peer_did(writer.get_extra_info("ssl_object"))
        try:
            if did not in self._revoked and len(self._clients) < 2 * LINKS_MAX:
                self._clients[writer] = did
                with suppress(OSError, EOFError):
                    await self._broker.external_connected(
                        _BoundedReader(reader), _BoundedWriter(writer), "default"
                    )
        finally:
            self._clients.pop(writer, None)
            writer.transport.abort()
