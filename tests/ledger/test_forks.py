import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_neo.ledger.forks import Cleared
from agent_neo.ledger.verify import verify_ledger
from agent_neo.runtime.errors import Invalid
from tests.ledger.history import Note, did, key
from tests.mesh.replicas import JOURNAL, Count, Network, signed


@pytest.fixture
def network():
    with Network() as made:
        yield made


def clear(replica, by="ada"):
    with replica.ledger.transaction() as transaction:
        transaction.append(key(by), Cleared(tuple(replica.ledger.standing.forks.open)))


def quarantine(replica):
    return replica.ledger.standing.forks.describe(replica.ledger.membership).get(did("ridge"))


@settings(max_examples=25)
@given(
    st.integers(0, 30), st.lists(st.integers(1, 30), min_size=2, max_size=3), st.randoms(use_true_random=True)
)
def test_every_replica_keeps_every_side_and_folds_them_once_cleared(shared, lengths, random):
    trunk = signed(range(shared), size=4)
    sides = [range(1000 * n, 1000 * n + length) for n, length in enumerate(lengths, 1)]
    everything = sorted([*range(shared), *(number for side in sides for number in side)])
    with Network() as network:
        replicas = [network.add(str(side), signed(side, trunk, random.randint(1, 7))) for side in sides]
        replicas += [network.add("empty"), network.add("behind", trunk[:2])]
        random.shuffle(replicas)
        for replica in random.sample(replicas, 2):
            replica.seal()
        for place in random.sample(range(len(replicas) - 1), len(replicas) - 1):
            network.link(replicas[place], replicas[place + 1])

        for replica in replicas:
            assert replica.readable() == everything
            assert sorted(replica.counts.numbers) == list(range(shared))
            assert f"forks at record {shared + 1}." in quarantine(replica)
        clear(replicas[0])
        network.settle()
        for replica in replicas:
            assert sorted(replica.counts.numbers) == everything
            assert verify_ledger(replica.ledger).problems == []


@pytest.mark.parametrize("restored_length", [15_000, 20_000])
def test_fork_far_back_is_traced_to_its_first_record(network, restored_length):
    trunk = signed(range(5000), size=1000)
    old = network.add("old", signed(range(100_000, 120_000), trunk, 1000))
    restored = network.add("restored", signed(range(200_000, 200_000 + restored_length), trunk, 1000))
    network.link(old, restored)
    assert "forks at record 5001." in quarantine(old) == quarantine(restored)
    assert old.readable() == restored.readable() and len(old.readable()) == 25_000 + restored_length


def test_branch_that_forks_again_loses_nothing(network):
    trunk = signed(range(3))
    side = signed([10, 11], trunk)
    logs = [signed([20], trunk), signed([12, 13], side), signed([30], side)]
    one, two, three = (network.add(str(n), batches) for n, batches in enumerate(logs))
    network.link(one, two)
    network.link(two, three)
    assert one.readable() == two.readable() == three.readable() == [0, 1, 2, 10, 11, 12, 13, 20, 30]


def test_records_past_a_gap_are_not_taken_for_the_wrong_side(network):
    ours, theirs = signed([1, 2]), signed([11, 12, 13, 14, 15])
    mixed = network.add("mixed", [*ours, theirs[-1]])
    network.link(mixed, whole := network.add("whole", theirs))
    assert mixed.readable() == whole.readable() == [1, 2, 11, 12, 13, 14, 15]


def test_a_peers_word_alone_quarantines_nobody(network):
    batches = signed(range(5))
    replica = network.add("a", batches[:3])
    replica.take([batch.filed_under(JOURNAL.branching(3, batches[2].hash)) for batch in batches[2:]])
    assert quarantine(replica) is None and replica.counts.numbers == list(range(5))
    with pytest.raises(Invalid, match="not those of the branch"):
        replica.take([signed([9], batches[:2])[-1].filed_under(JOURNAL.branching(3, bytes(32)))])


def test_another_owner_cannot_clear_a_fork_and_a_new_side_needs_clearing_again(network):
    replica = network.add("a", signed([1]))
    replica.take(signed([2]))
    clear(replica, by="bob")
    assert quarantine(replica)
    clear(replica)
    assert quarantine(replica) is None
    network.link(replica, network.add("b", signed([3])))
    assert quarantine(replica) and sorted(replica.counts.numbers) == [1, 2]


def test_author_goes_on_in_a_new_epoch_once_it_knows_of_its_fork(network, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("agent_neo.runtime.chance.token_hex", lambda _: JOURNAL.epoch)
        replica = network.add("ridge")
        with replica.ledger.transaction() as transaction:
            assert transaction.append(key("ridge"), Count(1)).log == JOURNAL
    replica.take(signed([2]))
    with replica.ledger.transaction() as transaction:
        assert transaction.append(key("ridge"), Count(3)).log.epoch != JOURNAL.epoch
    assert replica.readable() == [1, 2, 3]


def test_loss_of_our_head_that_is_found_amid_a_commit_is_not_covered_up(network):
    replica = network.add("ridge")
    for number in (1, 2):
        with replica.ledger.transaction() as transaction:
            lost = transaction.append(key("ridge"), Count(number))
    store = replica.ledger.store
    with store.ring.path.open("r+b") as ring:
        ring.seek((store.tail - 1) * 4096 + 100)
        ring.write(b"rot")

    with replica.ledger.transaction() as transaction:
        store.load()  # as a read that meets the damage does
        transaction.append(key("laptop"), Note("by another"))

    with network.add("ridge").ledger.transaction() as transaction:
        assert transaction.append(key("ridge"), Count(3)) != lost
