import shutil

import pytest

from agent_neo.ledger.storage import segment
from agent_neo.ledger.storage.ring import Ring
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import page_of
from benchmarks.power_cuts.card import PAGE_BYTES, Sync, Write, image_of
from benchmarks.power_cuts.disk import Disk
from benchmarks.power_cuts.member import Member, enrolment
from tests.ledger.storage.cards import assert_intact, overwrite, reader, segments, zero_page


def test_no_commit_shares_a_page_with_acknowledged_data(root, member):
    store, taken = member.ledger.store, set()
    for size_bytes in (1, 3700, 3900, 4100, 1, 9000, 1):
        with Disk(root).mounted() as disk:
            member.append(size_bytes=size_bytes)
        ring = disk.card.nodes()["node/ledger/ring"]
        (write,) = [one for one in disk.log if isinstance(one, Write) and one.file == ring]
        pages = {place // PAGE_BYTES for place in range(write.offset, write.offset + len(write.data))}
        assert len(write.data) == len(pages) * PAGE_BYTES and not pages & taken
        taken |= pages
    assert taken == set(range(store.tail))


def test_a_commit_of_100_authors_costs_one_write_and_one_sync(root, member):
    names = tuple(f"peer-{number}" for number in range(100))
    shutil.rmtree(member.folder)
    member = Member(root, member.random)
    member.start()
    member.receive(enrolment(names))
    member.seal()
    with Disk(root).mounted() as disk:
        member.receive(*map(member.from_peer, names))
    assert [type(one) for one in disk.log] == [Write, Sync]
    assert len(member.tally.fed) == 100


def test_a_commit_of_more_pages_than_a_header_can_count_is_left_for_sealing(member, monkeypatch):
    monkeypatch.setattr("agent_neo.ledger.storage.ring._ROOM", 1)
    assert Ring.append(member.ledger.store.ring, 0, [member.from_peer("barn", 1, 70_000)]) is None


def test_a_start_on_a_sound_ledger_writes_nothing_and_keeps_its_epoch(root, member):
    member.append()
    member.ledger.close()
    with Disk(root).mounted() as disk:
        member.start()
        member.ledger.close()
    assert {type(one) for one in disk.log} == {Sync}
    assert member.append().first_seq == 2


def test_a_start_from_a_checkpoint_reads_no_sealed_run_of_a_journal(member, monkeypatch):
    for _ in range(5):
        member.commit(member.readings(3), [member.from_peer("barn")])
        member.seal()
    streams, opened = [], segment.Sealed.opened
    monkeypatch.setattr(
        segment.Sealed, "opened", lambda one: streams.append(one.run.log.stream) or opened(one)
    )
    member.start()
    assert "journal" in streams
    member.checkpoint()
    member.append()
    streams.clear()
    member.start()
    assert "journal" not in streams and len(member.tally.fed) == 21


def test_a_start_sweeps_up_unfinished_files(member):
    member.append()
    member.checkpoint()
    for folder in ("ledger", "ledger/sealed", "ledger/cache", "spare"):
        (member.folder / folder / "0123.unfinished").touch()
    member.start()
    assert not list(member.folder.rglob("*.unfinished"))
    assert_intact(member)


@pytest.mark.parametrize("name", ["ring", "sealed/*", "notes", "epoch", "cache/*", "../spare/fleet"])
def test_a_newer_format_is_refused_and_nothing_is_changed(root, member, name):
    member.append()
    member.checkpoint()
    ledger = member.folder / "ledger"
    (ledger / "0123.unfinished").touch()  # work that a start would otherwise do
    zero_page(ledger / "anchor", 0)
    (path,) = segments(member) if name == "sealed/*" else ledger.glob(name)
    page = bytearray(path.read_bytes()[4:PAGE_BYTES])
    page[0 if name == "ring" else 8] = 2
    overwrite(path, 0, page_of(0, bytes(page)))
    before = image_of(root)
    with pytest.raises(NeoError, match=r"format version 2\. Upgrade"):
        member.start()
    assert image_of(root) == before


def test_a_reader_changes_nothing_even_in_a_damaged_ledger(root, member):
    member.append()
    zero_page(member.ledger.store.ring.path, 0)
    zero_page(segments(member)[0], 0)
    with Disk(root).mounted() as disk:
        ledger = reader(member)
        ledger.refresh()
        ledger.close()
    assert ledger.store.needs_mending and disk.log == []
