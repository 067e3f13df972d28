import asyncio
import random
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.settings import PAUSED
from agent_neo.mesh.replication import COMPARE_EVERY_S
from agent_neo.mesh.settings import KEEP_ALL
from agent_neo.mesh.signal import Lane
from agent_neo.mesh.tree import GRAFT_AFTER_S, NOTICE_AFTER_S, PUSH_PATIENCE_S
from agent_neo.proposals.queue import Proposed
from agent_neo.runtime.limits import MIB
from tests.mesh.network import Network, did, graphs, grid, virtually

GRID = "abcdefghi"


async def with_a_tree(links, **options):
    network = await Network.running(links, **options)
    await network.write("a")
    await asyncio.sleep(20)
    network.packets.clear()
    return network


def lazy_links(network):
    return [(a, b) for a in network.nodes for b in network.links_of(a) if did(b) not in network[a].tree.eager]


@virtually
async def test_once_the_tree_stands_each_record_crosses_one_link_for_each_node():
    network = await with_a_tree(grid(3, 3))
    refs = [await network.write(node) for node in GRID]
    await asyncio.sleep(20)
    assert [network.holders(ref) for ref in refs] == [GRID] * 9
    assert (network.count("ledger.push"), network.count("ledger.pull")) == (9 * 8, 0)
    assert network.count("tree.notices") > 0


@virtually
async def test_all_nodes_writing_at_once_do_not_tear_the_tree_apart():
    network = await Network.running(grid(3, 3))
    for second in range(40):
        if second == 20:
            network.packets.clear()
        refs = await asyncio.gather(*map(network.write, GRID))
        await asyncio.sleep(1)
    assert network.count("ledger.push") < 1.05 * 20 * 9 * 8
    await asyncio.sleep(8 * PUSH_PATIENCE_S)  # the longest path in a tree of nine
    assert [network.holders(ref) for ref in refs] == [GRID] * 9
    assert network.count("tree.graft") == 0


@virtually
async def test_records_written_together_travel_under_one_signature():
    network = await with_a_tree(["ab", "bc"])
    refs = await asyncio.gather(*(network.write("a") for _ in range(30)))
    await asyncio.sleep(2)
    assert (network.holders(refs[-1]), network.count("ledger.push")) == ("abc", 2)


@virtually
async def test_notice_mends_the_tree_before_a_silent_link_is_given_up():
    network = await with_a_tree(["ab", "bc", "cd", "da"])
    (one, other), _ = lazy_links(network)
    network.wall((one, next(node for node in network.links_of(one) if node != other)))
    ref = await network.write(one)
    await asyncio.sleep(NOTICE_AFTER_S + GRAFT_AFTER_S[1] + 1)
    assert network.holders(ref) == "abcd"
    assert len(network.links_of(one)) == 2


@virtually
async def test_m8_node_behind_one_neighbour_gets_what_gossip_lost_by_comparing():
    network = await with_a_tree(["ab", "bc", "ac", "cd"])
    ref = await network.write("a")
    await asyncio.sleep(1)
    assert network.holders(ref) == "abcd"

    handle, network["d"].receive = network["d"].receive, lambda peer, packet: None
    ref = await network.write("a")
    await asyncio.sleep(30)
    network["d"].receive = handle
    assert network.holders(ref) == "abc"
    await asyncio.sleep(COMPARE_EVERY_S)
    assert network.holders(ref) == "abcd"


@virtually
async def test_m7_late_copies_are_not_forwarded_and_the_mesh_falls_quiet():
    names = "abcdefghijkl"
    network = await Network.running(list(combinations(names, 2)))
    ref = await network.write("a")
    await asyncio.sleep(30)
    pushes = [packet for packet in network.packets if packet[2] == "ledger.push"]
    assert network.holders(ref) == names
    assert len({packet[:2] for packet in pushes}) == len(pushes)
    for _ in range(50):
        await network.write("a")
    await asyncio.sleep(30)

    network.packets.clear()
    pushes = [push for push in pushes if push[1] in network.links_of(push[0])]
    duplicates = sum(network[name].duplicates for name in names)
    for sender, receiver, _, data in pushes:
        network[sender].links.transmit(did(receiver), data, Lane.PROMPT)
    await asyncio.sleep(30)
    assert [kind for _, _, kind, _ in network.packets] == ["ledger.push"] * len(pushes)
    assert sum(network[name].duplicates for name in names) == duplicates + len(pushes)


@virtually
async def test_pause_is_flooded_and_overtakes_a_blob_on_a_slow_link():
    network = await with_a_tree(["ab", "bc", "ca"], bytes_a_second=20_000)
    cid = network.members["a"].services.blobs.put(random.Random(0).randbytes(3 * MIB))
    fetches = [asyncio.create_task(network[name].transfer.fetch(cid, [did("a")])) for name in "bc"]
    await asyncio.sleep(10)
    a = network.members["a"].services
    ref = await network.write("a", a.settings.change(PAUSED, a.mesh.member, "true"))
    await asyncio.sleep(1.5)
    assert network.holders(ref) == "abc"
    assert network.count("ledger.push") == 4 and not any(fetch.done() for fetch in fetches)

    await asyncio.gather(*fetches)  # each block takes longer than its timeout, but is seen to be coming
    assert len(network.members["b"].services.blobs.read(cid)) == 3 * MIB


@virtually
async def test_both_sides_of_a_partition_work_on_and_then_exchange_only_the_difference():
    network = await with_a_tree(grid(3, 2))
    for node in "abcdef":
        await network.write(node, *[Proposed(f"old {number}") for number in range(300)])
    await asyncio.sleep(20)
    heal = network.wall("bc", "ef")
    await asyncio.sleep(60)
    left, right = await network.write("a"), await network.write("f")
    await asyncio.sleep(20)
    assert (network.holders(left), network.holders(right)) == ("abde", "cf")
    assert (network.reachable_from("a"), network.reachable_from("f")) == ("abde", "cf")

    network.packets.clear()
    heal()
    await asyncio.sleep(60)
    assert network.holders(left) == network.holders(right) == network.reachable_from("a") == "abcdef"
    assert sum(len(data) for _, _, kind, data in network.packets if kind == "ledger.runs") < 1500


@virtually
async def test_journal_is_pushed_to_two_keepers_and_reaches_a_far_node_that_keeps_all():
    network = await Network.running(["ab", "ac", "ad", "de", "ef"])
    await network.configure("a", "f", KEEP_ALL, "true")
    await asyncio.sleep(5)
    ref = await network.record_readings("a", 10)
    await asyncio.sleep(5)
    assert len(network.holders(ref)) == 4 and network.holders(ref).endswith("f")
    assert "e" not in network.holders(ref) and network.count("ledger.pull") == 0


@virtually
async def test_month_of_readings_is_caught_up_in_a_few_bytes_each():
    network = await Network.running(["ab"])
    await network.members["b"].stop()
    for _ in range(200):
        ref = await network.record_readings("a", 50)
    network.members["b"].start()
    assert await network.bytes_during(15) < 10_000 * 3
    assert network.holders(ref) == "ab"


@virtually
async def test_idle_link_costs_under_20_bytes_a_second():
    network = await Network.running(["ab"])
    assert await network.bytes_during(3600) < 20 * 3600
    assert network.links_of("a") == "b"


@settings(max_examples=8)
@given(graphs(), st.randoms(use_true_random=True))
@virtually
async def test_every_record_and_status_reaches_everyone_after_any_run_of_faults(links, draw):
    network, refs, heals = await Network.running(links, loss=draw.choice([0, 0.2])), [], []
    for _ in range(25):
        member = network.members[draw.choice(network.nodes)]
        match (
            draw.choice(["write", "write", "write", "cut", "heal", "stop", "crash"]) if member.is_up else ""
        ):
            case "write":
                refs.append(await network.write(member.name))
            case "cut":
                heals.append(network.wall(draw.choice(links)))
            case "heal" if heals:
                heals.pop(0)()
            case "stop":
                await member.stop()
            case "crash":
                await member.lose_power()
            case "":
                member.start()
        await asyncio.sleep(draw.choice([0, 0.02, 3, 40]))
    for heal in heals:
        heal()
    for name in network.nodes:
        network.members[name].is_up or network.members[name].start()
    await asyncio.sleep(150)

    everyone = "".join(network.nodes)
    assert {network.holders(ref) for ref in refs} <= {everyone}
    latest = {did(name): network[name].statuses.heard[did(name)] for name in everyone}
    for name in everyone:
        assert (network.reachable_from(name), network[name].statuses.heard) == (everyone, latest)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@virtually
async def test_busy_grid_settles_on_one_tree_with_no_repair(seed):
    network, draw = await Network.running(grid(4, 4)), random.Random(seed)

    async def write(node, after_s):
        await asyncio.sleep(after_s)
        return await network.write(node)

    refs = await asyncio.gather(
        *(write(node, second + draw.random()) for node in network.nodes for second in range(20))
    )
    await asyncio.sleep(8)
    assert {len(network.holders(ref)) for ref in refs} == {16}
    assert len(lazy_links(network)) == 2 * (24 - 15) and network.count("ledger.pull") == 0
