import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.spans import Spans
from agent_neo.ledger.verify import verify_ledger
from tests.ledger.history import did, key
from tests.mesh.replicas import JOURNAL, Count, Network, signed


@pytest.fixture
def network():
    with Network() as made:
        yield made


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_replicas_with_any_pieces_of_a_log_each_end_with_all_of_it(random):
    batches = signed(range(120), size=random.randint(1, 9))
    with Network() as network:
        homes = [random.sample(range(4), random.randint(1, 2)) for _ in batches]
        replicas = [
            network.add(str(n), [b for b, at in zip(batches, homes, strict=True) if n in at])
            for n in range(4)
        ]
        for replica in random.sample(replicas, 2):
            replica.seal()  # so that they cut the log in different places
        for place in random.sample(range(3), 3):
            network.link(replicas[place], replicas[place + 1])

        for replica in replicas:
            assert sorted(replica.counts.numbers) == replica.readable() == list(range(120))
            assert verify_ledger(replica.ledger).problems == []


def test_only_what_is_lacking_is_sent_even_from_a_sealed_run(network):
    batches = signed(range(3000), size=100)
    ahead, behind = network.add("ahead", batches), network.add("behind", batches[:-1])
    ahead.seal()
    network.link(ahead, behind)
    assert (network.records_sent, behind.readable()) == (100, list(range(3000)))


def test_dropped_records_are_not_fetched_again_and_are_no_loss_to_a_newcomer(network):
    batches = signed(range(30), size=10)
    host, node = network.add("host", batches), network.add("node", batches[:2])
    node.seal()
    with node.ledger.writing() as scribe:
        scribe.drop({JOURNAL: Spans.of(1, 20)}, 1)
    network.link(host, node)
    assert node.readable() == list(range(20, 30))

    node.catch_up.part("host")
    network.link(node, keeper := network.add("keeper"))
    verdict = verify_ledger(keeper.ledger)
    assert verdict.problems == [] and "records 1 to 20 are not held here" in verdict.elsewhere[0]
    network.link(host, keeper)
    assert keeper.readable() == list(range(30))


def test_revocation_inside_a_sealed_run_still_brings_the_accepted_records(network):
    batches = signed(range(10))
    network.history.heads[JOURNAL] = batches[5].head
    early = network.add("early", batches)
    early.seal()
    network.history.write("ada", network.history.revocation("ridge"))
    network.link(early, late := network.add("late"))
    assert early.counts.numbers == late.counts.numbers == list(range(6))


def test_author_that_a_peer_knows_to_be_ahead_opens_a_new_epoch_but_only_once(network):
    ledger = network.add("ridge").ledger

    def write():
        with ledger.transaction() as transaction:
            return transaction.append(key("ridge"), Count(0))

    first = write()
    assert write().log == first.log
    ledger.note_claim(first.log, 500)
    second = write()
    assert (second.log.author, second.seq) == (did("ridge"), 1) and second.log != first.log
    ledger.note_claim(second.log, 500)
    assert write().log == second.log
