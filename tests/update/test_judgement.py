"""The parts of updating that are pure logic."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Enrolled, Membership
from agent_neo.ledger.record import LogId, Ref
from agent_neo.mesh.chart import Chart, Place
from agent_neo.metabolism.report import UpdateReport
from agent_neo.metabolism.schedule import DAY_S, Need
from agent_neo.proposals.queue import proposal_id
from agent_neo.update import health
from agent_neo.update.readiness import duty_in_the_way
from agent_neo.update.records import Silent, Started, Stopped, Trying, Verdict, Vitals
from agent_neo.update.release import Release
from agent_neo.update.rollouts import Rollouts, plan_waves
from agent_neo.update.sources import Sources

HOUR_S = 3600
OURS = [f"n{number}" for number in range(14)]
RELEASE = Release("b" * 59, "2", "any", 1, 1, 2)


def ref(author, seq):
    return Ref(LogId(author, "fleet", "0" * 16), seq)


def enrolled():
    ours = [Enrolled(n, "node", n, b"") for n in OURS] + [Enrolled("host", "host", "host", b"")]
    changes = {
        ref("us", seq): body for seq, body in enumerate([*ours, Enrolled("them", "owner", "them", b"")], 1)
    }
    changes |= {
        ref("them", 1): Enrolled("x", "node", "x", b""),
        ref("them", 2): Enrolled("y", "host", "y", b""),
    }
    return Membership("us", changes, bool)


MEMBERSHIP = enrolled()
START = Entry(
    ref("host", 1),
    MEMBERSHIP.members["host"],
    0,
    Started(RELEASE, 1, plan_waves(OURS[:1], OURS[1:]), (), 9, 9),
)
ID = proposal_id(START.ref)


def entries(said):
    return [
        START,
        *(Entry(ref(who, seq), MEMBERSHIP.members[who], 0, body) for seq, (who, body) in enumerate(said, 2)),
    ]


def folded(records):
    fold = Rollouts()
    for entry in records:
        fold.apply(entry)
    return fold.newest_first(MEMBERSHIP)[0]


def after(*said):
    return folded(entries(said))


def healthy(nodes):
    return [(node, Verdict(ID, "healthy")) for node in nodes]


def test_waves_widen_threefold():
    assert list(map(len, plan_waves(range(2), range(298)))) == [2, 6, 18, 54, 162, 58]


def test_a_wave_waits_for_half_of_its_nodes_and_for_all_that_have_begun():
    assert after(*healthy(OURS[1:])).open_wave == 0
    assert after(*healthy(OURS[:2])).open_wave == 1
    assert after(*healthy(OURS[:3])).open_wave == 2
    assert after(*healthy(OURS[:3]), (OURS[3], Trying(ID, ()))).open_wave == 1


def test_one_failure_among_many_halts_and_a_tenth_reverts():
    failed = [(node, Verdict(ID, "failed", "why")) for node in OURS[4:6]]
    assert after(*healthy(OURS[:4]), failed[0]).state_for("us") == "halted"
    assert after(*healthy(OURS[:4]), *failed).state_for("us") == "reverted"


@pytest.mark.parametrize("said", [("x", Verdict(ID, "failed")), ("y", Stopped(ID, reverts=True))])
def test_another_owner_stops_only_its_own_nodes(said):
    rollout = after(*healthy(OURS), said)
    assert (rollout.state_for("us"), rollout.state_for("them")) == ("done", "reverted")


@pytest.mark.parametrize(("witness", "state"), [("n1", "reverted"), ("n2", "running"), ("x", "running")])
def test_only_a_named_witness_of_the_same_owner_can_call_a_node_silent(witness, state):
    assert after(("n0", Trying(ID, ("n1", "x"))), (witness, Silent(ID, "n0"))).state_for("us") == state


def test_a_verdict_shows_that_it_was_the_witness_who_could_not_hear():
    assert after(("n0", Trying(ID, ("n1",))), ("n1", Silent(ID, "n0")), *healthy(["n0"])).open_wave == 1


NODES = st.sampled_from([*OURS[:5], "x"])
SAID = st.one_of(
    st.tuples(NODES, st.builds(Trying, st.just(ID), st.tuples(NODES))),
    st.tuples(
        NODES, st.builds(Verdict, st.just(ID), st.sampled_from(["healthy", "failed"]), st.text(max_size=2))
    ),
    st.tuples(NODES, st.builds(Silent, st.just(ID), NODES)),
    st.tuples(st.sampled_from(["host", "y"]), st.builds(Stopped, st.just(ID), st.booleans())),
)


@given(st.lists(SAID, max_size=12), st.data())
def test_every_order_gives_one_state_and_no_wave_opens_before_the_canary_is_healthy(said, data):
    def state(rollout):
        return rollout.open_wave, rollout.failures, rollout.verdicts, *map(rollout.state_for, ("us", "them"))

    rollout = after(*said)
    assert state(folded(data.draw(st.permutations(entries(said))))) == state(rollout)
    outcomes = {body.outcome for who, body in said if who == "n0" and isinstance(body, Verdict)}
    assert rollout.open_wave == 0 or outcomes == {"healthy"}


@pytest.mark.parametrize(
    ("windows", "now_s", "is_clear"),
    [
        ([], 0, True),
        ([(6 * HOUR_S, 8 * HOUR_S)], 5 * HOUR_S, True),
        ([(6 * HOUR_S, 8 * HOUR_S)], 5.9 * HOUR_S, False),
        ([(6 * HOUR_S, 8 * HOUR_S)], 7 * HOUR_S, False),
        ([(6 * HOUR_S, 8 * HOUR_S)], 8 * HOUR_S, True),
        ([(at, at + 60) for at in range(0, 90_000, 300)], 61, True),  # every five minutes
        ([(at, at + 60) for at in range(0, 90_000, 300)], 290, False),
        ([(0, 3 * DAY_S)], HOUR_S, True),  # it never stops, so no time is better
    ],
)
def test_a_switch_keeps_clear_of_duties_as_far_as_they_leave_room(windows, now_s, is_clear):
    assert (duty_in_the_way([Need("dawn", *window) for window in windows], now_s) is None) == is_clear


def test_a_sleeper_that_stops_sleeping_is_unhealthy_but_one_with_work_is_not():
    before = Vitals(span_s=3 * DAY_S, awake_s=13 * HOUR_S, idle_s=HOUR_S)
    awake = Vitals(span_s=DAY_S, awake_s=DAY_S, idle_s=20 * HOUR_S)
    assert list(health.regressions(before, awake)) == [
        "it spends energy awake with nothing to do, 83% of the time, up from 1%"
    ]
    assert list(health.regressions(before, replace(awake, idle_s=HOUR_S))) == []


def test_trouble_that_the_old_release_had_is_not_held_against_the_new():
    before = Vitals(DAY_S, DAY_S, errors=100, memory_bytes=10**8, idle_cpu=0.2, duties={"dawn": (10, 1)})
    assert (
        list(health.regressions(before, replace(before, errors=150, duties={"dawn": (2, 0), "new": (5, 0)})))
        == []
    )


@pytest.mark.parametrize(("idle", "holding", "fetchers"), [("", "", "b"), ("b", "", "c"), ("", "d", "")])
def test_of_a_site_with_several_metered_links_one_node_fetches(idle, holding, fetchers):
    links = {"a": "bcd", "b": "ac", "c": "abd", "d": "ac"}
    reports = {
        node: UpdateReport("", "", holds=node in f"a{holding}", relays=node not in idle, metered=("a",))
        for node in links
    }

    def fetches(me):
        chart = Chart(me)
        for node, linked in links.items():
            chart.put(node, Place(tuple(linked)))
        return Sources(me, chart, reports).across(lambda report: report.holds) == ["a"]

    assert "".join(node for node in "bcd" if node not in idle + holding and fetches(node)) == fetchers
