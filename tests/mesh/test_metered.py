import asyncio

import pytest

from agent_neo.housekeeping.allowance import MB, Allowance, month_of
from agent_neo.housekeeping.records import Incident
from agent_neo.ledger.record import Stamp
from agent_neo.mesh.settings import KEEP_ALL, METERED, METERED_EXTRA_MB, METERED_MB, PEERS
from agent_neo.mesh.spreading import METERED_JOURNAL_AFTER_S
from agent_neo.runtime.errors import Unavailable
from tests.mesh.network import Network, Note, did, virtually

DAY_S = 86_400


async def remote_site(links=("ab",)):
    """Node b pays for its link to a, which keeps everything."""
    meters = {}

    def features(name, services):
        meters[name] = Allowance(services)
        return [meters[name].feature()] if name != "host" else []

    network = await Network.running(links, features=features)
    await network.configure("a", "a", KEEP_ALL, "true")
    await network.configure("a", "b", METERED, "a")
    return network, meters


@virtually
async def test_small_records_cross_but_large_ones_and_blobs_wait_for_approval():
    network, _ = await remote_site()
    large, small = await network.write("b", Incident("x" * 5000)), await network.record_readings("b", 5)
    fleet_record = await network.write("b")
    cid = network.members["a"].services.blobs.put(b"a model")
    await asyncio.sleep(1)
    assert network.holders(fleet_record) == "ab"
    await asyncio.sleep(METERED_JOURNAL_AFTER_S + 5)
    assert (network.holders(large), network.holders(small)) == ("b", "ab")
    with pytest.raises(Unavailable):
        await network["b"].transfer.read(cid, [did("a")])

    await network.configure("a", "b", METERED_EXTRA_MB, f"{month_of(network.members['b'].clock.wall_ms())} 1")
    assert network.holders(large) == "ab"
    assert await network["b"].transfer.read(cid, [did("a")]) == b"a model"


@virtually
async def test_approval_runs_out_in_the_middle_of_a_blob():
    network, meters = await remote_site()
    await network.configure("a", "b", METERED_EXTRA_MB, f"{month_of(network.members['b'].clock.wall_ms())} 1")
    cid = network.members["a"].services.blobs.put(b"".join(b"%8d" % n for n in range(1_000_000)))
    before = network.radio.sent_bytes
    with pytest.raises(Unavailable):
        await network["b"].transfer.fetch(cid, [did("a")])
    await asyncio.sleep(60)
    assert meters["b"].usage().extra_bytes >= 1 * MB and network.radio.sent_bytes - before < 1.3 * MB


@virtually
async def test_ten_sensors_a_minute_fit_a_fraction_of_the_default_allowance_and_are_counted_in_full():
    network, meters = await remote_site()
    counted, sent = meters["b"].usage().allowance_bytes, network.radio.sent_bytes
    for _ in range(360):
        ref = await network.record_readings("b", 10)
        network["b"].statuses.publish(b"%d" % ref.seq, is_routine=True)
        await asyncio.sleep(60)
    await asyncio.sleep(METERED_JOURNAL_AFTER_S)
    counted, sent = meters["b"].usage().allowance_bytes - counted, network.radio.sent_bytes - sent
    assert network.holders(ref) == "ab" and network["a"].statuses.heard[did("b")].status.report == b"3600"
    assert 0.85 < counted / sent < 1.15 and sent * 4 * 31 < 6 * MB


@virtually
async def test_allowance_closes_the_link_in_steps_survives_a_restart_and_returns_next_month():
    network, meters = await remote_site()
    await network.configure("a", "b", METERED_MB, "0.1")
    while not network.members["b"].services.faults():
        network["a"].send(did("b"), Note("hello"))
        await asyncio.sleep(1)
    assert "carry only fleet records" in network.members["b"].services.faults()[0]
    reading, fleet_record = await network.record_readings("b", 1), await network.write("a")
    await asyncio.sleep(METERED_JOURNAL_AFTER_S + 5)
    assert (network.holders(reading), network.holders(fleet_record)) == ("b", "ab")

    await asyncio.sleep(DAY_S / 2)
    await network.members["b"].stop()
    network.members["b"].start()
    await asyncio.sleep(DAY_S)
    assert network.links_of("b") == "" and "are closed" in network.members["b"].services.faults()[0]
    assert 0.1 * MB <= meters["b"].usage().allowance_bytes < 0.25 * MB

    network.members["b"].clock.error_ms = 31 * DAY_S * 1000
    await asyncio.sleep(700)
    assert (network.holders(reading), network.members["b"].services.faults()) == ("ab", [])


@virtually
async def test_metered_link_is_given_up_while_a_free_way_exists_and_used_when_none_does():
    network, _ = await remote_site(["ab", "bc", "ca"])
    await asyncio.sleep(600)
    assert network.links_of("b") == "c"
    await network.members["c"].lose_power()
    await asyncio.sleep(60)
    assert network.links_of("b") == "a"


@virtually
async def test_metered_link_is_given_up_even_if_peers_names_it_and_so_is_one_that_peers_leaves_out():
    network, _ = await remote_site(["ab", "bc", "cd", "da", "ac"])
    for node, peer in ("ad", "dc", "cb"):
        await network.configure("a", node, PEERS, peer)
    await network.configure("a", "b", PEERS, "a")
    await asyncio.sleep(300)
    assert [network.links_of(node) for node in "abcd"] == ["d", "c", "bd", "ac"]


@virtually
async def test_unset_clock_that_runs_ahead_neither_sticks_nor_hides_what_was_spent():
    network, meters = await remote_site()
    node = network.members["b"]
    today_ms = node.clock.wall_ms()

    async def believe(time_ms, is_set):
        node.services.ledger.stamp = lambda: Stamp(time_ms, 0 if is_set else 7)
        await asyncio.sleep(700)

    await believe(today_ms + 40 * DAY_S * 1000, is_set=False)
    meters["b"].spend(5 * MB)
    await believe(today_ms, is_set=True)
    assert meters["b"].usage().month == month_of(today_ms) and meters["b"].usage().allowance_bytes > 5 * MB
    await node.stop()
    node.start()
    await believe(0, is_set=False)
    assert meters["b"].usage().month == month_of(today_ms) and meters["b"].usage().allowance_bytes > 5 * MB
