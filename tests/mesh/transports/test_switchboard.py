"""Channels through a cluster that is in memory, and that mishandles messages on request."""

import asyncio
import os

import pytest

from agent_neo.identity.keys import Key
from agent_neo.mesh.transports.switchboard import CALL, Switchboard
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import CLUSTER_HANDSHAKES_MAX, FRAME_BYTES
from tests.mesh.transports.members import member


class Broker:
    def __init__(self):
        self.subscribers, self.carried = {}, []
        self.handle = lambda message: [message]

    def publish(self, topic, message):
        self.carried.append((topic, message))
        for copy in self.handle(message):
            if topic in self.subscribers:
                asyncio.get_running_loop().call_soon(self.subscribers[topic].heard, copy)


class End:
    def __init__(self, broker, credentials, session=""):
        self.did, self.channels, self.frames, self.is_admitting = credentials.key.did, [], [], True
        self.board = Switchboard(credentials, session, self, broker.publish, lambda: None)
        broker.subscribers |= dict.fromkeys(self.board.topics, self.board)

    async def dial(self, other):
        await self.board.dial(other.did, lambda: None)

    def admits(self, did):
        return self.is_admitting

    def opened(self, channel):
        self.channels.append(channel)

    def heard(self, channel, frame):
        self.frames.append(frame)

    def closed(self, channel):
        self.channels.remove(channel)


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


@pytest.fixture
def trio(tmp_path):
    broker = Broker()
    return broker, End(broker, member(tmp_path, "host"), "1f"), End(broker, member(tmp_path))


def test_frames_pass_whole_and_the_cluster_sees_neither_them_nor_a_key(trio):
    broker, host, node = trio
    frames = [b"the secret reading", b"", os.urandom(FRAME_BYTES)]

    async def main():
        await host.dial(node)
        for frame in frames:
            host.channels[0].send(frame)
            node.channels[0].send(frame)
        await settle()

    asyncio.run(main())
    assert host.frames == node.frames == frames
    assert (host.channels[0].peer, node.channels[0].peer) == (node.did, f"{host.did}/1f")
    seen = b"".join(topic.encode() + message for topic, message in broker.carried)
    assert not any(secret in seen for secret in (frames[0], host.did[-8:].encode(), node.did[-8:].encode()))


@pytest.mark.parametrize(
    ("mishandle", "delivered"),
    [
        (lambda message: [], []),
        (lambda message: [message, message], [b"first"]),
        (lambda message: [message[:-1] + bytes([message[-1] ^ 1])], []),
    ],
    ids=["lost", "repeated", "changed"],
)
def test_mishandled_message_closes_that_channel_alone(trio, tmp_path, mishandle, delivered):
    broker, host, node = trio
    other = End(broker, member(tmp_path))

    async def main():
        await host.dial(node)
        await other.dial(node)
        sound, broker.handle = broker.handle, mishandle
        host.channels[0].send(b"first")
        broker.handle = sound
        host.channels[0].send(b"second")
        await settle()

    asyncio.run(main())
    assert node.frames == delivered and host.channels == []
    assert [channel.peer for channel in node.channels] == [other.did]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ({}, "another member"),
        ({"is_server": True}, "another member"),
        ({"founder": Key.generate()}, "no member"),
    ],
    ids=["member", "server", "stranger"],
)
def test_call_that_is_answered_by_someone_else_fails(trio, tmp_path, kind, cause):
    broker, host, node = trio
    other = End(broker, member(tmp_path, **kind))
    broker.subscribers[node.board.topics[1]] = other.board
    with pytest.raises(Unavailable, match=cause):
        asyncio.run(host.dial(node))
    assert host.channels == other.channels == []


@pytest.mark.parametrize(
    "kind", [{"is_server": True}, {"founder": Key.generate()}], ids=["server", "stranger"]
)
def test_only_a_members_certificate_can_call(trio, tmp_path, kind):
    broker, _, node = trio
    with pytest.raises(Unavailable, match="hung up"):
        asyncio.run(End(broker, member(tmp_path, **kind)).dial(node))
    assert node.channels == []


def test_member_that_is_not_admitted_is_told_at_once(trio):
    _, host, node = trio
    node.is_admitting = False
    with pytest.raises(Unavailable, match="revoked or cut off"):
        asyncio.run(host.dial(node))
    assert node.channels == []


def test_peers_learn_of_cut_channels_when_we_have_joined_again(trio):
    _, host, node = trio

    async def main():
        await host.dial(node)
        node.board.lost()
        await settle()
        assert (len(host.channels), len(node.channels)) == (1, 0)
        node.board.joined()
        await settle()

    asyncio.run(main())
    assert host.channels == []


def test_noise_is_ignored_and_unfinished_handshakes_are_bounded(trio):
    broker, host, node = trio

    async def main():
        await host.dial(node)
        hello, before = broker.carried[0][1][9:], len(broker.carried)
        for size in range(60):
            node.board.heard((CALL + b"x" * 60)[:size])
        broker.carried[before:] = []
        for _ in range(2 * CLUSTER_HANDSHAKES_MAX):
            node.board.heard(CALL + os.urandom(8) + hello)
        assert 0 < len(broker.carried) - before <= CLUSTER_HANDSHAKES_MAX
        host.channels[0].send(b"still here")
        await settle()

    asyncio.run(main())
    assert node.frames == [b"still here"]
