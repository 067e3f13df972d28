import os
import shutil
from functools import partial

import pytest

from agent_neo.identity.credentials import mend_credentials
from agent_neo.ledger.settings import SERIAL
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage import columns
from agent_neo.ledger.storage.audit import is_sound_on_card
from agent_neo.ledger.verify import verify_ledger
from agent_neo.runtime import guarded, limits
from agent_neo.runtime.errors import Invalid
from benchmarks.power_cuts.card import PAGE_BYTES, image_of
from benchmarks.power_cuts.member import NODE, enrolment, records_in, records_of, refs_in
from tests.ledger.storage.cards import (
    assert_intact,
    flip,
    on_card,
    overwrite,
    problems,
    reader,
    segments,
    zero_fill,
    zero_page,
)


def set_serial(member, serial):
    return member.commit([member.settings.change(SERIAL, member.ledger.membership.members[NODE.did], serial)])


def live_a_while(member):
    """Returns every batch, and for each file or page of the ring, the journal's batches in it."""
    batches, homes, store = [enrolment()], {}, member.ledger.store
    member.save_identity()
    for size_bytes in (1500, 8):
        lap = member.commit(member.readings(2, size_bytes), [member.from_peer("barn", 2, size_bytes)])
        member.seal()
        homes[segments(member)[-1].name] = lap
        batches += lap
    for size_bytes in (8, 3000, 8):
        start = store.tail
        commit = member.commit(member.readings(2, size_bytes), [member.from_peer("barn")])
        homes |= dict.fromkeys(range(start, store.tail), commit)
        batches += commit
    batches += set_serial(member, "a1")
    member.checkpoint()
    assert store.archive.catalog.exists() and len(segments(member)) == 3
    return batches, homes


def harms(kind, size_bytes, random):
    """Each with the pages that it touches."""
    pages = range(size_bytes // PAGE_BYTES)
    chosen = [*pages[:6], *pages[6:][-1:]]
    if kind == "flipped byte":
        places = [0, *(page * PAGE_BYTES + random.randrange(PAGE_BYTES) for page in chosen[1:])]
        return [(partial(flip, offset=place), [place // PAGE_BYTES]) for place in places]
    if kind == "zeroed page":
        return [(partial(zero_page, page=page), [page]) for page in chosen]
    if kind == "truncated":
        lengths = {0, 100, size_bytes // 2, PAGE_BYTES, size_bytes - 1}
        return [(partial(os.truncate, length=n), pages[n // PAGE_BYTES :]) for n in sorted(lengths)]
    return [(zero_fill if kind == "zero-filled" else os.unlink, pages)]


@pytest.mark.parametrize(
    ("kind", "is_running"),
    [
        *((kind, False) for kind in ("flipped byte", "zeroed page", "truncated", "zero-filled", "deleted")),
        *((kind, True) for kind in ("zero-filled", "deleted")),
        *(
            pytest.param(kind, True, marks=pytest.mark.slow)
            for kind in ("flipped byte", "zeroed page", "truncated")
        ),
    ],
)
def test_damage_to_any_file_is_named_mended_and_refilled(root, member, kind, is_running):
    batches, homes = live_a_while(member)
    image, everything = image_of(root), member.promises.acknowledged
    files = {name: data for name, data in image.items() if data and name.count("/") > 1}
    assert len(files) == 11
    for name, data in files.items():
        for harm, pages in harms(kind, len(data), member.random):
            hurt = on_card(image, member)
            path = hurt.folder.parent / name
            if is_running:
                hurt.start()
            harm(path)

            found = problems(hurt)
            if kind == "deleted" and ("/cache/" in name or path.name == "epoch"):
                assert found == []
            elif kind == "deleted" and path.suffix == ".seg":
                assert f"{path.parent}: the files of laps {int(path.name[:8])} to" in found[0]
            else:
                assert any(problem.startswith(str(path)) for problem in found), (name, pages)

            if path.name == "ring":
                gone = records_in(batch for page in pages for batch in homes.get(page, ()))
            else:
                gone = records_in(homes.get(path.name, ()) if len(pages) > 1 else ())
            if not is_running:
                hurt.start()
            hurt.audit()
            hurt.checkpoint()
            lost = everything.keys() - records_of(hurt.ledger).keys()
            # A sealed file that is cut short still has its first runs.
            assert lost <= gone.keys() if kind == "truncated" else lost == gone.keys(), (name, pages)
            # At rest, nothing shows how far a log went past the last record that is left.
            knowable = {ref for ref in lost if is_running or ref.seq < hurt.ledger.store.held(ref.log).seq}
            assert knowable <= refs_in(reader(hurt).store.missing()) <= lost, (name, pages)
            assert hurt.ledger.incidents or not found

            hurt.append()
            for batch in batches:
                hurt.receive(batch)
            assert_intact(hurt)
            assert len(hurt.ledger.checkpoints.spare()) == 2
            shutil.rmtree(hurt.folder)


def test_a_damaged_page_in_a_big_sealed_file_loses_nothing(member):
    member.append(40, size_bytes=4000)
    (big,) = segments(member)[1:]
    zero_page(big, 17)
    member.start()
    assert records_of(member.ledger) == member.promises.acknowledged
    assert member.ledger.store.needs_mending
    member.ledger.mend()
    assert "parity has repaired it" in member.ledger.incidents[0]
    assert_intact(member)


def test_state_files_of_zeros_are_set_aside_and_the_node_carries_on(root, member):
    live_a_while(member)
    names = [
        "key.pem",
        "member.json",
        "ledger/notes",
        "ledger/epoch",
        "ledger/cache/savedtally",
        "spare/fleet",
    ]
    fed = sorted(member.tally.fed)
    for name in names:
        zero_fill(member.folder / name)
    incidents = mend_credentials(member.folder)
    member.start()
    assert (
        len(incidents + member.ledger.incidents) == len(list(member.folder.glob("damaged/*"))) == len(names)
    )
    assert sorted(member.tally.fed) == fed
    member.append()
    assert_intact(member)


@pytest.fixture
def roomy(member, monkeypatch):
    monkeypatch.setattr(limits, "RING_PAGES_MAX", 1024)
    while member.ledger.store.ring.pages < 1024:
        member.seal()
    return member


def test_ten_records_after_a_torn_one_survive_the_next_cut(roomy):
    for _ in range(100):
        roomy.append()
    promises = roomy.promises
    roomy.append(size_bytes=3000)
    roomy.promises = promises
    overwrite(roomy.ledger.store.ring.path, 100 * PAGE_BYTES + 2048, bytes(2048))
    assert "the next start sets them aside" in problems(roomy)[0]
    roomy.start()
    assert "torn" in roomy.ledger.incidents[0]
    for _ in range(10):
        roomy.append()
    roomy.start()
    assert len(roomy.tally.fed) == 110
    assert_intact(roomy)


def test_flipped_bytes_in_record_300_of_1000_cost_only_that_record_until_a_peer_resends_it(roomy):
    batches = [roomy.from_peer("barn") for _ in range(1000)]
    for commit in (batches[:150], batches[150:299], [batches[299]], batches[300:]):
        roomy.receive(*commit)
    ring = roomy.ledger.store.ring.path
    for step in range(3):
        flip(ring, ring.read_bytes().index(batches[299].hash) - 1 - step)
    assert problems(roomy)[1:] == [f"barn's journal log, epoch {'0' * 16}: record 300 missing"]
    roomy.start()
    assert len(roomy.tally.fed) == 999
    assert roomy.ledger.store.missing() == {batches[0].log: Spans.of(300, 300)}
    roomy.receive(batches[299])
    assert len(roomy.tally.fed) == 1000
    assert_intact(roomy)


def test_losing_the_newest_segment_shows_even_if_nothing_was_written_since(member):
    member.append()
    member.append(size_bytes=70_000)  # too big for the ring, so only the segment ever held it
    segments(member)[-1].unlink()
    assert "laps 2 to 2 are missing" in problems(member)[0]
    member.start()
    member.append()
    assert member.signed_twice == []


def test_a_log_that_vanished_with_a_catalogued_file_is_reported_and_stays_so(member):
    only = member.from_peer("gate", 3)
    member.receive(only)
    for _ in range(3):
        member.append(size_bytes=140_000)  # too big to be merged
    segments(member)[1].unlink()
    for _ in range(2):
        member.start()
        assert not member.ledger.store.held(only.log).spans
        assert member.ledger.store.missing()[only.log] == Spans.of(1, 3)


def test_damage_to_records_that_came_late_is_not_taken_for_their_never_coming(member):
    late, early = member.from_peer("barn"), member.from_peer("barn")
    member.receive(early)
    assert member.ledger.store.missing() == {}
    member.receive(late)
    member.ledger.close()
    zero_page(member.ledger.store.ring.path, 1)
    member.start()
    assert member.ledger.store.missing() == {late.log: late.spans}


def test_a_last_write_that_the_card_forgot_ends_the_epoch(member):
    ring = member.ledger.store.ring.path
    member.append()
    before = ring.read_bytes()
    forgotten = member.append()
    ring.write_bytes(before)
    member.seal()
    member.ledger.close()
    member.start()
    assert member.append().log != forgotten.log
    assert member.ledger.store.missing() == {forgotten.log: forgotten.spans}


def test_the_audit_notices_a_ring_that_is_short_or_has_forgotten_a_write(member):
    ring = member.ledger.store.ring.path
    blank = ring.read_bytes()[:PAGE_BYTES]
    member.append()
    member.append()
    whole = ring.read_bytes()
    assert is_sound_on_card(ring)
    for data in (whole[:-PAGE_BYTES], b"", blank + whole[PAGE_BYTES:]):
        ring.write_bytes(data)
        assert not is_sound_on_card(ring)


def test_verify_looks_at_the_ring_as_it_is_now(member):
    zero_page(member.ledger.store.ring.path, 5)
    assert "bytes 20480 to 24576 are damaged" in verify_ledger(member.ledger).problems[0]


def test_a_read_that_fails_once_during_a_rewrite_loses_nothing(member, monkeypatch):
    member.append()
    member.seal()
    member.ledger.store.archive.suspects.add(list(member.ledger.store.archive.segments)[-1])
    failures, read_page = [b""] * 2, guarded.read_page

    def flaky(file, number):
        return failures.pop() if failures and file.name.endswith(".seg") else read_page(file, number)

    monkeypatch.setattr(guarded, "read_page", flaky)
    with member.ledger.writing() as scribe:
        scribe.mend()
    assert not failures
    assert_intact(member)


def test_columns_that_do_not_unpack_are_set_aside_like_any_damage(member, monkeypatch):
    batch = member.append()
    member.seal()
    unpack = columns.unpack

    def failing(data):
        if (records := unpack(data)) == list(batch.records):
            raise Invalid("bad columns")
        return records

    monkeypatch.setattr(columns, "unpack", failing)
    member.start()
    assert member.ledger.store.missing() == {batch.log: batch.spans}
    member.ledger.mend()
    assert not member.ledger.store.needs_mending and list(member.folder.glob("damaged/*"))


def test_a_spare_that_a_cut_left_behind_catches_up_at_the_next_start(member):
    member.checkpoint()
    setting = set_serial(member, "a1")
    member.start()
    member.ledger.close()
    assert records_in(member.ledger.checkpoints.spare()) == records_in([enrolment(), *setting])


def test_the_spare_keeps_what_the_ledger_has_lost_and_a_start_takes_it_back(member):
    setting = set_serial(member, "a1")
    member.checkpoint()
    set_serial(member, "b2")
    zero_page(member.ledger.store.ring.path, 0)
    member.ledger.store.load()
    member.checkpoint()
    assert setting[0] in member.ledger.checkpoints.spare()
    member.start()
    assert_intact(member)


def test_a_start_takes_from_the_spare_what_a_mend_that_was_cut_off_did_not(member):
    set_serial(member, "a1")
    member.checkpoint()
    zero_page(member.ledger.store.ring.path, 0)
    member.ledger.store.load()
    with member.ledger.writing() as scribe:
        scribe.mend()
    (member.folder / "ledger" / "notes").unlink()  # so that no gap shows
    member.start()
    assert_intact(member)


def test_a_lost_spare_identity_is_made_anew_but_not_from_a_damaged_key(member):
    member.save_identity()
    spare, key_file = member.folder / "spare" / "identity", member.folder / "key.pem"
    key = key_file.read_bytes()
    zero_fill(spare)
    member.start()
    key_file.write_bytes(key[:60] + key[60:70][::-1] + key[70:])
    assert mend_credentials(member.folder) and key_file.read_bytes() == key

    spare.unlink()
    key_file.write_bytes(key[:60] + key[60:70][::-1] + key[70:])
    member.start()
    assert problems(member) == [f"{spare} is missing"]
