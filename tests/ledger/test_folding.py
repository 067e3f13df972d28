import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.record import Record
from agent_neo.runtime.codec import encode
from tests.ledger.history import History, Note, Notes, deliver


def test_unknown_kind_is_stored_but_not_folded():
    history, notes = History(), Notes()
    unknown = Record("from.next.year", 0, (), encode(Note("unknown")))
    ref = history.write_records("ridge", unknown)
    history.write("laptop", Note("known"), after=[ref])
    with history.replica(notes) as ledger:
        assert [entry for batch in ledger.store.batches(ref.log) for entry in batch] == [(ref, unknown)]
    assert notes.texts == ["known"]


def test_field_from_a_later_release_does_not_hide_a_record():
    history = History()
    history.write_records("ridge", Record(Note.kind, 0, (), encode({"text": "kept", "colour": "red"})))
    assert history.fold(Notes()).texts == ["kept"]


@pytest.mark.parametrize(
    ("author", "body"),
    [("ada", encode(Note("by an owner"))), ("ridge", encode({"text": 5})), ("ridge", b"\xc1")],
    ids=["wrong role", "wrong type", "not msgpack"],
)
def test_record_that_breaks_its_kind_is_passed_over(author, body):
    history = History()
    history.write_records(author, Record(Note.kind, 0, (), body))
    history.write("ridge", Note("sound"))
    assert history.fold(Notes()).texts == ["sound"]


def test_record_waits_for_all_that_it_depends_on():
    history, notes = History(), Notes()
    needed = [history.write("ridge", Note("one")), history.write("barn", Note("two"))]
    history.write("laptop", Note("answer"), after=needed)
    *enrolments, one, two, answer = history.batches
    with history.replica(notes, batches=[*enrolments, answer, one]) as ledger:
        assert notes.texts == ["one"]
        deliver(ledger, [two])
        assert notes.texts == ["one", "two", "answer"]


def test_record_stops_waiting_for_one_that_turns_void():
    history, notes = History(), Notes()
    revocation = history.revocation("ridge")
    history.write("laptop", Note("answer"), after=[history.write("ridge", Note("void"))])
    history.write("ada", revocation)
    *enrolments, _, answer, revoked = history.batches
    with history.replica(notes, batches=[*enrolments, answer]) as ledger:
        assert notes.texts == []
        deliver(ledger, [revoked])
        assert notes.texts == ["answer"]


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_each_record_is_folded_once_and_after_those_it_names(random):
    history, refs, needs = History(), [], []
    for number in range(12):
        needs.append(random.sample(range(number), min(number, 2)))
        author = random.choice(["laptop", "ridge", "barn"])
        refs.append(history.write(author, Note(str(number)), after=[refs[need] for need in needs[-1]]))
    order = [int(text) for text in history.fold(Notes(), history.shuffled(random) * 2).texts]
    assert sorted(order) == list(range(12))
    assert all(order.index(need) < order.index(number) for number in order for need in needs[number])


def test_fold_attached_late_sees_earlier_records():
    history, notes = History(), Notes()
    history.write("ridge", Note("early"))
    with history.replica() as ledger:
        ledger.attach(notes)
    assert notes.texts == ["early"]


def test_fold_that_crashes_is_logged_and_stops_no_other(caplog):
    class Broken(Notes):
        def apply(self, entry):
            raise KeyError(entry.body.text)

    history, notes = History(), Notes()
    history.write("ridge", Note("one"), Note("two"))
    with history.replica(Broken(), notes):
        assert notes.texts == ["one", "two"]
    assert "Broken could not apply test.note" in caplog.text
