import random

import pytest

from agent_neo.housekeeping.time_belief import Belief, Witness
from agent_neo.housekeeping.time_estimate import DRIFT, Estimate, agreement
from agent_neo.housekeeping.time_signals import ROUND_TRIP_MS, Questions, TimeIs

NOW = 1_800_000_000_000
HOUR, DAY = 3_600_000, 86_400_000


def reading(off_ms=0, error_ms=100):
    return Estimate.around(NOW + off_ms, error_ms, 0)


def holds(estimate, truth_ms):
    return estimate.earliest_ms <= truth_ms <= estimate.latest_ms


def set_by_host(error_ms=100):
    belief = Belief()
    belief.hear_host("laptop", reading(0, error_ms))
    return belief


def lie(draw, truth_ms, steady_ms):
    """Near the truth or far from it, sure or vague, and lopsided."""
    best_ms = truth_ms + round(draw.uniform(-1, 1) * 10 ** draw.uniform(0, 10))
    before_ms, after_ms = (round(10 ** draw.uniform(0, 8)) for _ in range(2))
    return Estimate(best_ms - before_ms, best_ms, best_ms + after_ms, steady_ms)


class Asker:
    def __init__(self):
        self.seconds, self.nonces = 0.0, []
        self.questions = Questions(lambda peer, question: self.nonces.append(question.nonce), self)

    def now_s(self):
        return self.seconds


def test_bound_grows_with_drift():
    assert reading().at(DAY).error_ms == 100 + 8640
    assert reading().at(DAY).best_ms == NOW + DAY


@pytest.mark.parametrize(("there_s", "back_s"), [(0, 0), (0.1, 0.1), (0, 90), (90, 0)])
def test_delay_on_either_way_widens_a_sample_and_never_falsifies_it(there_s, back_s):
    asker = Asker()
    asker.questions.ask("a")
    asker.seconds = there_s + back_s
    sample = asker.questions.sample_of("a", TimeIs(asker.nonces[0], NOW + round(there_s * 1000), 0, 0))
    assert holds(sample, NOW + asker.seconds * 1000)
    assert sample.error_ms <= asker.seconds * 501 + 2


def test_answers_that_are_replayed_unasked_or_too_late_give_no_sample():
    asker = Asker()
    questions = asker.questions
    questions.ask("a")
    answer = TimeIs(asker.nonces[0], NOW, 0, 0)
    assert questions.sample_of("b", answer) is None
    assert questions.sample_of("a", answer)
    assert questions.sample_of("a", answer) is None
    questions.ask("a")
    assert questions.sample_of("a", answer) is None
    asker.seconds = ROUND_TRIP_MS / 1000 + 1
    assert questions.sample_of("a", TimeIs(asker.nonces[1], NOW, 0, 0)) is None


@pytest.mark.parametrize("offsets", [(), (0,), (0, HOUR), (0, HOUR, DAY), (0, 0, HOUR, HOUR)])
def test_no_agreement_without_a_majority_of_two(offsets):
    assert agreement([reading(off_ms) for off_ms in offsets]) is None


@pytest.mark.parametrize("honest", [1, 2, 3])
def test_one_liar_cannot_take_the_agreement_away_from_the_truth(honest):
    draw, agreed_count = random.Random(honest), 0
    for _ in range(3000):
        errors = [round(10 ** draw.uniform(0, 5)) for _ in range(honest)]
        votes = [reading(draw.randint(-error, error), error) for error in errors]
        agreed = agreement([*votes, lie(draw, NOW, 0)])
        assert agreed or honest == 1
        if agreed:
            agreed_count += 1
            assert holds(agreed, NOW)
            assert abs(agreed.best_ms - NOW) <= 2 * max(errors)
            assert honest == 1 or agreed.error_ms <= 4 * max(errors)
    assert agreed_count > 500


def test_one_peer_gives_only_an_unconfirmed_time():
    belief = Belief()
    belief.hear_peers([Witness("a", reading())], 0)
    assert (belief.source, belief.by, belief.is_set) == ("unconfirmed", ("a",), False)
    belief.hear_peers([Witness("a", reading()), Witness("b", reading(DAY))], 0)
    assert belief.at(0) is None


def test_trusted_peer_sets_a_clock_alone_but_cannot_drag_it():
    belief = Belief()
    belief.hear_peers([Witness("a", reading(), is_trusted=True)], 0)
    assert belief.is_set
    for off_ms in (30_000, DAY):
        belief.hear_peers([Witness("a", reading(off_ms, 1), is_trusted=True)], 0)
        assert belief.at(0) == reading()
    assert belief.dispute == (("a",), DAY)


def test_it_takes_two_better_peers_to_sharpen_a_set_clock():
    belief, vague = set_by_host(30_000), Witness("b", reading(0, 30_000))
    belief.hear_peers([Witness("a", reading(20_000)), vague], 0)
    assert belief.at(0) == reading(0, 30_000)
    belief.hear_peers([Witness("a", reading(20_000)), vague, Witness("c", reading(20_050))], 0)
    assert belief.at(0).best_ms == NOW + 20_000
    assert belief.at(0).error_ms < 200


def test_peers_that_echo_one_wrong_host_do_not_move_a_set_clock():
    belief = set_by_host()
    belief.hear_peers([Witness(name, reading(-DAY, 1)) for name in "abcd"], 0)
    assert belief.at(0) == reading()
    assert belief.dispute == (tuple("abcd"), -DAY)


def test_host_mends_drift_but_must_overrule_to_do_more():
    belief = set_by_host(5000)
    assert belief.hear_host("laptop", reading(20_000, 10))
    assert not belief.hear_host("laptop", reading(HOUR, 1))
    assert belief.hear_host("vague", reading(0, 30_000))
    assert belief.at(0) == reading(20_000, 10)
    assert belief.hear_host("laptop", reading(HOUR, 30_000), overrules=True)
    assert belief.at(0).best_ms == NOW + HOUR


@pytest.mark.parametrize("seed", range(20))
def test_every_set_clock_holds_the_truth_through_drift_delay_restarts_and_a_liar(seed):
    draw, truth_ms, count, set_by_peers = random.Random(seed), NOW, 8, 0
    rates = [1 + draw.uniform(-0.99, 0.99) * DRIFT for _ in range(count)]
    beliefs = [Belief() for _ in range(count)]

    def steady_ms(node):
        return round((truth_ms - NOW) * rates[node])

    for _ in range(400):
        truth_ms += draw.randrange(DAY // 4)
        node, event = draw.randrange(count), draw.random()
        if event < 0.1:
            beliefs[node] = Belief()
        elif event < 0.2:
            told = Estimate.around(truth_ms + draw.randint(-990, 990), 1000, steady_ms(node))
            beliefs[node].hear_host("laptop", told)
        else:
            witnesses = [Witness("liar", lie(draw, truth_ms, steady_ms(node)))]
            for peer in draw.sample(range(count), draw.randrange(4)):
                if peer != node and beliefs[peer].is_set:
                    asked_ms = steady_ms(node)
                    truth_ms += draw.randrange(5000)
                    answer = beliefs[peer].at(steady_ms(peer))._replace(steady_ms=asked_ms)
                    truth_ms += draw.randrange(5000)
                    witnesses.append(Witness(str(peer), answer.answered_at(steady_ms(node))))
            beliefs[node].hear_peers(witnesses, steady_ms(node))
            set_by_peers += beliefs[node].source == "peers"
        assert all(holds(b.at(steady_ms(n)), truth_ms) for n, b in enumerate(beliefs) if b.is_set)
    assert set_by_peers > 20
