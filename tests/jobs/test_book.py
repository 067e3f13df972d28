from dataclasses import replace
from itertools import count, permutations
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.jobs.book import JobBook, Progress, ResultReader
from agent_neo.jobs.receipt import issue_receipt
from agent_neo.jobs.records import Accepted, Adopted, Closed, HandedOver, Recalled, Submitted
from agent_neo.jobs.request import Request, job_id
from agent_neo.jobs.skill import Limits, Outcome, Skill, Usage
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId, Ref
from agent_neo.runtime.codec import encode

HOST, NODE, OTHER = (Key(bytes([number]) * 32) for number in range(3))
REQUEST = Signed.by(HOST, "job request", Request(b"", Skill("python", "s.py", "", 1), Limits(), "", 6, 6))
JOB = job_id(REQUEST)
WAITING, ELSEWHERE, FAILED, SUCCEEDED, FAILED_AT_HOST, SUCCEEDED_AT_HOST = Progress
_seqs = count(1)


def entry(author, body, time_ms=0):
    member = Member(author.did, "host" if author is HOST else "node", "name", "owner")
    return Entry(Ref(LogId(author.did, "journal", "0" * 16), next(_seqs)), member, time_ms, body)


def results(coordinator, labels, late=()):
    """`labels` by input; None is a failure."""
    outcomes = [Outcome(label=label, fault=None if label else "crashed") for label in labels.values()]
    receipt, encoded = issue_receipt(OTHER, JOB, list(labels), outcomes, Usage(1, 1, 1), 1)
    return entry(coordinator, Accepted(receipt, encoded, list(late)))


def folded(entries):
    book = JobBook()
    for each in entries:
        book.apply(each)
    return book


def read(reader, book):
    return [(index, outcome.label) for _, new in reader.new(book.jobs[JOB]) for index, outcome in new]


def reader_of(entries):
    records = {each.ref: SimpleNamespace(body=encode(each.body)) for each in entries}
    return ResultReader(SimpleNamespace(record=records.get), folded([SUBMITTED]).jobs[JOB])


SUBMITTED = entry(HOST, Submitted(REQUEST), time_ms=500)
ADOPTED = entry(NODE, Adopted(REQUEST, [(0, 2), (4, 5)]), time_ms=7)
RESULTS = [
    results(HOST, {0: "host", 1: None, 2: None}),
    results(NODE, {0: "node", 1: "node", 2: None}),
    results(NODE, {2: "late", 3: "node"}, late=[2]),
]
ENDINGS = [entry(by, Closed(JOB, why)) for by, why in [(HOST, "b"), (HOST, "a"), (NODE, "c")]]
HISTORY = [SUBMITTED, ADOPTED, entry(HOST, HandedOver(JOB, OTHER.did)), *RESULTS, *ENDINGS]


def test_result_that_a_host_has_shown_stands_and_a_late_one_does_not_count():
    job = folded([SUBMITTED, ADOPTED, *RESULTS]).jobs[JOB]
    assert list(job.progress) == [SUCCEEDED_AT_HOST, *[FAILED_AT_HOST] * 2, SUCCEEDED, ELSEWHERE, WAITING]
    assert (job.waiting, job.is_over, job.done_ranges()) == (1, False, [(0, 5)])


@given(st.permutations(HISTORY))
def test_state_is_the_same_for_every_arrival_order(order):
    # Even before the job's origin: a record waits for no origin that a revocation has made void.
    job, expected = folded(order).jobs[JOB], folded(HISTORY).jobs[JOB]
    assert job == expected
    assert job.closed_because == expected.closed_because
    assert (job.submitted_ms, job.coordinators) == (500, {NODE.did, OTHER.did})
    assert (job.origin(HOST.did), job.origin(NODE.did)) == ([SUBMITTED.ref], [ADOPTED.ref])


def test_reset_forgets_records_that_came_before_their_job():
    book = folded(ENDINGS)
    book.reset()
    book.apply(SUBMITTED)
    assert not book.jobs[JOB].is_over


def test_duplicate_results_from_two_coordinators_give_the_same_one_in_every_order():
    readings = [read(reader_of(RESULTS), folded([SUBMITTED, *order])) for order in permutations(RESULTS)]
    assert all(reading == readings[0] for reading in readings)
    assert sorted(readings[0]) == [(0, "host"), (1, None), (2, None), (3, "node")]


@pytest.mark.parametrize("order", list(permutations(RESULTS)))
def test_reader_that_follows_along_gives_each_input_once(order):
    book, reader, given_out = folded([SUBMITTED]), reader_of(RESULTS), []
    for each in order:
        book.apply(each)
        assert reader.has_unread(book.jobs[JOB])
        given_out += read(reader, book)
    assert sorted(index for index, _ in given_out) == [0, 1, 2, 3]
    assert not reader.has_unread(book.jobs[JOB])


@pytest.mark.parametrize("ending", [ENDINGS[0], results(HOST, dict.fromkeys(range(6)))])
def test_job_is_over_once_closed_or_every_input_has_a_result(ending):
    assert folded([SUBMITTED, ending]).jobs[JOB].is_over


def test_ranges_beyond_the_job_do_not_change_its_size():
    job = folded([entry(NODE, Adopted(REQUEST, [(5, 99), (3, 1), (50, 60)]))]).jobs[JOB]
    assert list(job.progress) == [WAITING] * 5 + [ELSEWHERE]


@given(st.permutations(HISTORY), st.integers(0, len(HISTORY)))
def test_book_that_was_saved_and_loaded_goes_on_alike(order, cut):
    book = JobBook()
    book.load(folded(order[:cut]).save())
    for each in order[cut:]:
        book.apply(each)
    assert book.jobs == folded(HISTORY).jobs


def test_only_its_own_owner_recalls_a_job_from_a_node():
    recall = entry(HOST, Recalled(JOB))
    foreign = replace(recall, author=replace(recall.author, owner="another"))
    assert folded([recall, ADOPTED]).jobs[JOB].is_over
    assert not folded([ADOPTED, foreign]).jobs[JOB].is_over
