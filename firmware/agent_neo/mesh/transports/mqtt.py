"""One paho connection, driven by the event loop with no thread.

It never reconnects: a dead connection says so once, and its owner opens a new one. Everything is
QoS 0, since a broker's acknowledgement says nothing of the peer behind it.
"""

import asyncio
import logging
import secrets
import ssl
from collections import deque
from collections.abc import Callable

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from agent_neo.runtime.limits import LINK_BACKLOG_BYTES_MAX, MQTT_BYTES_MAX

log = logging.getLogger(__name__)

KEEPALIVE_S = 1800  # links watch each other; this only clears dead clients out of a broker


class _PahoOver(Client):
    """paho would connect and shake hands while blocking, so it is handed a finished connection."""

    def __init__(self, connection: ssl.SSLSocket, client: str) -> None:
        super().__init__(CallbackAPIVersion.VERSION2, client_id=client or f"neo-{secrets.token_hex(8)}")
        self._connection = connection

    def _create_socket(self) -> ssl.SSLSocket:
        return self._connection

    @property
    def incoming_bytes(self) -> int:
        """The stated size of the packet that is arriving. paho would gather up to 256 MiB."""
        return self._in_packet["remaining_length"]


class MqttConnection:
    def __init__(
        self,
        connection: ssl.SSLSocket,
        on_message: Callable[[str, bytes], None],
        on_closed: Callable[[], None],
        client: str = "",
    ) -> None:
        self.is_open = True
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        self._descriptor = connection.fileno()
        self._on_message = on_message
        self._on_closed = on_closed
        self._inbox: deque[MQTTMessage] = deque()
        self._backlog: deque[tuple[MQTTMessageInfo, int]] = deque()
        self._backlog_bytes = 0
        self._watched = True
        self._writing = False
        self._answered = asyncio.Event()
        self._paho = _PahoOver(connection, client)
        self._paho.on_connect = self._paho.on_subscribe = lambda *_: self._answered.set()
        self._paho.on_message = lambda client, userdata, message: self._inbox.append(message)
        self._paho.on_socket_close = lambda *_: self._unwatch()
        self._loop.add_reader(self._descriptor, self._read)
        self._keeping_alive = self._loop.call_later(KEEPALIVE_S / 4, self._keep_alive)

    async def start(self, *subscriptions: str, will: tuple[str, bytes] | None = None) -> None:
        if will:
            self._paho.will_set(*will)
        await self._ask(lambda: self._paho.connect("already connected", keepalive=KEEPALIVE_S))
        await self._ask(lambda: self._paho.subscribe([(topic, 0) for topic in subscriptions]))

    def publish(self, topic: str, payload: bytes) -> None:
        if self.is_open:
            self._backlog.append((self._paho.publish(topic, payload), len(payload)))
            self._backlog_bytes += len(payload)
            self._settle()

    def close(self) -> None:
        """Drops the connection without a goodbye, so the broker sends our will."""
        if self.is_open:
            self.is_open = False
            self._keeping_alive.cancel()
            self._unwatch()
            self._connection.close()
            self._answered.set()
            self._loop.call_soon(self._on_closed)  # never from inside a caller's own `publish`

    def _keep_alive(self) -> None:
        self._keeping_alive = self._loop.call_later(KEEPALIVE_S / 4, self._keep_alive)
        self._paho.loop_misc()
        self._settle()

    def _unwatch(self) -> None:
        """Only while the descriptor is open: later the loop fails on it, or it is another socket's."""
        if self._watched:
            self._watched = False
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)

    async def _ask(self, request: Callable[[], object]) -> None:
        self._answered.clear()
        request()
        self._settle()
        await self._answered.wait()
        if not self.is_open:
            raise ConnectionError("it closed the connection, as it does to a stranger or a revoked member")

    def _read(self) -> None:
        try:
            self._paho.loop_read()
            # TLS may have decrypted more than paho took, and no readiness event will come for that.
            while self._paho.socket() and self._connection.pending():
                self._paho.loop_read()
        except Exception as error:  # paho lets all kinds escape from a malformed packet
            log.warning("A broker sent what is not MQTT (%r), so its connection is closed.", error)
            return self.close()
        self._settle()
        while self._inbox:
            message = self._inbox.popleft()
            try:
                self._on_message(message.topic, bytes(message.payload))
            except Exception:  # the rest would wait for the next traffic
                log.exception("A message from the broker could not be handled")
        return None

    def _write(self) -> None:
        self._paho.loop_write()
        self._settle()

    def _settle(self) -> None:
        """Brings the loop in line with what paho did to the socket."""
        if self._paho.socket() is None:
            return self.close()
        while self._backlog and (self._backlog[0][0].rc or self._backlog[0][0].is_published()):
            self._backlog_bytes -= self._backlog.popleft()[1]
        if self._backlog_bytes > LINK_BACKLOG_BYTES_MAX or self._paho.incoming_bytes > MQTT_BYTES_MAX:
            return self.close()
        if self.is_open and self._writing != self._paho.want_write():
            self._writing = not self._writing
            if self._writing:
                self._loop.add_writer(self._descriptor, self._write)
            else:
                self._loop.remove_writer(self._descriptor)
        return None
