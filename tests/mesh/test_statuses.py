from contextlib import suppress
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.identity.signed import Signed
from agent_neo.mesh.signal import Status, Statuses
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import STATUS_BYTES_MAX
from tests.mesh.network import Network, did, graphs, key, membership

SEEDS = st.integers(0, 1000)


def status_by(name, report, version=99):
    return Signed.by(key(name), "status", Status(version, (), report))


@settings(max_examples=25)
@given(graphs(), SEEDS)
def test_every_node_learns_every_status(graph, seed):
    nodes, links = graph
    network = Network(nodes, links, seed=seed)
    for node in nodes:
        assert network.reports_at(node) == {name: name.encode() for name in nodes}
        assert network.reachable_from(node) == set(nodes)


@settings(max_examples=25)
@given(graphs(), SEEDS)
def test_new_status_crosses_each_link_at_most_once_each_way_and_never_goes_straight_back(graph, seed):
    nodes, links = graph
    network = Network(nodes, links, seed=seed)
    network["a"].publish(b"news")
    assert network.settle() == 2 * len(links) - (len(nodes) - 1)
    assert {network.reports_at(node)["a"] for node in nodes} == {b"news"}


@settings(max_examples=40)
@given(st.data(), SEEDS)
def test_statuses_agree_after_any_run_of_cuts_and_restarts(data, seed):
    nodes = "abcd"
    pairs = list(combinations(nodes, 2))
    network, up, latest = Network(nodes, seed=seed), set(), {node: node.encode() for node in nodes}
    events = st.tuples(st.sampled_from(["toggle", "toggle", "publish", "restart"]), st.sampled_from(pairs))
    for number, (event, pair) in enumerate(data.draw(st.lists(events, min_size=5, max_size=20))):
        if event == "toggle":
            (network.cut if pair in up else network.link)(*pair)
            up ^= {pair}
        else:
            node = pair[0]
            if event == "restart":
                network.boot(node)
                up = {link for link in up if node not in link}
            latest[node] = b"%d" % number
            network[node].publish(latest[node])
        for _ in range(data.draw(st.integers(0, 12))):
            network.step()
    for pair in sorted({("a", "b"), ("b", "c"), ("c", "d")} - up):
        network.link(*pair)
    network.settle()
    for node in nodes:
        assert network.reports_at(node) == latest
        assert network.reachable_from(node) == set(nodes)


@pytest.mark.parametrize("links_before_it_reports", [False, True])
def test_restarted_nodes_status_supersedes_its_old_one(links_before_it_reports):
    network = Network("abc", ["ab", "bc"])
    for _ in range(10):
        network["a"].publish(b"old")
    network.settle()
    network.boot("a")
    network.link("a", "b")
    if links_before_it_reports:
        network.settle()
    network["a"].publish(b"new")
    network.settle()
    assert network.reports_at("c")["a"] == b"new"


@pytest.mark.parametrize(("old", "new"), [(b"x", b"y"), (b"y", b"x")])
def test_status_from_before_a_restart_loses_even_with_the_same_version(old, new):
    network = Network("abc", ["ac"])
    network["a"].publish(old)
    network.settle()
    network.boot("a").publish(new)
    network.link("a", "b")
    network["a"].publish(new)
    network.settle()
    assert network["b"].statuses[did("a")].status.version == network["c"].statuses[did("a")].status.version
    network.link("b", "c")
    network.settle()
    assert [network.reports_at(node)["a"] for node in "abc"] == [new] * 3


def test_dead_nodes_status_is_kept_but_it_is_out_of_reach():
    network = Network("abc", ["ab", "bc"])
    network.cut("b", "c")
    network.settle()
    assert network.reports_at("a")["c"] == b"c"
    assert network.reachable_from("a") == {"a", "b"}


def test_host_learns_the_fleet_in_one_packet_and_troubles_nobody_else():
    network = Network("abc", ["ab", "bc"])
    network.boot("host/1")
    network.link("host/1", "a")
    assert network.settle() == 1
    assert network.reachable_from("host/1") == set("abc")


def test_second_link_to_a_neighbour_starts_no_flood():
    network = Network("abc", ["ab", "bc"])
    network.link("a", "b")
    assert network.settle() == 2


def test_status_that_outran_its_nodes_enrolment_is_asked_for_again():
    network = Network("abc", ["ab"])
    network["a"].set_membership(membership("ab"))
    network.link("b", "c")
    network.settle()
    assert "c" not in network.reports_at("a")
    network["a"].set_membership(network.membership)
    network.settle()
    assert network.reachable_from("a") == set("abc")


def test_revoked_node_leaves_the_statuses_and_their_links():
    network = Network("abc", ["ab", "bc"])
    for node in "ab":
        network[node].set_membership(membership("abc", revoked="c"))
    network["c"].publish(b"still here")
    network.settle()
    assert set(network.reports_at("a")) == set(network.reports_at("b")) == {"a", "b"}
    assert network["a"].statuses[did("b")].status.links == (did("a"),)


@pytest.mark.parametrize(
    "bad",
    [
        replace(status_by("a", b"forged"), author=did("c")),
        status_by("c", bytes(STATUS_BYTES_MAX)),
        status_by("host", b"not a node"),
        status_by("stranger", b"not a member"),
    ],
    ids=["forged", "too large", "host", "stranger"],
)
def test_bad_status_is_dropped_and_those_beside_it_still_spread(bad):
    network = Network("abcd", ["ab", "bc"])
    packet = Statuses([status_by("a", b"before"), bad, status_by("d", b"after")])
    with suppress(Invalid):
        network["b"].receive(did("a"), encode(packet))
    network.settle()
    for node in "bc":
        assert network.reports_at(node) == {"a": b"before", "b": b"b", "c": b"c", "d": b"after"}


def test_link_that_one_end_denies_leads_nowhere():
    network = Network("abc", ["ab", "bc"])
    network["a"].receive(did("b"), encode(Statuses([status_by("c", b"with no links")])))
    assert network.reachable_from("a") == {"a", "b"}


def test_node_stops_outbidding_a_copy_of_itself_and_says_so():
    network = Network(["a", "b"], [("a", "b")])
    a, answers = network["a"], 0
    for _ in range(200):
        rivals = status_by("a", b"copy", a.statuses[did("a")].status.version + 1)
        a.receive(did("b"), encode(Statuses([rivals])))
        answers += network.settle()
    assert a.has_rival and 0 < answers < 30

    for _ in range(200):
        a.tick()
    assert network.settle() == 1 and not a.has_rival
