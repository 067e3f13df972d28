from itertools import pairwise

import pytest
from hypothesis import given, settings
from msgspec.structs import replace

from agent_neo.identity.signed import Signed
from agent_neo.mesh import router
from agent_neo.mesh.signal import Directed, Signal
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid
from tests.mesh.network import Network, Note, did, graphs, key, membership


def signal(author, to, purpose="signal"):
    return Signed.by(key(author), purpose, Signal("", did(to), Note.kind, encode(Note("hello"))))


def hops_from(start, links):
    hops, both_ways = {start: 0}, [*links, *((other, one) for one, other in links)]
    for far in range(len(links)):
        hops |= {other: far + 1 for one, other in both_ways if hops.get(one) == far and other not in hops}
    return hops


@pytest.fixture
def line():
    return Network("abc", ["ab", "bc"])


@settings(max_examples=25)
@given(graphs())
def test_signal_reaches_its_addressee_alone_by_a_shortest_route(graph):
    nodes, links = graph
    network = Network(nodes, links)
    assert {node: network.send("a", node, node) for node in nodes} == hops_from("a", links)
    assert network.heard == {node: [("a", node)] for node in nodes}


@settings(max_examples=15)
@given(graphs())
def test_each_session_of_a_host_gets_its_own_replies_from_every_node(graph):
    nodes, links = graph
    network, doors = Network(nodes, links), {"host/1": nodes[0], "host/2": nodes[-1]}
    for host, door in doors.items():
        network.boot(host)
        network.link(host, door)
        network.settle()
        for node in nodes:
            network.send(host, node)
    for host in doors:
        for node in nodes:
            network.send(node, host, host)
    for host in doors:
        assert network.heard[host] == [(node, host) for node in nodes]


def test_host_is_out_of_reach_once_the_way_back_breaks(line):
    host = line.boot("host/1").me
    line.link("host/1", "a")
    line.settle()
    line.send("host/1", "c")
    assert line["c"].route_to(host) == (did("b"), did("a"), host)
    line.cut("a", "b")
    line.settle()
    assert line["c"].route_to(host) is None


def test_signal_goes_round_a_cut():
    network = Network("abcde", pairwise("abcdea"))
    assert network.send("a", "c") == 2
    network.cut("b", "c")
    network.settle()
    assert network.send("a", "c") == 3
    assert len(network.heard["c"]) == 2


def test_no_route_is_longer_than_the_hop_limit(monkeypatch):
    monkeypatch.setattr(router, "HOPS_MAX", 3)
    network = Network("abcde", pairwise("abcde"))
    assert (network.send("a", "d"), network.send("a", "e")) == (3, 0)


def test_other_owners_node_passes_statuses_on_but_is_given_no_signal_to_relay():
    network = Network("ab", ["ax", "xb"], others_nodes="x")
    assert network.reachable_from("a") == set("abx")
    assert network.send("a", "b") == 0
    assert network.send("a", "x") == 1


def test_longer_route_through_own_nodes_is_preferred_to_another_owners():
    network = Network("abcd", ["ax", "xd", "ab", "bc", "cd"], others_nodes="x")
    network.carried.clear()
    network.send("a", "d")
    assert [receiver for receiver, _ in network.carried] == ["b", "c", "d"]


def test_host_relays_nothing():
    network = Network("ab")
    host = network.boot("host/1")
    for node in "ab":
        network.link("host/1", node)
    network.settle()
    host.receive(did("a"), encode(Directed(signal("a", "b"), (did("b"),), ())))
    assert network.settle() == 0


@pytest.mark.parametrize(
    "bad",
    [
        replace(signal("b", "c"), author=did("a")),
        replace(signal("a", "b"), payload=signal("a", "c").payload),
        signal("a", "c", purpose="status"),
        signal("a", "b"),
    ],
    ids=["forged", "readdressed", "signed for another purpose", "misaddressed"],
)
def test_forged_or_misaddressed_signal_is_refused(line, bad):
    with pytest.raises(Invalid):
        line["c"].receive(did("b"), encode(Directed(bad, (), (did("b"),))))
    assert not line.heard


@pytest.mark.parametrize("data", [b"", b"\xc1", encode([7]), encode(Directed(signal("a", "b"), (), ()))[:-1]])
def test_malformed_packet_is_refused(line, data):
    with pytest.raises(Invalid):
        line["b"].receive(did("a"), data)


@pytest.mark.parametrize("knows", ["b", "c"])
@pytest.mark.parametrize(("sender", "to"), ["ad", "da"])
def test_relay_that_knows_of_a_revocation_carries_nothing_from_or_to_that_node(knows, sender, to):
    network = Network("abcd", pairwise("abcd"))
    network[sender].send(did(to), Note("under way"))
    network[knows].set_membership(membership("abcd", revoked="a"))
    network.settle()
    assert not network.heard


@pytest.mark.parametrize("revoked", ["a", "b"])
def test_revoked_node_is_neither_heard_nor_addressed(line, revoked):
    line["c"].set_membership(membership("abc", revoked=revoked))
    line.send(revoked, "c")
    line.send("c", revoked)
    assert not line.heard


def test_newcomer_is_heard_by_its_neighbour_but_not_relayed(line):
    line.boot("new")
    line.link("new", "b")
    line.send("new", "b")
    line["b"].receive(did("new"), encode(Directed(signal("new", "c"), (did("c"),), ())))
    assert line.settle() == 0
    line["c"].receive(did("b"), encode(Directed(signal("new", "c"), (), (did("b"),))))
    assert line.heard == {"b": [("new", "hello")]}
