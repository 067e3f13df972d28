"""Choosing links, and living with peers that are slow, gone or misbehaving."""

import asyncio
import random
from itertools import combinations

import pytest
from msgspec import Raw

from agent_neo.mesh import conduct
from agent_neo.mesh.link import ANSWER_S, PING_AFTER_S
from agent_neo.mesh.settings import PEERS
from agent_neo.mesh.signal import Lane, Near, tag_of
from agent_neo.mesh.spreading import Push
from agent_neo.runtime import limits
from agent_neo.runtime.codec import encode
from tests.mesh.network import Network, Note, did, virtually

CROWD = "abcdefghijklmn"
ALL_IN_RANGE = list(combinations(CROWD, 2))


@virtually
async def test_links_are_bounded_and_in_time_go_to_the_nodes_on_mains():
    network = await Network.running(ALL_IN_RANGE, mains="ab")
    await asyncio.sleep(1200)
    counts = {node: len(network.links_of(node)) for node in CROWD}
    on_battery = [counts[node] for node in CROWD[2:]]
    assert network.reachable_from("n") == CROWD
    assert 3 <= min(on_battery) <= max(on_battery) <= limits.BATTERY_LINKS_MAX < min(counts["a"], counts["b"])


@pytest.mark.parametrize("flaw", ["delay", "loss", "reputation"])
@virtually
async def test_poor_link_is_exchanged_for_a_better_one(flaw):
    path = {"delay": {"delay_s": 0.15}, "loss": {"loss": 0.3}, "reputation": {}}[flaw]
    network = Network([*combinations("bcdefg", 2), *[("a", node) for node in "cde"]], mains="abcdefg")
    network.connect("a", "b", **path)
    for node in "bcdefga":
        network.members[node].start()
        await asyncio.sleep(1)
    if flaw == "reputation":
        network["a"].linking.choosing.standing = lambda node: 0.2 if node == did("b") else 1.0
    await asyncio.sleep(30)
    assert network.links_of("a") == "bcde"
    network.connect("a", "f")
    await asyncio.sleep(1500)
    assert network.links_of("a") == "cdef"


@virtually
async def test_hub_on_a_battery_keeps_every_link_that_is_the_only_way():
    network = await Network.running([("a", node) for node in CROWD[1:]])
    await asyncio.sleep(120)
    assert network.links_of("a") == CROWD[1:]


@virtually
async def test_two_well_linked_groups_find_the_one_way_between_them():
    network = await Network.running([*combinations("abcde", 2), *combinations("fghij", 2)])
    network.connect("a", "f")
    network["a"].linking.found(did("f"))
    await asyncio.sleep(10)
    assert network.reachable_from("j") == "abcdefghij"


@virtually
async def test_node_with_named_peers_dials_no_others():
    network = await Network.running(["ab", "cd"])
    await network.configure("a", "a", PEERS, "b")
    network.radio.paths[did("a")][did("c")] = network.radio.paths[did("a")][did("b")]
    network["a"].linking.found(did("c"))
    await asyncio.sleep(60)
    assert network.links_of("a") == "b"
    await network.configure("a", "a", PEERS, "b,c")
    assert network.links_of("a") == "bc"


@virtually
async def test_m1_link_that_swallows_frames_shows_as_down_and_what_it_lost_is_sent_again():
    network = await Network.running(["ab"])
    heal = network.wall("ab")
    ref = await network.write("a")
    await asyncio.sleep(1.2 * PING_AFTER_S + ANSWER_S)
    assert (network.links_of("a"), network.links_of("b"), network.holders(ref)) == ("", "", "a")
    assert not network["a"].catch_up.has_delivered_to(did("b"))
    heal()
    await asyncio.sleep(15)
    assert network.holders(ref) == "ab"


@virtually
async def test_one_lost_frame_is_noticed_at_the_next_and_nobody_is_blamed():
    network = await Network.running(["ab"])
    heal = network.wall("ab")
    lost = await network.write("a")
    await asyncio.sleep(1)
    heal()
    network["a"].send(did("b"), Note("next"))
    await asyncio.sleep(3)
    assert (network.holders(lost), network["b"].links.conduct.faults_of(did("a"))) == ("ab", 0)


@virtually
async def test_m4_queue_is_bounded_by_size_and_age_and_what_is_dropped_is_counted():
    network = await Network.running(["ab"], bytes_a_second=1000)
    link, text = network["a"].neighbours[did("b")], random.Random(0).randbytes(50_000).hex()
    for _ in range(200):
        network["a"].send(did("b"), Note(text), Lane.BULK)
    assert 0.95 < link.backlog_bytes / limits.LINK_BACKLOG_BYTES_MAX <= 1
    refused = network["a"].links.dropped

    await asyncio.sleep(limits.LINK_BACKLOG_S_MAX + 200)
    assert (link.is_open, link.backlog_bytes) == (True, 0)
    assert 0 < refused < network["a"].links.dropped == 200 - len(network.notes["b"])


@virtually
async def test_m4_month_with_a_peer_gone_queues_nothing_and_its_return_brings_all():
    network = await Network.running(["ab"])
    await network.members["b"].lose_power()
    for _ in range(30):
        refs = [await network.write("a"), await network.record_readings("a", 100)]
        await asyncio.sleep(600)
    assert (network["a"].links.by_peer, network["a"].catch_up.partners) == ({}, {})
    network.members["b"].start()
    await asyncio.sleep(5)
    assert list(map(network.holders, refs)) == ["ab", "ab"]


@virtually
async def test_relay_with_a_jammed_link_tells_its_source_to_wait_and_so_loses_nothing():
    network = Network(["ab", "bc"], bytes_a_second=1e8)
    network.connect("b", "c", bytes_a_second=100_000)
    for node in "abc":
        network.members[node].start()
    await asyncio.sleep(10)
    text = "x" * 500_000
    for _ in range(40):
        network["a"].send(did("c"), Note(text), Lane.BULK)
        await asyncio.sleep(0.1)
    assert network["b"].neighbours[did("a")].we_are_busy and network["a"].neighbours[did("b")].backlog_bytes
    await asyncio.sleep(300)
    assert (len(network.notes["c"]), network["b"].links.dropped) == (40, 0)


def forged_push(network):
    return encode(Near(Push.kind, Raw(encode(Push(tag_of(network.ref.log), 2, [b"\x90"], bytes(64))))))


@pytest.mark.parametrize(
    "make", [lambda network: b"\xc1", lambda network: encode(Near(Note.kind, Raw(b"\x07"))), forged_push]
)
@virtually
async def test_peer_that_keeps_sending_rubbish_is_cut_off_and_later_forgiven(make):
    network = await Network.running(["ab", "bc"])
    network.ref = await network.write("c")
    for sent in range(8):
        await asyncio.sleep(1)
        assert network.links_of("b") == "ac", sent
        network["a"].links.transmit(did("b"), make(network), Lane.PROMPT)
    await asyncio.sleep(conduct.FIRST_CUT_OFF_S - 1)
    assert network.links_of("b") == "c" and did("a") in network["b"].links.conduct.cut_off()
    await asyncio.sleep(40)
    assert network.links_of("b") == "ac"
    ref = await network.write("c")  # the forgeries have not spoilt its log
    await asyncio.sleep(1)
    assert network.holders(ref) == "abc"


@virtually
async def test_flood_is_cut_off_at_once_and_for_longer_the_second_time():
    network = await Network.running(["ab"], bytes_a_second=1e9)
    for times in (1, 2):
        link = network["a"].neighbours[did("b")]
        link._our_rate.borrow(-1e9)
        link._our_rate._burst = 1e9
        for _ in range(6 * limits.PACKETS_A_SECOND_MAX):
            link.send(b"\x93\x00\xa0\xc0", Lane.PROMPT)
        await asyncio.sleep(1)
        ((for_s, why),) = network["b"].links.conduct.cut_off().values()
        assert (for_s, why) == (times * conduct.FIRST_CUT_OFF_S, "it sent over 10,000 packets a second")
        await asyncio.sleep(for_s + 40)


@pytest.mark.slow
@virtually
async def test_sound_peer_paces_a_burst_and_is_not_taken_for_a_flood():
    network = await Network.running(["ab"], bytes_a_second=1e9)
    for _ in range(6 * limits.PACKETS_A_SECOND_MAX):
        network["a"].links.transmit(did("b"), b"\x93\x00\xa0\xc0", Lane.PROMPT)
    await asyncio.sleep(30)
    assert (network.count(""), network["b"].links.conduct.cut_off()) == (6 * limits.PACKETS_A_SECOND_MAX, {})
