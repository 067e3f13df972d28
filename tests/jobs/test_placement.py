import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.jobs.placement import ASK_AGAIN_S, FIRST_LEASE_INPUTS, LEASE_SILENCE_S, Placement
from agent_neo.jobs.signals import Refusal
from agent_neo.runtime.limits import LEASE_INPUTS_MAX

LOW, FORBIDDEN = Refusal("budget", "its battery is low"), Refusal("constitution", "too large")
WORKERS = ["a", "b", "willing"]
EVENTS = ["grant", "grant", "deliver", "deliver part", "decline", "refuse", "forget", "wait", "leave"]


def fresh(*pack_sizes):
    return Placement(pack_sizes, bytes(sum(pack_sizes)), first_id=1)


class Coordinator:
    """Checks each lease, and counts each result that placement lets through."""

    def __init__(self, pack_sizes, done):
        self.placement = Placement(pack_sizes, done, first_id=1)
        self.results = Counter(index for index, is_done in enumerate(done) if is_done)
        self.issued = []
        self.now_s = 0.0

    def grant(self):
        placement = self.placement
        granted = placement.grant(self.now_s, WORKERS)
        for grant in granted:
            pack = range(*placement.pack_starts[grant.pack : grant.pack + 2])
            assert grant.inputs and set(grant.inputs) <= set(pack) - set(self.results)
        leased = [index for grant in placement.grants.values() for index in grant.inputs]
        assert len(leased) == len(set(leased))
        assert all(held <= 2 for held in Counter(g.worker for g in placement.grants.values()).values())
        self.issued += granted
        return granted

    def deliver(self, grant, inputs, work_s=1.0):
        late = self.placement.deliver(grant.worker, grant.id, inputs, work_s)
        self.results.update(set(inputs) - set(late))

    def suffer(self, event, grant, work_s):
        match event:
            case "grant":
                self.grant()
            case "deliver" | "deliver part":
                self.deliver(grant, grant.inputs if event == "deliver" else grant.inputs[:1], work_s)
            case "decline" | "refuse":
                refusal = FORBIDDEN if event == "refuse" and grant.worker != "willing" else LOW
                self.placement.decline(grant.worker, grant.id, refusal, self.now_s)
            case "forget":
                self.placement.take_back(grant.worker, [grant.id])
            case "wait":
                self.wait()
            case "leave":
                self.placement.expire(self.now_s, set(WORKERS) - {grant.worker})

    def wait(self):
        self.now_s += LEASE_SILENCE_S + 1
        self.placement.expire(self.now_s, WORKERS)

    def finish(self, others):
        """One worker delivers. The others only ever answer as `others`, and slowly."""
        for _ in range(self.placement.remaining + 2 * len(WORKERS)):
            for grant in self.grant():
                if grant.worker == "willing":
                    self.deliver(grant, grant.inputs)
            self.now_s += ASK_AGAIN_S
            for grant in list(self.placement.grants.values()):
                self.suffer(others, grant, 0)


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=4),
    st.sets(st.integers(1, 120), max_size=20),
    st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(0, 99), st.floats()), min_size=10, max_size=60),
    st.sampled_from(["decline", "refuse", "forget", "wait", "leave"]),
)
def test_each_input_gets_exactly_one_result_whatever_workers_do(pack_sizes, done, events, others):
    inputs = range(sum(pack_sizes))
    coordinator = Coordinator(pack_sizes, bytes(index in done for index in inputs))
    coordinator.grant()
    for event, pick, work_s in events:  # any lease ever issued, so answers come late and twice
        coordinator.suffer(event, coordinator.issued[-pick % len(coordinator.issued)], work_s)
        assert coordinator.placement.remaining == len(inputs) - len(coordinator.results)
    coordinator.finish(others)
    assert coordinator.results == dict.fromkeys(inputs, 1)
    assert coordinator.placement.remaining == 0


@pytest.mark.parametrize("others", ["decline", "forget", "wait", "leave"])
def test_preferred_workers_that_never_deliver_cannot_keep_the_last_input_from_one_that_would(others):
    coordinator = Coordinator([1], bytes(1))
    coordinator.finish(others)
    assert [grant.worker for grant in coordinator.issued] == WORKERS


def test_worker_that_delivers_again_regains_its_place():
    placement = fresh(1, 1)
    (first,) = placement.grant(0, ["a"])
    placement.expire(0, reachable=())
    placement.deliver("a", first.id, first.inputs, 1.0)
    assert [grant.worker for grant in placement.grant(0, ["a", "b"])] == ["a"]


def test_untried_workers_get_one_small_lease_each():
    placement = fresh(200)
    assert [len(grant.inputs) for grant in placement.grant(0, WORKERS)] == [FIRST_LEASE_INPUTS] * 3
    assert placement.grant(1, WORKERS) == []


def test_few_inputs_are_shared_out_evenly():
    assert [grant.inputs for grant in fresh(6).grant(0, WORKERS)] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("each_s", "size"),
    [(1 / 16, 16), (30, 1), (0, LEASE_INPUTS_MAX), (-1, LEASE_INPUTS_MAX), (math.inf, 1), (math.nan, 1)],
)
def test_proven_worker_holds_two_leases_of_a_seconds_work_within_the_limits(each_s, size):
    placement = fresh(FIRST_LEASE_INPUTS, *[LEASE_INPUTS_MAX] * 8)
    (first,) = placement.grant(0, ["a"])
    placement.deliver("a", first.id, first.inputs, each_s * len(first.inputs))
    assert [len(grant.inputs) for grant in placement.grant(0, ["a"])] == [size, size]


@pytest.mark.parametrize(("refusal", "leases"), [(LOW, 1), (FORBIDDEN, 0)])
def test_worker_that_declined_is_asked_again_later_unless_that_is_pointless(refusal, leases):
    placement = fresh(5)
    placement.decline("a", placement.grant(0, ["a"])[0].id, refusal, 10)
    assert placement.grant(10 + ASK_AGAIN_S - 0.1, ["a"]) == []
    assert len(placement.grant(10 + ASK_AGAIN_S, ["a"])) == leases


def test_lease_lasts_while_its_own_worker_confirms_it():
    placement = fresh(5)
    (grant,) = placement.grant(0, ["a"])
    placement.confirm("a", [grant.id], 50)
    placement.confirm("b", [grant.id], 100)
    placement.take_back("b", [grant.id])
    placement.expire(50 + LEASE_SILENCE_S, WORKERS)
    assert list(placement.grants) == [grant.id]
    placement.expire(51 + LEASE_SILENCE_S, WORKERS)
    assert not placement.grants
