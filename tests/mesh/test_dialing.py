from agent_neo.mesh.dialing import Dialing
from agent_neo.mesh.links import DIAL_TIMEOUT_S
from agent_neo.runtime.limits import DIALS_MAX, LINKS_WANTED

NODES = [f"node-{number}" for number in range(300)]


def waits_between_failures(dialing, failures, now_s=0.0):
    waits = []
    for _ in range(failures):
        dialing.failed("a", failed_s := now_s, "no answer")
        while not dialing.start(now_s, ["a"], (), ()):
            now_s += 0.25
        waits.append(now_s - failed_s)
    return waits


def test_wait_doubles_with_each_failure_up_to_half_a_minute():
    assert waits_between_failures(Dialing(), 8) == [0.5, 1, 2, 4, 8, 16, 30, 30]


def test_success_clears_the_failure_and_the_backoff():
    dialing = Dialing()
    waits_between_failures(dialing, 5)
    assert dialing.failures == {"a": "no answer"}
    dialing.succeeded("a", 100)
    assert dialing.failures == {}
    assert waits_between_failures(dialing, 2, now_s=200) == [0.5, 1]


def test_link_that_drops_at_once_is_not_dialled_at_once():
    dialing = Dialing()
    dialing.succeeded("a", 10)
    assert dialing.start(10.4, ["a"], (), ()) == []
    assert dialing.start(10.5, ["a"], (), ()) == ["a"]


def test_forgetting_waits_dials_now():
    dialing = Dialing()
    dialing.failed("a", 10, "no answer")
    dialing.forget_waits()
    assert dialing.start(10, ["a"], (), ()) == ["a"]


def test_reachable_fleet_gets_only_the_wanted_links_counting_those_held_and_under_way():
    dialing = Dialing()
    assert dialing.start(0, NODES, {NODES[0]}, NODES) == NODES[1:LINKS_WANTED]
    assert dialing.start(1, NODES, {NODES[0]}, NODES) == []


def test_node_that_no_link_leads_to_is_dialled_however_many_links_there_are():
    assert Dialing().start(0, NODES, NODES[:10], NODES[:-1]) == NODES[-1:]


def test_only_so_many_dials_are_under_way():
    dialing = Dialing()
    assert dialing.start(0, NODES, (), ()) == NODES[:DIALS_MAX]
    assert dialing.start(1, NODES, (), ()) == []
    dialing.failed(NODES[0], 1, "no answer")
    assert dialing.start(1, NODES, (), ()) == [NODES[DIALS_MAX]]


def test_silent_nodes_cannot_keep_the_last_of_a_large_fleet_from_being_dialled():
    dialing, now_s = Dialing(), 0
    for _ in range(3):
        dialled = set()
        for _ in range(len(NODES) // DIALS_MAX + 1):
            started = dialing.start(now_s, NODES, (), ())
            dialled.update(started)
            now_s += DIAL_TIMEOUT_S
            for node in started:
                dialing.failed(node, now_s, "no answer")
        assert dialled == set(NODES)
