import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.membership import Enrolled, Revoked
from agent_neo.runtime.errors import Invalid, NeoError
from tests.ledger.history import History, Note, Notes, deliver, did, key

EVERYONE = {"ada", "laptop", "ridge", "bob", "desktop", "barn"}
MACHINES = {"ada": ["laptop", "ridge"], "bob": ["desktop", "barn"]}


def active(membership):
    return {member.name for member in membership.members.values() if not member.revoked}


def test_machine_belongs_to_the_owner_that_enrolled_it():
    membership = History().membership()
    assert {m.name: membership.name_of(m.owner) for m in membership.members.values()} == {
        **dict.fromkeys(["ada", "laptop", "ridge"], "ada"),
        **dict.fromkeys(["bob", "desktop", "barn"], "bob"),
    }
    assert [node.name for node in membership.nodes()] == ["barn", "ridge"]


@pytest.mark.parametrize(("sponsor", "role"), [("bob", "owner"), ("laptop", "node"), ("ridge", "node")])
def test_only_owners_enroll_and_only_the_founder_enrolls_owners(sponsor, role):
    history = History()
    history.enroll(sponsor, extra=role)
    assert active(history.membership()) == EVERYONE


def test_consent_holds_for_one_sponsor_only():
    history = History()
    history.write("bob", Enrolled.of(key("pond"), "node", "pond", sponsor=did("ada")))
    assert active(history.membership()) == EVERYONE


@pytest.mark.parametrize(
    ("author", "target", "gone"),
    [
        ("bob", "barn", {"barn"}),
        ("ada", "barn", {"barn"}),
        ("ada", "bob", {"bob", "desktop", "barn"}),
        ("bob", "ridge", set()),
        ("bob", "ada", set()),
        ("ada", "ada", set()),
        ("laptop", "ridge", set()),
    ],
)
def test_member_is_revoked_by_its_owner_or_the_founder_alone(author, target, gone):
    history = History()
    history.write(author, history.revocation(target))
    assert EVERYONE - active(history.membership()) == gone


def test_records_after_a_revocation_turn_void_and_folds_recompute():
    history, notes = History(), Notes()
    history.write("ridge", Note("before"))
    revocation = history.revocation("ridge")
    history.write("ridge", Note("after"))
    with history.replica(notes) as ledger:
        assert notes.texts == ["before", "after"]
        with ledger.transaction() as transaction:
            transaction.append(key("ada"), revocation)
        assert notes.texts == ["before"]


def test_revoked_member_can_neither_send_nor_write():
    history = History()
    history.write("ada", history.revocation("ridge"))
    with history.replica() as ledger, ledger.transaction() as transaction:
        history.write("ridge", Note("after"))
        with pytest.raises(Invalid, match="revoked"):
            transaction.receive(history.batches[-1])
        with pytest.raises(NeoError, match="ridge is not a member"):
            transaction.append(key("ridge"), Note("after"))


def test_revoked_log_counts_only_if_it_ends_in_the_named_hash():
    accepted, forked = History(), History()
    accepted.write("ridge", Note("accepted"))
    forked.write("ridge", Note("forked"))
    forked.write("ada", accepted.revocation("ridge"))
    assert forked.fold(Notes()).texts == []


def test_accepted_records_that_arrive_after_the_revocation_still_count():
    history, notes = History(), Notes()
    history.write("ridge", Note("one"))
    history.write("ridge", Note("two"))
    history.write("ada", history.revocation("ridge"))
    *enrolments, one, two, revocation = history.batches
    with history.replica(notes, batches=[*enrolments, revocation]) as ledger:
        deliver(ledger, [one, two])
    assert notes.texts == ["one", "two"]


def test_revoking_an_owner_voids_its_later_enrolments():
    history = History()
    revocation = history.revocation("bob")
    history.enroll("bob", late="node")
    history.write("ada", revocation)
    assert {member.name for member in history.membership().members.values()} == EVERYONE


@settings(max_examples=15)
@given(st.randoms(use_true_random=True), st.permutations(["ada", "bob"]))
def test_founder_outranks_a_conflicting_revocation(random, authors):
    history = History()
    for author in authors:
        history.write("barn", Note(f"accepted by {author}"))
        history.write(author, history.revocation("barn"))
    assert history.fold(Notes(), history.shuffled(random)).texts[-1] == "accepted by ada"


notes = st.tuples(st.just("note"), st.sampled_from(["laptop", "ridge", "desktop", "barn", "pond"]))
enrolments = st.tuples(st.just("enroll"), st.sampled_from(["ada", "bob"]))
revocations = st.tuples(st.sampled_from(["ada", "bob"]), st.sampled_from(["ridge", "barn", "pond", "bob"]))


@given(st.lists(notes | enrolments | revocations, min_size=3, max_size=12), st.randoms(use_true_random=True))
def test_every_arrival_order_gives_the_same_members_and_records(steps, random):
    history = History()
    for number, (action, name) in enumerate(steps):
        if action == "note":
            history.write(name, Note(str(number)))
        elif action == "enroll":
            history.enroll(name, pond="node")
        else:
            history.write(action, history.revocation(name, *MACHINES.get(name, [])))

    def state(batches):
        with history.replica(notes := Notes(), batches=batches) as ledger:
            return ledger.membership.members, ledger.membership.cutoffs, sorted(notes.texts)

    assert state(history.shuffled(random)) == state(history.batches)


def test_log_that_a_revocation_leaves_out_is_void():
    history = History()
    history.write("ridge", Note("never collected"))
    history.write("ada", Revoked(did("ridge"), heads=()))
    assert history.fold(Notes()).texts == []


def test_node_that_two_owners_enrolled_has_one_owner_whichever_arrives_first():
    history = History()
    history.enroll("ada", cleo="owner")
    history.enroll("bob", pond="node")
    history.enroll("cleo", pond="node")
    *earlier, by_bob, by_cleo = history.batches
    one, other = (history.membership([*earlier, *last]) for last in ([by_bob, by_cleo], [by_cleo, by_bob]))
    assert one.members[did("pond")] == other.members[did("pond")]
