import asyncio
import ssl
from asyncio import sslproto

import pytest

from agent_neo.mesh.transports.embedded import EmbeddedBroker, _BoundedWriter
from agent_neo.mesh.transports.mosquitto import Mosquitto
from agent_neo.runtime.limits import FRAME_BYTES, LINK_BACKLOG_BYTES_MAX, MIB
from tests import needs
from tests.mesh.loopback import DOWN, UP, connected, until

BURST = [b"message %02d" % number for number in range(20)]


@pytest.fixture(params=[Mosquitto, EmbeddedBroker], ids=lambda kind: kind.name)
def run(request, tmp_path):
    async def play(scenario):
        async with connected(tmp_path, request.param) as ends:
            await scenario(*ends)

    if request.param is Mosquitto:
        needs.program("mosquitto")
    return lambda scenario: asyncio.run(play(scenario))


async def send_burst(home, relay):
    relay.held = bytearray()
    for payload in BURST:
        home.mqtt.publish(DOWN, payload)
    await until(lambda: BURST[-1] in relay.held)
    relay.release_as_one_record()


def test_m2_burst_in_one_tls_record_is_all_handled_with_no_further_traffic(run):
    async def scenario(home, relay, guest):
        await send_burst(home, relay)
        await until(lambda: guest.messages)
        assert guest.messages == [(DOWN, payload) for payload in BURST]

    run(scenario)


def test_handler_that_fails_is_logged_and_holds_up_no_later_message(run, caplog):
    async def scenario(home, relay, guest):
        guest.fails_on = BURST[0]
        await send_burst(home, relay)
        await until(lambda: guest.messages)
        assert guest.messages == [(DOWN, payload) for payload in BURST[1:]]

    run(scenario)
    assert "the handler failed" in caplog.text


def test_no_message_is_lost_while_subscriptions_change(run, caplog):
    async def scenario(home, relay, guest):
        payloads = [b"%d" % number for number in range(300)]
        for payload in payloads:
            home.mqtt.publish(DOWN, payload)
            guest.mqtt._paho.subscribe(DOWN + payload.decode())
            for _ in range(int(payload) % 23):  # shifts the two against each other
                await asyncio.sleep(0)
        await until(lambda: len(guest.messages) == len(payloads))
        assert [payload for _, payload in guest.messages] == payloads

    run(scenario)
    assert "Traceback" not in caplog.text


def test_messages_larger_than_the_sockets_buffers_arrive_whole_and_in_order(run):
    async def scenario(home, relay, guest):
        payloads = [bytes([number]) * FRAME_BYTES for number in range(40)]
        for payload in payloads:
            guest.mqtt.publish(UP, payload)
        await until(lambda: len(home.messages) == 40)
        assert [payload for _, payload in home.messages] == payloads

    run(scenario)


@pytest.mark.parametrize("unsent_mib", [0, 12])
def test_dropped_connection_is_reported_once_and_its_will_is_sent(run, unsent_mib):
    async def scenario(home, relay, guest):
        for _ in range(unsent_mib):
            guest.mqtt.publish(UP, bytes(MIB))
        relay.cut()
        await until(lambda: guest.closings and home.messages)
        guest.mqtt.publish(UP, b"too late")
        guest.mqtt.close()
        await asyncio.sleep(0.02)
        assert (guest.closings, guest.mqtt.is_open) == (1, False)
        assert home.messages == [(UP, b"will")]

    run(scenario)


def test_connection_that_takes_nothing_is_dropped_at_the_backlog_limit(run):
    async def scenario(home, relay, guest):
        sent_bytes = 0
        while guest.mqtt.is_open:  # with no await, the relay never reads
            guest.mqtt.publish(UP, bytes(MIB))
            sent_bytes += MIB
            assert sent_bytes < 3 * LINK_BACKLOG_BYTES_MAX
        assert sent_bytes > LINK_BACKLOG_BYTES_MAX
        assert guest.closings == 0  # never from inside `publish`
        await until(lambda: guest.closings == 1)

    run(scenario)


def test_the_embedded_broker_may_answer_a_client_that_has_just_gone():
    async def main():
        loop = asyncio.get_running_loop()
        protocol = sslproto.SSLProtocol(
            loop, asyncio.Protocol(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), None, server_side=True
        )
        transport = protocol._get_app_transport()
        transport.close()
        transport.close()
        _BoundedWriter(asyncio.StreamWriter(transport, protocol, None, loop)).write(b"a late acknowledgement")
        return transport.is_closing()

    assert asyncio.run(main())
