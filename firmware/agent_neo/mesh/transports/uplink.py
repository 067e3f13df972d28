"""One connection to any server of a cluster, replaced when it closes or goes silent."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from typing import Protocol

from agent_neo.mesh.dialing import Dialing
from agent_neo.mesh.settings import Address
from agent_neo.mesh.transports.calling import DIAL_TIMEOUT_S, happens_within
from agent_neo.mesh.transports.mqtt import MqttConnection
from agent_neo.mesh.transports.tls import connect_tls, explain_failure
from agent_neo.runtime import chance
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.scheduler import Scheduler

log = logging.getLogger(__name__)

#: What a server's certificate names. It is no DID, so no member can be mistaken for it.
SERVER_NAME = "agent-neo cluster"

ANSWER_S = 10.0
QUIET_S, METERED_QUIET_S = 60.0, 900.0  # longer than links go between pings
ELECTION_S = 20.0  # NATS takes no new client until the servers that are left have chosen a leader
LINGER_S = 30.0  # on a server that the setting no longer names, so that the change itself gets round


class UplinkEvents(Protocol):
    def joined(self) -> None: ...
    def heard(self, message: bytes) -> None: ...
    def lost(self) -> None: ...


class Uplink:
    def __init__(
        self, tls: ssl.SSLContext, topics: Sequence[str], events: UplinkEvents, scheduler: Scheduler
    ) -> None:
        """Nobody else may subscribe to the first topic."""
        self.is_metered = False
        #: Whether an outage counts among this member's faults.
        self.reports_outages = False
        self._tls = tls
        self._topics = topics
        self._events = events
        self._scheduler = scheduler
        self._now_s = scheduler.clock.now_s
        self._servers: dict[str, Address] = {}
        self._dialing = Dialing()
        self._mqtt: MqttConnection | None = None
        self._server: str | None = None  # once joined
        self._running: asyncio.Task[None] | None = None
        self._refused_since_s: float | None = None
        self._settled = asyncio.Event()  # we have joined, or every server has failed
        self._stirred = asyncio.Event()
        self._heard = asyncio.Event()
        self._leaving = scheduler.alarm("Leaving the cluster", self._hang_up)
        self._giving_up = scheduler.alarm("The cluster", self._give_up_if_all_failed)

    def use(self, servers: Sequence[Address]) -> None:
        named = {str(server): server for server in servers}
        if named != self._servers:
            self._servers, self._dialing = named, Dialing()
            self._stirred.set()
            if self._server is None or self._server in named:
                self._leaving.cancel()
            else:
                self._leaving.within(LINGER_S)

    def start(self) -> None:
        if self._servers and not self._running:
            self._settled.clear()
            self._running = self._scheduler.spawn("The cluster", self._run())

    async def ready(self) -> None:
        self.start()
        if self._running:
            await self._settled.wait()
        if self._server is None:
            raise Unavailable(self._trouble())

    def publish(self, topic: str, message: bytes) -> None:
        if self._mqtt:
            self._mqtt.publish(topic, message)

    def doubt(self) -> None:
        """A peer is silent, and the server may be why."""
        if self._server:
            self._stirred.set()

    def close(self) -> None:
        self._servers = {}
        if self._running:
            self._running.cancel()
        self._hang_up()

    def _hang_up(self) -> None:
        self._leaving.cancel()
        if self._mqtt:
            self._mqtt.close()

    def _trouble(self) -> str:
        causes = "; ".join(f"{server}: {cause}" for server, cause in sorted(self._dialing.failures.items()))
        return f"no server of the cluster can be used: {causes or 'none is set'}"

    async def _run(self) -> None:
        try:
            while self._servers:
                # At random, which spreads the fleet over the servers with nobody in charge.
                servers = chance.source.sample(list(self._servers), len(self._servers))
                if due := self._dialing.in_turn(self._now_s(), servers):
                    await self._use(due[0])
                else:
                    self._stirred.clear()
                    wait_s = min(map(self._dialing.due_s, servers)) - self._now_s()
                    await happens_within(self._stirred, wait_s * chance.source.uniform(1, 1.5))
        finally:
            self._running = None
            self._settled.set()

    async def _use(self, server: str) -> None:
        try:
            mqtt = await self._join(self._servers[server])
        except OSError as error:
            self._hang_up()
            return self._failed(server, explain_failure(error) or "no answer")
        if server not in self._servers:
            return self._hang_up()
        log.info("Joined the cluster at %s", server)
        self._server, self._refused_since_s, joined_s = server, None, self._now_s()
        self._dialing.failures.clear()
        self._settled.set()
        try:
            self._events.joined()
            await self._watch(mqtt)
        finally:
            self._server = None
            self._settled.clear()
            self._hang_up()
        log.info("Lost the cluster at %s", server)
        self._dialing.link_ended(server, self._now_s(), self._now_s() - joined_s, is_metered=self.is_metered)
        return self._events.lost()

    async def _join(self, server: Address) -> MqttConnection:
        async with asyncio.timeout(DIAL_TIMEOUT_S) as deadline:

            def allow_more_time() -> None:
                deadline.reschedule(asyncio.get_running_loop().time() + ANSWER_S)

            connection = await connect_tls(self._tls, server, SERVER_NAME, allow_more_time)
            allow_more_time()
            self._refused_since_s = self._refused_since_s or self._now_s()  # until it proves otherwise
            self._mqtt = mqtt = MqttConnection(connection, self._on_message, self._on_closed)
            try:
                await mqtt.start(*self._topics)
            except ConnectionError:
                raise ConnectionError("it takes no clients, as when most of its cluster is down") from None
        if not await self._echoes(mqtt):
            raise ConnectionError("it passes no messages on neo/#")
        return mqtt

    def _failed(self, server: str, cause: str) -> None:
        self._dialing.failed(server, self._now_s(), cause, is_metered=self.is_metered)
        self._give_up_if_all_failed()

    def _give_up_if_all_failed(self) -> None:
        """Only those who wait for us give up. We keep trying."""
        since_s = self._refused_since_s
        if since_s is not None and (election_left_s := since_s + ELECTION_S - self._now_s()) > 0:
            self._giving_up.within(election_left_s)
        elif self._servers and self._servers.keys() <= self._dialing.failures.keys():
            self._settled.set()
            if self.reports_outages:
                advice = "Check the servers, and the `cluster` setting."
                self._scheduler.report("The cluster", Unavailable(f"{self._trouble()}. {advice}"))

    async def _watch(self, mqtt: MqttConnection) -> None:
        """Returns when the connection is dead. Writing to one succeeds for many minutes."""
        while mqtt.is_open:
            self._stirred.clear()
            self._heard.clear()
            is_doubted = await happens_within(self._stirred, METERED_QUIET_S if self.is_metered else QUIET_S)
            if (is_doubted or not self._heard.is_set()) and not await self._echoes(mqtt):
                return

    async def _echoes(self, mqtt: MqttConnection) -> bool:
        """An empty message to ourselves tests the subscription as well as the connection."""
        self._heard.clear()
        mqtt.publish(self._topics[0], b"")
        return mqtt.is_open and await happens_within(self._heard, ANSWER_S) and mqtt.is_open

    def _on_message(self, topic: str, message: bytes) -> None:
        self._heard.set()
        if message and self._server:
            self._events.heard(message)

    def _on_closed(self) -> None:
        if self._mqtt and not self._mqtt.is_open:  # else it speaks of an earlier connection
            self._heard.set()
            self._stirred.set()
