"""Commands on one host share its folder, and anyone may read a running node's."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from filelock import FileLock

from agent_neo.ledger.record import Ref
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage.archive import Archive
from benchmarks.power_cuts.member import Member, records_in, records_of
from tests.ledger.storage.cards import problems, reader, zero_page


@pytest.fixture
def pair(root, member):
    both = [Member(root, Random(seed), member.promises) for seed in (1, 2)]
    for one in both:
        one.start(lock=FileLock(root / "lock", poll_interval=0.001))
    return both


def acknowledged(*members):
    pairs = {pair for member in members for pair in member.promises.acknowledged.items()}
    assert len(dict(pairs)) == len(pairs), "a position was signed twice"
    return dict(pairs)


def work(member, commits):
    for _ in range(commits):
        member.append(size_bytes=member.random.choice([8, 8, 8, 9000]))
        if member.random.random() < 0.2:
            member.seal()


def has_merged(member):
    return any(name.first_lap < name.last_lap for name in member.ledger.store.archive.segments)


def test_two_writers_keep_one_log_while_each_seals_and_merges(pair):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, pair, [40, 40]))
    for one in pair:
        one.ledger.refresh()
        assert records_of(one.ledger) == acknowledged(*pair)
        assert sorted(ref.seq for ref in one.tally.fed) == list(range(1, 81))
        assert has_merged(one) and not one.ledger.incidents and not one.ledger.store.needs_mending
    assert problems(pair[0]) == []


@pytest.mark.parametrize("has_lock", [False, True])
def test_a_reader_finds_records_that_were_sealed_and_merged_after_it_opened(root, pair, has_lock):
    writer = pair[0]
    work(writer, 8)
    looking = reader(writer, lock=FileLock(root / "lock") if has_lock else None)
    known = acknowledged(writer)
    work(writer, 40)
    assert has_merged(writer)
    assert known.items() <= records_of(looking).items()
    assert looking.store.missing() == {} and not looking.store.needs_mending


def test_readers_miss_nothing_while_a_writer_is_at_work(member):
    with ThreadPoolExecutor(1) as pool:
        working, is_done = pool.submit(work, member, 120), False
        while not is_done:
            is_done, known = working.done(), member.promises.acknowledged
            assert known.items() <= records_of(reader(member)).items()
        working.result()


def test_a_reader_does_not_take_a_prune_in_mid_start_for_a_loss(member, monkeypatch):
    old = member.append(3)
    member.seal()
    member.append()
    load = Archive.load

    def prune_first(archive):
        monkeypatch.setattr(Archive, "load", load)
        member.prune({old.log: Spans.of(1, 3)})
        load(archive)

    monkeypatch.setattr(Archive, "load", prune_first)
    store = reader(member).store
    assert store.held(old.log).spans == Spans.of(4, 4) and store.missing() == {}


def test_a_reader_is_not_given_another_record_from_a_page_that_was_mended(member):
    first, second = member.append(), member.append()
    looking = reader(member)
    for page in (0, 1):
        zero_page(member.ledger.store.ring.path, page)
    member.start()
    member.append()
    assert [looking.record(Ref(batch.log, batch.last_seq)) for batch in (first, second)] == [None, None]


@pytest.mark.parametrize("harm", ["last commit", "whole ring"])
def test_a_writer_notices_that_the_other_has_mended_the_ring_and_written_since(root, pair, harm):
    idle, busy = pair
    lost = [idle.append(), idle.append()][1 if harm == "last commit" else 0 :]
    if harm == "last commit":
        zero_page(idle.ledger.store.ring.path, 1)
    else:
        idle.ledger.store.ring.path.unlink()
    busy.start(lock=FileLock(root / "lock"))
    busy.append()
    idle.append()
    everything = acknowledged(idle, busy)
    assert records_of(reader(idle)).items() == everything.items() - records_in(lost).items()
