import asyncio

from agent_neo.mesh.dialing import Dialing
from tests.mesh.network import Network, did, virtually


def waits_between_failures(dialing, failures, **options):
    now_s, waits = 0.0, []
    for _ in range(failures):
        dialing.failed("a", now_s, "no answer", **options)
        assert dialing.in_turn(dialing.due_s("a") - 0.1, "a") == []
        waits.append(dialing.due_s("a") - now_s)
        now_s = dialing.due_s("a")
    return waits


def test_wait_doubles_with_each_failure_up_to_half_a_minute_or_on_a_metered_link_six_hours():
    assert waits_between_failures(Dialing(), 8) == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert waits_between_failures(Dialing(), 20, is_metered=True)[-2:] == [6 * 3600] * 2


def test_only_a_link_that_lasts_clears_the_backoff():
    dialing = Dialing()
    waits_between_failures(dialing, 3)
    dialing.succeeded("a")
    dialing.link_ended("a", 100, lasted_s=1)
    assert (dialing.failures, dialing.due_s("a")) == ({}, 104)
    dialing.link_ended("a", 500, lasted_s=300)
    assert dialing.due_s("a") == 500.5


def test_nodes_that_failed_go_last_and_take_turns():
    dialing = Dialing()
    dialing.failed("a", 2, "no answer")
    dialing.failed("b", 1, "no answer")
    dialing.under_way.add("d")
    assert dialing.in_turn(10, "abcd") == ["c", "b", "a"]


@virtually
async def test_lone_node_finds_the_one_that_is_awake_among_a_hundred():
    sleepers = [f"asleep-{number}" for number in range(100)]
    network = Network([*(("a", name) for name in sleepers), ("b", sleepers[0])])
    network.radio.paths[did("a")][did("b")] = network.radio.paths[did("a")][did(sleepers[0])]
    for node in "ba":
        network.members[node].start()
    await asyncio.sleep(45)
    assert network.links_of("a") == "b"
