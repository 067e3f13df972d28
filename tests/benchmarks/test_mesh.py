"""The mesh benchmark counts what it should, and real nodes lose nothing on a small grid. Never how fast."""

import json
import random
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import pytest

from agent_neo.mesh.link import ANSWER_S, PING_AFTER_S
from benchmarks.mesh import scenes
from benchmarks.mesh.fleet import running
from benchmarks.mesh.grid import Grid, address_of
from benchmarks.mesh.mailbox import BenchmarkEnd, NodeEnd
from benchmarks.mesh.network import Network, sent_bytes_in, what_is_missing
from benchmarks.mesh.scenes import FULL, QUICK, Findings
from benchmarks.mesh.sides import COMPRESSING_ZENOH, FLOOD, NEO, ZENOH
from benchmarks.mesh.tables import Tables
from benchmarks.mesh.tally import MESSAGE_BYTES, Message, Tally, count_corrupt, schedule, tally
from tests.needs import REPO, missing

MESSAGES = [Message(0, b"first", 10.0), Message(1, b"second", 11.0)]
FRAME_HEADERS_BYTES = 14 + 20 + 8  # Ethernet, IPv4 and UDP


@pytest.fixture
def namespaces():
    if lacking := what_is_missing():
        missing(lacking)


def reached(start, links):
    nodes = {start}
    while more := {node for link in links if nodes & set(link) for node in link} - nodes:
        nodes |= more
    return nodes


@pytest.mark.parametrize(("grid", "links"), [(Grid(2, 2), 4), (Grid(2, 3), 7), (Grid(4, 4), 24)])
def test_a_grid_has_a_spanning_tree_and_two_halves_and_outlives_its_middle(grid, links):
    assert len(set(grid.links)) == links
    assert len(grid.tree) == len(grid.nodes) - 1 and reached(0, grid.tree) == set(grid.nodes)
    left = reached(0, set(grid.links) - set(grid.divide))
    assert left == {node for node in grid.nodes if node % grid.columns < grid.columns // 2}
    living = set(grid.nodes) - {grid.middle}
    assert reached(min(living), set(grid.links) - set(grid.links_of(grid.middle))) == living


def test_a_seed_gives_the_same_incompressible_work_at_the_same_times():
    planned = schedule(random.Random(1), range(4), every_s=2.0, rounds=5)
    assert planned == schedule(random.Random(1), range(4), every_s=2.0, rounds=5)
    assert sorted((when_s // 2, author) for when_s, author, _ in planned) == [
        (turn, author) for turn in range(5) for author in range(4)
    ]
    payloads = b"".join(payload for _, _, payload in planned)
    assert len(zlib.compress(payloads, 9)) >= len(payloads) == 20 * MESSAGE_BYTES


def test_a_message_is_due_at_every_node_but_its_author():
    count = tally(MESSAGES, {0: {b"first": 10.0}, 1: {b"first": 10.5}, 2: {b"first": 12.0, b"second": 12.0}})
    assert (count.delays_s, count.missing, count.last_arrival_s) == ([0.5, 1.0, 2.0], [(1, 0)], 12.0)
    assert (count.delivered_pct, count.delay_s(0.5), count.delay_s(0.99)) == (75, 1.0, 2.0)


def test_a_dead_node_is_owed_nothing_and_owes_nothing():
    count = tally(MESSAGES, {1: {}, 2: {b"second": 12.0}})
    assert (count.delivered, count.missing) == (1, [])


def test_a_changed_payload_is_both_missing_and_corrupt():
    arrivals = {0: {b"second": 12.0}, 1: {b"firsT": 12.0}}
    assert tally(MESSAGES, arrivals).missing == [(0, 1)]
    assert count_corrupt(MESSAGES, arrivals) == 1


def test_one_loss_among_many_does_not_read_as_all_delivered():
    assert Tally([0.1] * 99_999, [(0, 1)], 0.0).delivered_pct == 99.9


def test_a_copy_or_half_a_line_is_no_delivery(tmp_path):
    ours, nodes = BenchmarkEnd(tmp_path), NodeEnd(tmp_path)
    nodes.received(b"once")
    ours.collect()
    first = dict(ours.arrivals_s)
    nodes.received(b"once")
    with (tmp_path / "events").open("ab", buffering=0) as events:
        events.write(b"7.5 ab")
        ours.collect()
        assert ours.arrivals_s == first and list(first) == [b"once"]
        events.write(b"cd\n")
    ours.collect()
    assert ours.arrivals_s == first | {b"\xab\xcd": 7.5}


def test_only_bytes_sent_to_neighbours_are_counted():
    statistics = """Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop
    lo: 9000 9 0 0 0 0 0 0 9000 9 0 0 0 0 0 0
   to1: 7000 7 0 0 0 0 0 0 120 2 0 0 0 0 0 0
  to12:123456789 7 0 0 0 0 0 0 3 1 0 0 0 0 0 0
"""
    assert sent_bytes_in(statistics) == 123


def test_each_goal_is_judged_against_its_own_peer_and_zenohs_better_setting():
    steady, catching_up = ("Steady, 0% loss", "bytes"), ("Catching up, 0% loss", "bytes")
    findings = {
        NEO.name: Findings({steady: 400, catching_up: 100}),
        ZENOH.name: Findings({steady: 500, catching_up: 900}),
        COMPRESSING_ZENOH.name: Findings({catching_up: 300}),
        FLOOD.name: Findings({steady: 700}),
    }
    rows = Tables(findings, [0]).report().rows
    assert [(row.ratio, row.verdict) for row in rows] == [(1.25, "met"), (1.75, "short"), (3, "short")]


@pytest.mark.parametrize(("loser", "is_void"), [(NEO, True), (FLOOD, False)])
def test_only_our_own_losses_void_a_report(loser, is_void):
    found = Findings()
    found.note("Death, 0% loss", Tally([0.1], [(2, 3)], 0.0))
    report = Tables({loser.name: found}, [0]).report()
    assert "50.0 %" in report.as_markdown()
    assert bool(report.faults) == is_void


@pytest.mark.parametrize("plan", [FULL, QUICK])
def test_an_outage_outlasts_the_keep_alive(plan):
    assert plan.outage_s > 1.1 * PING_AFTER_S + ANSWER_S


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_pct", "cut", "arrives"), [(0, [], True), (100, [], False), (0, [(0, 1)], False)]
)
def test_the_wire_counts_each_frame_once_whether_or_not_it_arrives(namespaces, loss_pct, cut, arrives):
    """A datagram that arrives at a closed port earns an ICMP error, which quotes it."""
    send = f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(100), ({address_of(1)!r}, 9))"
    with closing(Network(Grid(1, 2))) as network:
        network.build()
        network.renew(1)
        network.set_loss(loss_pct)
        network.cut(cut)
        subprocess.run(network.inside(0, [sys.executable, "-c", send]), check=True)
        frame_bytes = FRAME_HEADERS_BYTES + 100
        assert network.sent_bytes() == frame_bytes + arrives * (frame_bytes + 20 + 8)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", scenes.FAULTS)
def test_every_message_arrives_despite_loss_and_a_fault(namespaces, tmp_path, fault):
    found, plan = Findings(), QUICK
    if fault == "death":  # the living have another way round, and must not need the keep-alive to find it
        plan = replace(plan, outage_s=8)
    with running(NEO, Grid(2, 2), tmp_path, seed=0) as fleet:
        scenes.suffer(fleet, plan, found, fault, loss_pct=20)
        assert (found.losses, fleet.count_corrupt()) == ([], 0)
        assert found.checked
        assert len(fleet.servers) == (3 if fault == "death" else 4)
    if fault == "partition":
        assert any("Lost the link" in log.read_text() for log in tmp_path.rglob("*.log"))


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_command_runs_every_side(namespaces):
    if not find_spec("zenoh"):
        missing("Zenoh (`make .venv/.bench-installed`)")
    options = ["--quick", "--json", "--grid", "2x2", "--loss", "0", "--measures", "sparse", "catch-up"]
    command = [sys.executable, "-m", "benchmarks.mesh", *options]
    report = json.loads(subprocess.run(command, cwd=REPO, stdout=subprocess.PIPE, check=True).stdout)
    sparse, catching_up = report["rows"][0], report["rows"][-1]
    assert len(sparse["peers"]) == 3 and min(sparse["ours"], *sparse["peers"].values()) > MESSAGE_BYTES
    assert catching_up["measure"].startswith("Catching up") and catching_up["ratio"]
