"""The connection to a cluster, against servers on loopback that follow a script."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress

import pytest

from agent_neo.mesh.settings import CLUSTER, Address
from agent_neo.mesh.transports import uplink as uplink_module
from agent_neo.mesh.transports.uplink import Uplink
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.scheduler import Scheduler
from tests.mesh.transports.members import member

CONNECT, PUBLISH, SUBSCRIBE = 0x10, 0x30, 0x82


class Server:
    """Speaks just enough MQTT to echo. `script` says what goes wrong with each connection in turn."""

    def __init__(self, *script):
        self.script, self.subscriptions, self.is_frozen, self.writer = list(script), 0, False, None

    async def accept(self, reader, writer):
        trouble, self.writer = self.script.pop(0) if self.script else None, writer
        with suppress(OSError, EOFError):
            while header := await reader.readexactly(2):
                body = await reader.readexactly(header[1])
                if header[0] == CONNECT:
                    writer.write(b"\x20\x02\x00\x00")
                elif header[0] == SUBSCRIBE and trouble == "drops":
                    break
                elif header[0] == SUBSCRIBE:
                    self.subscriptions += 1
                    writer.write(b"\x90\x03" + body[:2] + (b"\x80" if trouble == "denies" else b"\x00"))
                elif header[0] == PUBLISH and trouble != "denies" and not self.is_frozen:
                    writer.write(header + body)
        writer.transport.abort()


class Events(list):
    def joined(self):
        self.append("joined")

    def lost(self):
        self.append("lost")

    def heard(self, message):
        self.append(message)

    async def become(self, *expected):
        async with asyncio.timeout(20):
            while len(self) < len(expected):
                await asyncio.sleep(0.01)
        assert tuple(self) == expected


@asynccontextmanager
async def uplink_to(folder, *servers, is_server=True):
    tls = member(folder, is_server=is_server).tls(server=True)
    listeners = [await asyncio.start_server(server.accept, "127.0.0.1", 0, ssl=tls) for server in servers]
    events, scheduler = Events(), Scheduler(SystemClock())
    uplink = Uplink(member(folder).tls(server=False), ["neo/me"], events, scheduler)
    uplink.use([Address(*listener.sockets[0].getsockname()) for listener in listeners])
    try:
        yield uplink, events
    finally:
        uplink.close()
        await scheduler.close()
        for listener in listeners:
            listener.close()
    assert scheduler.faults == []


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(uplink_module, "ANSWER_S", 1.0)


@pytest.mark.parametrize("trouble", ["drops", "denies"])
def test_m1_server_that_fails_mid_subscribe_is_joined_only_once_it_passes_messages(tmp_path, trouble):
    async def main():
        server = Server(trouble)
        async with uplink_to(tmp_path, server) as (uplink, events):
            await uplink.ready()
            uplink.publish("neo/me", b"through")
            await events.become("joined", b"through")
            assert server.subscriptions == (1 if trouble == "drops" else 2)

    asyncio.run(main())


@pytest.mark.parametrize("death", ["closes", "freezes", "floods", "babbles"])
def test_dead_server_is_left_for_another(tmp_path, death):
    async def main():
        servers = [Server(), Server()]
        async with uplink_to(tmp_path, *servers) as (uplink, events):
            await uplink.ready()
            (used,) = (server for server in servers if server.subscriptions)
            if death == "closes":
                used.writer.transport.abort()
            elif death == "freezes":
                used.is_frozen = True
                uplink.doubt()
            else:  # the start of a 256 MiB message; a message too short for its topic
                used.writer.write(b"\x30\xff\xff\xff\x7fabc" if death == "floods" else b"\x30\x01\x00")
            await events.become("joined", "lost", "joined")
            assert [server.subscriptions for server in servers] == [1, 1]

    asyncio.run(main())


def test_servers_that_take_no_clients_are_waited_for_as_long_as_an_election_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(uplink_module, "ELECTION_S", 1.0)

    async def main():
        async with uplink_to(tmp_path, Server(*["drops"] * 99)) as (uplink, _):
            began_s = time.monotonic()
            with pytest.raises(Unavailable, match="takes no clients"):
                await uplink.ready()
            return time.monotonic() - began_s

    assert asyncio.run(main()) >= 1.0


def test_members_spread_over_the_servers(tmp_path):
    async def main():
        servers = [Server(), Server()]
        for _ in range(30):
            async with uplink_to(tmp_path, *servers) as (uplink, _):
                await uplink.ready()
            if all(server.subscriptions for server in servers):
                return True
        return False

    assert asyncio.run(main())


def test_server_that_the_setting_drops_is_kept_until_the_change_has_got_round(tmp_path, monkeypatch):
    monkeypatch.setattr(uplink_module, "LINGER_S", 1.0)

    async def main():
        async with uplink_to(tmp_path, Server()) as (uplink, events):
            await uplink.ready()
            uplink.use([])
            uplink.publish("neo/me", b"the change")
            await events.become("joined", b"the change", "lost")

    asyncio.run(main())


def test_member_cannot_stand_in_for_a_server(tmp_path):
    async def main():
        async with uplink_to(tmp_path, Server(), is_server=False) as (uplink, _):
            await uplink.ready()

    with pytest.raises(Unavailable, match="another node answers"):
        asyncio.run(main())


def test_setting_is_a_list_of_addresses():
    assert CLUSTER.parse("a, B:1 a:8883") == (Address("a", 8883), Address("b", 1))
    for text in ("a,b:0", "auto", "nats://a", ",".join(f"s{number}" for number in range(17))):
        with pytest.raises(ValueError, match="HOST:PORT, separated"):
            CLUSTER.parse(text)
