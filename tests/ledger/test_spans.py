from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.spans import ALL, NONE, SEQ_MAX, Spans

seqs = st.integers(0, 30)
ranges = st.lists(st.tuples(seqs, seqs), max_size=6)


def as_set(pairs):
    return {seq for first, last in pairs for seq in range(first, last + 1)}


def assert_is(spans, expected):
    """Equal sets must be equal spans, so there is only one way to write each."""
    assert as_set(spans.ranges) == expected
    assert all(first <= last for first, last in spans.ranges)
    assert all(one[1] + 1 < other[0] for one, other in pairwise(spans.ranges))


@settings(max_examples=200)
@given(ranges, ranges)
def test_spans_combine_as_sets_do(one, other):
    a, b = Spans.joining(one), Spans.joining(other)
    assert_is(a, as_set(one))
    assert_is(a | b, as_set(one) | as_set(other))
    assert_is(a & b, as_set(one) & as_set(other))
    assert_is(a - b, as_set(one) - as_set(other))


@given(ranges)
def test_spans_answer_as_sets_do(pairs):
    spans, expected = Spans.joining(pairs), as_set(pairs)
    assert (spans.count, spans.last, bool(spans)) == (len(expected), max(expected, default=0), bool(expected))
    for seq in range(32):
        assert (seq in spans) == (seq in expected)
        assert spans.next_from(seq) == min((n for n in expected if n >= seq), default=None)
        assert_is(spans.up_to(seq), {n for n in expected if n <= seq})


def test_the_widest_and_the_empty_span_need_no_enumerating():
    assert (ALL - Spans.of(2, SEQ_MAX - 1)).ranges == ((1, 1), (SEQ_MAX, SEQ_MAX))
    assert Spans.of(3, 2) == NONE


def test_spans_read_as_a_person_would_write_them():
    assert str(Spans.of(7, 7)) == "record 7"
    assert str(Spans.joining([(9, 12), (7, 7)])) == "records 7, 9 to 12"
