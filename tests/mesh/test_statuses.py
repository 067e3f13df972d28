import asyncio

import pytest
from msgspec.structs import replace

from agent_neo.mesh.signal import tag_of
from agent_neo.mesh.statuses import SignedStatus, Status, Told
from agent_neo.runtime.codec import encode
from agent_neo.runtime.limits import STATUS_BYTES_MAX
from tests.mesh.network import Network, did, grid, key, virtually


def status_by(name, report, version=99):
    payload = encode(Status(version, 1, (), (), False, False, report))
    return SignedStatus(tag_of(did(name)), payload, key(name).sign("status", payload))


def report_at(network, at, of):
    return network[at].statuses.heard[did(of)].status.report


@virtually
async def test_restarted_nodes_status_supersedes_its_old_one():
    network = await Network.running(["ab", "bc"])
    for _ in range(10):
        network["a"].statuses.publish(b"old")
    await asyncio.sleep(1)
    await network.members["a"].lose_power()
    network.members["a"].start()
    network["a"].statuses.publish(b"new")
    await asyncio.sleep(1)
    assert (report_at(network, "c", "a"), network.reachable_from("c")) == (b"new", "abc")


@virtually
async def test_dead_nodes_status_is_kept_but_it_is_out_of_reach_within_the_keep_alive():
    network = await Network.running(["ab", "bc"])
    network["c"].statuses.publish(b"last words")
    await asyncio.sleep(1)
    await network.members["c"].lose_power()
    await asyncio.sleep(37)
    assert (report_at(network, "a", "c"), network.reachable_from("a")) == (b"last words", "ab")


@virtually
async def test_node_that_sleeps_and_wakes_costs_its_neighbours_no_status():
    network = await Network.running(grid(3, 3))

    def versions():
        return {node: heard.rank for node, heard in network["a"].statuses.heard.items() if node != did("e")}

    before = versions()
    await network.members["e"].stop()
    await asyncio.sleep(15)
    assert network.reachable_from("a") == "abcdfghi"
    network.members["e"].start()
    await asyncio.sleep(15)
    assert (network.reachable_from("a"), network.links_of("e"), versions()) == ("abcdefghi", "bdfh", before)


@virtually
async def test_host_learns_the_fleet_from_one_node_and_troubles_nobody_else():
    network = await Network.running(["ab", "bc"])
    await network.visit("a")
    assert network.reachable_from("host") == "abc"
    assert network.count("status") == 1


@virtually
async def test_host_between_two_sides_sees_them_apart_and_carries_records_across():
    network = await Network.running(["ab", "cd"])
    ref = await network.write("b")
    await network.visit("a", "c")
    chart = network["host"].chart
    assert sorted(map(sorted, chart.sides(chart.reachable))) == sorted(
        [sorted(map(did, "ab")), sorted(map(did, "cd"))]
    )
    assert (network.holders(ref), network.reachable_from("a")) == ("abcd", "ab")


@virtually
async def test_revoked_node_leaves_the_statuses_and_their_links():
    network = await Network.running(["ab", "bc"])
    await network.revoke("a", "c")
    await asyncio.sleep(60)
    assert set(network["a"].statuses.heard) == set(network["b"].statuses.heard) == {did("a"), did("b")}
    assert network.links_of("b") == "a"


@pytest.mark.parametrize(
    "bad",
    [
        replace(status_by("a", b"forged"), author=tag_of(did("c"))),
        status_by("c", bytes(STATUS_BYTES_MAX)),
        status_by("host", b"not a node"),
        status_by("stranger", b"not a member"),
    ],
    ids=["forged", "too large", "host", "stranger"],
)
@virtually
async def test_bad_status_is_dropped_and_those_beside_it_still_spread(bad):
    network = await Network.running(["ab", "bc", "de"])
    sound = report_at(network, "b", "c")
    network["a"].send(did("b"), Told([status_by("d", b"before"), bad, status_by("e", b"after")]))
    await asyncio.sleep(1)
    for node in "bc":
        assert [report_at(network, node, of) for of in "cde"] == [sound, b"before", b"after"]
        assert len(network[node].statuses.heard) == 5


@virtually
async def test_link_that_one_end_denies_leads_nowhere():
    network = await Network.running(["ab", "bc"])
    network["b"].send(did("a"), Told([status_by("c", b"with no links")]))
    await asyncio.sleep(0.1)
    assert network.reachable_from("a") == "ab"


@virtually
async def test_node_stops_outbidding_a_copy_of_itself_and_says_so():
    network = await Network.running(["ab"])
    a = network["a"].statuses
    for number in range(200):
        network["b"].send(did("a"), Told([status_by("a", b"copy", 1000 + 2 * number)]))
        await asyncio.sleep(0.02)
    assert a.has_rival and 200 < network.count("status") < 230

    await asyncio.sleep(200)
    assert not a.has_rival and network["b"].statuses.heard[did("a")].status.version > 1398
