import asyncio
from itertools import pairwise

import pytest
from hypothesis import given, settings
from msgspec import Raw
from msgspec.structs import replace

from agent_neo.identity.signed import Signed
from agent_neo.mesh import chart
from agent_neo.mesh.replays import Replays
from agent_neo.mesh.signal import Directed, Lane, Near, Signal
from agent_neo.runtime.codec import encode
from agent_neo.runtime.limits import SIGNALS_REMEMBERED_MAX
from tests.mesh.network import Network, Note, did, graphs, key, virtually


def signal(network, author, to, purpose="signal"):
    content = encode(Near(Note.kind, Raw(encode(Note("hello")))))
    return Signed.by(
        key(author), purpose, Signal("", 1, 1, did(to), network[to].statuses.boot, False, content)
    )


async def send(network, sender, to, text="hello"):
    """The members that it passes, in order."""
    network.packets.clear()
    network[sender].send(network[to].me, Note(text))
    await asyncio.sleep(0.5)
    return "".join(receiver for _, receiver, kind, _ in network.packets if kind in ("relayed", Note.kind))


def hops_from(start, links):
    hops = {start: 0}
    for far in range(len(links)):
        hops |= {other: far + 1 for one, other in links if hops.get(one) == far and other not in hops}
    return hops


@settings(max_examples=6)
@given(graphs())
@virtually
async def test_signal_reaches_its_addressee_alone_by_a_shortest_route(links):
    network = await Network.running(links)
    held = [(one, other) for one in network.nodes for other in network.links_of(one)]
    assert {node: len(await send(network, "a", node, node)) for node in network.nodes} == hops_from("a", held)
    assert network.notes == {node: [("a", node)] for node in network.nodes}


@virtually
async def test_route_goes_by_mains_relays_and_round_a_cut():
    network = await Network.running(["ab", "bd", "ac", "cd"], mains="c")
    assert await send(network, "a", "d") == "cd"
    network.wall("cd")
    await asyncio.sleep(45)
    assert await send(network, "a", "d") == "bd"


@virtually
async def test_host_gets_replies_until_the_way_back_breaks():
    network = await Network.running(["ab", "bc"])
    await network.visit("a")
    assert (await send(network, "host", "c"), await send(network, "c", "host")) == ("abc", "bahost")
    await network.members["a"].stop()
    await asyncio.sleep(1)
    assert not network["c"].reaches(network["host"].me)


@virtually
async def test_no_route_is_longer_than_the_hop_limit(monkeypatch):
    monkeypatch.setattr(chart, "HOPS_MAX", 3)
    network = await Network.running(list(pairwise("abcde")))
    assert (await send(network, "a", "d"), await send(network, "a", "e")) == ("bcd", "")


@virtually
async def test_another_owners_relay_sees_no_plaintext_of_signals_blobs_or_journals():
    network = await Network.running(["ax", "xb"], others="x")
    secret = "the nest is by the old oak"
    cid = network.members["a"].services.blobs.put(secret.encode())
    network["a"].send(did("b"), Note(secret))
    ref = await network.record_readings("a", 1)
    assert await network["b"].transfer.read(cid, [did("a")]) == secret.encode()
    await asyncio.sleep(5)

    assert (network.notes["b"], network.holders(ref)) == ([("a", secret)], "ab")
    seen = b"".join(data for _, receiver, _, data in network.packets if receiver == "x")
    assert network.count("relayed") >= 12
    assert not any(word in seen for word in (b"oak", b"ledger.runs", cid.encode(), ref.log.epoch.encode()))


@virtually
async def test_host_relays_nothing():
    network = await Network.running(["ac", "bd"])
    await network.visit("a", "b")
    packet = Directed(signal(network, "a", "b"), Lane.PROMPT, (did("b"),), ())
    network["a"].links.transmit(network["host"].me, encode(packet), Lane.PROMPT)
    await asyncio.sleep(1)
    assert not network.notes


@pytest.mark.parametrize(
    ("make", "is_taken"),
    [
        (lambda n: signal(n, "a", "c"), True),
        (lambda n: replace(signal(n, "b", "c"), author=did("a")), False),
        (lambda n: replace(signal(n, "a", "b"), payload=signal(n, "a", "c").payload), False),
        (lambda n: signal(n, "a", "c", purpose="status"), False),
        (lambda n: signal(n, "a", "b"), False),
    ],
    ids=["sound", "forged", "readdressed", "signed for another purpose", "misaddressed"],
)
@virtually
async def test_forged_or_misaddressed_signal_is_refused_and_only_its_bringer_is_blamed(make, is_taken):
    network = await Network.running(["ab", "bc"])
    network["a"].links.transmit(did("b"), encode(Directed(make(network), Lane.PROMPT, (did("c"),), ())), 1)
    await asyncio.sleep(1)
    assert bool(network.notes) == is_taken == (network["b"].links.conduct.faults_of(did("a")) == 0)
    assert network["c"].links.conduct.faults_of(did("b")) == 0


@virtually
async def test_m3_echo_of_a_signal_is_acted_on_once_and_counted_even_after_a_restart():
    network = await Network.running(["ab", "bc"])
    await send(network, "a", "c")
    echo = next(data for _, receiver, kind, data in network.packets if (receiver, kind) == ("c", "relayed"))
    before = network["c"].duplicates
    for _ in range(5):
        network["b"].links.transmit(did("c"), echo, Lane.PROMPT)
    await asyncio.sleep(1)
    assert network["c"].duplicates == before + 5

    await network.members["c"].stop()
    network.members["c"].start()
    await asyncio.sleep(5)
    network["b"].links.transmit(did("c"), echo, Lane.PROMPT)
    await send(network, "a", "c", "again")
    assert network.notes["c"] == [("a", "hello"), ("a", "again")]


def test_signal_may_be_overtaken_but_one_too_old_to_check_is_refused():
    replays = Replays()
    assert [replays.is_fresh("a", 1, number) for number in (5, 3, 5, 3)] == [True, True, False, False]
    assert all(replays.is_fresh("a", 1, 10 + number) for number in range(SIGNALS_REMEMBERED_MAX))
    assert not replays.is_fresh("a", 1, 4)
    assert replays.is_fresh("a", 2, 4) and replays.is_fresh("b", 1, 4)


@pytest.mark.parametrize(("sender", "to"), ["ad", "da"])
@virtually
async def test_nothing_is_relayed_from_or_to_a_revoked_node(sender, to):
    network = await Network.running(list(pairwise("abcd")))
    heal = network.wall("bc")  # so that b does not know
    await network.revoke("c", "a")
    await asyncio.sleep(0.1)
    network["b"].receive = lambda peer, data: None if b"ledger." in data[:20] else receive(peer, data)
    receive = type(network["b"]).receive.__get__(network["b"])
    heal()
    await asyncio.sleep(30)
    assert network.links_of("b") == "ac"
    network["b"].links.transmit(did("c"), encode(Directed(signal(network, sender, to), 1, (did(to),), ())), 1)
    await send(network, sender, to)
    assert not network.notes
