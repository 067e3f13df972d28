"""Whatever a member sends, the decoders refuse it cleanly and the node goes on."""

import asyncio
import random
import zlib
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.ledger.record import Batch, verify_batch
from agent_neo.ledger.settings import PAUSED
from agent_neo.ledger.verify import verify_ledger
from agent_neo.mesh.extents import Run, pack_runs, unpack_runs
from agent_neo.mesh.lanes import Incoming, Outgoing
from agent_neo.mesh.signal import Lane
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Excessive, Invalid, Malformed
from agent_neo.runtime.limits import FRAME_BYTES, MIB
from tests.mesh.network import Network, Note, did, virtually
from tests.mesh.replicas import signed

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2**31,
    2**62,
    2**64 - 1,
    -(2**63),
    1.5,
    float("nan"),
    "",
    "/",
    b"",
    [],
    {},
]
ROUNDS = [1, pytest.param(25, marks=pytest.mark.slow)]


def garbled(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        start = draw.randrange(len(data) + 1)
        data[start : start + draw.choice([0, 1, 1, 1, 9])] = draw.randbytes(draw.choice([0, 1, 1, 1, 4]))
    return bytes(data)


def reshaped(value, draw):
    """Still msgpack, so that it gets past the decoder to the logic behind."""
    if isinstance(value, list) and value and draw.random() < 0.9:
        place = draw.choice([len(value) - 1, draw.randrange(len(value))])
        return [*value[:place], reshaped(value[place], draw), *value[place + 1 :]]
    if isinstance(value, bytes) and draw.random() < 0.7:
        return garbled(value, draw)
    if type(value) is int and draw.random() < 0.5:
        return max(min(value + draw.randint(-2, 2), 2**64 - 1), -1)
    return draw.choice([*ODD_VALUES, value * 2 if isinstance(value, list) else [value]])


@given(st.lists(st.binary(max_size=300), max_size=8), st.integers(1, 400), st.booleans())
def test_packets_come_out_of_a_lane_as_they_went_in_however_it_is_cut(packets, room_bytes, is_compressed):
    outgoing, incoming, came = Outgoing(is_compressed), Incoming(is_compressed), []
    for packet in packets:
        outgoing.add(0, packet)
    while outgoing.size_bytes:
        came += incoming.packets_ending_in(outgoing.take(room_bytes)[0])
    assert came == packets


def test_frame_that_inflates_past_its_limit_or_announces_a_huge_packet_is_refused():
    deflater = zlib.compressobj(wbits=-14)
    bomb = deflater.compress(bytes(50 * MIB)) + deflater.flush(zlib.Z_SYNC_FLUSH)
    assert len(bomb) < FRAME_BYTES
    for is_compressed, piece in (True, bomb), (False, b"\xff\xff\xff"):
        with pytest.raises(Malformed, match="too large"):
            list(Incoming(is_compressed).packets_ending_in(piece))


def test_runs_that_unpack_to_more_than_a_pull_are_refused():
    (run,) = pack_runs(signed(range(4000), size=4000))
    with pytest.raises(Excessive):
        list(unpack_runs([run] * 100))


@pytest.mark.parametrize("rounds", ROUNDS)
def test_no_damaged_run_or_batch_verifies_as_other_records(rounds):
    draw, (batch,) = random.Random(rounds), signed(range(40), size=40)
    (run,), refused = pack_runs([batch]), 0
    for _ in range(1500 * rounds):
        try:
            sound = msgspec.msgpack.decode(encode(draw.choice([run, batch])))
            data = draw.choice([garbled(encode(sound), draw), encode(reshaped(sound, draw))])
            (taken,) = unpack_runs([decode(data, Run)]) if len(sound) == 5 else [decode(data, Batch)]
            verify_batch(taken)
        except Invalid:
            refused += 1
        else:
            assert (taken.log, taken.records) == (batch.log, batch.records)
    assert refused > 1000 * rounds


async def busy_network():
    """It has carried every kind of packet."""
    network = Network(["ab", "bc", "ca", "cd"])
    frames = []
    network.radio.taps.append(lambda sender, receiver, frame: frames.append(frame))
    for node in "abcd":
        network.members[node].start()
        await network.write(node)
        await network.record_readings(node, 100)
        await asyncio.sleep(5)
    a = network.members["a"].services
    for _ in range(3):
        await network.write("a", a.settings.change(PAUSED, a.mesh.member, "true"))
        await network.write("a")
        await network["d"].transfer.read(a.blobs.put(b"blob"), [did("a")])
        await asyncio.sleep(15)
    await network.members["d"].lose_power()
    await network.members["c"].stop()
    await asyncio.sleep(5)
    return network, frames


async def assert_unharmed(network):
    await asyncio.sleep(400)
    refs = [await network.write("a"), await network.write("b")]
    network["a"].send(did("b"), Note("still there?"))
    await asyncio.sleep(15)
    assert network.notes["b"][-1] == ("a", "still there?")
    assert [network.holders(ref) for ref in refs] == ["ab", "ab"]
    assert verify_ledger(network.members["b"].services.ledger).problems == []


@pytest.mark.parametrize("rounds", ROUNDS)
@virtually
async def test_node_outlives_any_packet(rounds):
    (network, _), draw = await busy_network(), random.Random(rounds)
    by_kind = {}
    for _, _, kind, data in network.packets:
        by_kind.setdefault(kind, []).append(data)
    assert len(by_kind) >= 12
    network["b"].links.conduct.blame = lambda did, error: False
    for number in range(3000 * rounds):
        data = draw.choice(by_kind[draw.choice(sorted(by_kind))])
        data = (
            garbled(data, draw) if number % 4 == 0 else encode(reshaped(msgspec.msgpack.decode(data), draw))
        )
        network["a"].links.transmit(did("b"), data, Lane.PROMPT)
        if number % 20 == 0:
            await asyncio.sleep(0.5)
    await assert_unharmed(network)


@pytest.mark.parametrize("rounds", ROUNDS)
@virtually
async def test_node_outlives_any_frame(rounds):
    (network, frames), draw = await busy_network(), random.Random(rounds)
    network["b"].links.conduct.blame = lambda did, error: False
    for _ in range(150 * rounds):
        await network["b"].until(lambda: network.links_of("b") == "a", None)
        link = network["b"].neighbours[did("a")]
        for _ in range(5):
            frame = bytearray(garbled(draw.choice(frames), draw))
            with suppress(IndexError):
                frame[1:3] = ((link._heard + 1) % 2**16).to_bytes(2, "little")
            network["b"].links.heard(link.channel, bytes(frame))
        await asyncio.sleep(1)
    await assert_unharmed(network)
