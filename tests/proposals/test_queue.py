import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.proposals.queue import (
    Decided,
    Proposal,
    ProposalQueue,
    Proposed,
    Voted,
    decide,
    proposal_id,
    propose,
)
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import PROPOSAL_CHARS_MAX
from tests.ledger.history import History

DECISIONS = ["accepted", "rejected", "done"]


def add(history, text):
    return proposal_id(history.write("ridge", Proposed(text)))


def listed(history, batches=None):
    return [(p.text, p.status, p.votes) for p in history.fold(ProposalQueue(), batches).proposals()]


def test_owner_has_one_vote_however_many_its_hosts():
    history = History()
    history.enroll("ada", tablet="host")
    vent = add(history, "vent")
    for host in ("laptop", "laptop", "tablet", "desktop"):
        history.write(host, Voted(vent))
    assert listed(history) == [("vent", "proposed", 2)]


def test_node_may_propose_but_neither_vote_nor_decide():
    history = History()
    vent = add(history, "vent")
    history.write("ridge", Voted(vent), Decided(vent, "accepted"))
    assert listed(history) == [("vent", "proposed", 0)]


def test_open_proposals_come_first_and_then_the_most_voted():
    history = History()
    closed, _, wanted = (add(history, text) for text in ("closed", "ignored", "wanted"))
    history.write("laptop", Voted(closed), Voted(wanted), Decided(closed, "accepted"))
    assert [text for text, _, _ in listed(history)] == ["wanted", "ignored", "closed"]


@pytest.mark.parametrize(("loser", "winner"), [("accepted", "rejected"), ("rejected", "done")])
@pytest.mark.parametrize("step", [1, -1])
def test_decisions_made_apart_resolve_to_the_safer_unless_it_is_done(loser, winner, step):
    history = History()
    vent = add(history, "vent")
    for host, decision in [("laptop", loser), ("desktop", winner)][::step]:
        history.write(host, Decided(vent, decision))
    assert listed(history) == [("vent", winner, 0)]


def test_vote_and_decision_after_a_revocation_are_undone():
    history = History()
    vent, revocation = add(history, "vent"), history.revocation("desktop")
    history.write("desktop", Voted(vent), Decided(vent, "accepted"))
    history.write("bob", revocation)
    assert listed(history) == [("vent", "proposed", 0)]


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_every_arrival_order_gives_the_same_queue(random):
    history = History()
    refs = [history.write(author, Proposed(author)) for author in ("ridge", "barn", "laptop", "desktop")]
    for ref in random.choices(refs, k=6):
        answers = [Voted(proposal_id(ref)), Decided(proposal_id(ref), random.choice(DECISIONS))]
        history.write(random.choice(["laptop", "desktop"]), random.choice(answers), after=[ref])
    assert len(listed(history)) == 4
    assert listed(history, history.shuffled(random)) == listed(history)


@pytest.mark.parametrize(
    ("status", "allowed"),
    [("proposed", DECISIONS[:2]), ("accepted", DECISIONS[1:]), ("rejected", []), ("done", [])],
)
def test_decision_must_follow_from_the_status(status, allowed):
    proposal = Proposal("abc", None, "vent", status, 0)
    for decision in DECISIONS:
        if decision in allowed:
            assert decide(proposal, decision, "anyone") == Decided("abc", decision)
        else:
            with pytest.raises(NeoError, match=f"abc is {status}"):
                decide(proposal, decision, "anyone")


def test_longest_proposal_is_counted_in_characters_and_folds():
    history, text = History(), "é" * PROPOSAL_CHARS_MAX
    history.write("laptop", propose(f" {text}\n"))
    assert listed(history) == [(text, "proposed", 0)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(" \n", "has 0"), ("x" * (PROPOSAL_CHARS_MAX + 1), "has 2001"), ("caf\udce9", "not UTF-8")],
    ids=["blank", "long", "latin-1"],
)
def test_text_that_cannot_be_kept_as_typed_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        propose(text)
