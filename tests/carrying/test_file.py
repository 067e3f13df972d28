"""The carried file, between replicas in one process."""

import asyncio
import errno
import os
import random
import tempfile
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from agent_neo.blobs.cid import block_cid
from agent_neo.blobs.store import BlobStore
from agent_neo.carrying import cargo, exporting
from agent_neo.carrying.cargo import Cargo
from agent_neo.carrying.envelope import Circle, Opener, Sealer
from agent_neo.carrying.exporting import export_file
from agent_neo.carrying.importing import Importer
from agent_neo.carrying.parts import LABEL_PURPOSE, Block, Label, Maker, Records
from agent_neo.identity.keys import public_key_of
from agent_neo.identity.signed import Signed
from agent_neo.ledger.record import LogId
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.writer import Writer
from agent_neo.mesh.extents import pack_runs
from agent_neo.mesh.settings import KEEP_ALL
from agent_neo.metabolism.readings import Reading
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, Damaged, NeoError
from agent_neo.runtime.limits import BLOCK_BYTES, MIB
from tests.ledger.history import History, Note, did, key

RIDGE = LogId(did("ridge"), "journal", "0" * 16)
ROOM = 100 * MIB


@pytest.fixture
def stick(tmp_path):
    return tmp_path / "fleet.carry"


def fleet():
    history = History()
    history.enroll("ada", tablet="host", creek="node")
    return history


def read(history, count, node="ridge", start=0):
    history.write(node, *(Reading("secret-probe", start + n) for n in range(count)))


def export(history, stick, maker="laptop", blobs=(), batches=None, room=ROOM):
    with history.replica(batches=batches) as ledger:
        cids = [BlobStore(ledger.folder).put(blob) for blob in blobs]
        return export_file(stick, ledger, key(maker), cids, room)


def take(ledger, name, stick, room=ROOM):
    async def work():
        ledger.attach(known := Settings())
        writer = Writer(ledger, key(name))
        try:
            return await Importer(key(name), ledger, writer, known).take(stick, room)
        finally:
            await writer.close()

    return asyncio.run(work())


def contents(ledger):
    """Every record that counts or waits in a branch, by its place."""
    return {
        ref: record
        for log in ledger.store.logs
        for batch in ledger.store.batches(log)
        for ref, record in batch
        if ref.seq <= ledger.standing.acceptable(log)
    }


def test_a_host_gets_every_record_and_blob_and_a_second_import_changes_nothing(stick):
    history = fleet()
    earlier, blob = list(history.batches), random.Random(1).randbytes(2 * BLOCK_BYTES + 5)
    read(history, 50)
    history.write("barn", Note("from another owner's node"))
    exported = export(history, stick, blobs=[blob, b""])
    with history.replica() as whole, history.replica(batches=earlier) as ledger:
        first = take(ledger, "tablet", stick)
        assert (first.fleet_records, first.journal_records, first.problems) == (1, 50, [])
        assert (first.maker, first.blobs) == ("laptop", exported.blobs)
        assert contents(ledger) == contents(whole)
        assert [BlobStore(ledger.folder).read(cid) for cid in first.blobs] == [blob, b""]
        assert set(Cargo(ledger.folder).cids()) == set(first.blobs)
        tail, again = ledger.store.tail, take(ledger, "tablet", stick)
        assert (again.fleet_records, again.journal_records, again.blobs, again.blob_bytes) == (0, 0, [], 0)
        assert ledger.store.tail == tail


def test_the_file_names_nobody_and_shows_nothing_that_it_holds(stick):
    history = fleet()
    read(history, 1)
    blob = os.urandom(200)
    [cid] = export(history, stick, blobs=[blob]).blobs
    members = [did(name) for name in ("ada", "bob", "laptop", "ridge")]
    secrets = [blob[:16], cid.encode(), *map(str.encode, members), *map(public_key_of, members)]
    secrets += [batch.signature for batch in history.batches]
    assert [secret for secret in secrets if secret in stick.read_bytes()] == []


def test_another_owners_host_takes_the_fleet_records_and_can_open_nothing_else(stick):
    history = fleet()
    earlier = list(history.batches)
    read(history, 5)
    history.write("ridge", Note("for everyone"))
    export(history, stick, blobs=[b"a model"])
    with history.replica(batches=earlier) as ledger:
        done = take(ledger, "desktop", stick)
        assert (done.is_own_owners, done.fleet_records, done.problems) == (False, 1, [])
        assert RIDGE not in ledger.store.logs and not BlobStore(ledger.folder).files()
    with stick.open("rb") as file:
        assert {circle for circle, _ in Opener(file, "", did("ada"), key("desktop")).frames()} == {
            Circle.FLEET
        }


def test_neither_a_revoked_machine_nor_one_unknown_to_the_maker_opens_it(stick):
    history = fleet()
    before_revocation = list(history.batches)
    history.write("ada", history.revocation("tablet"))
    export(history, stick)
    history.enroll("ada", newcomer="node")
    for name, batches in (("tablet", before_revocation), ("newcomer", None)):
        with history.replica(batches=batches) as ledger, pytest.raises(NeoError, match="does not open here"):
            take(ledger, name, stick)


def test_a_file_brings_the_enrolment_of_its_own_maker(stick):
    history = fleet()
    earlier = list(history.batches)
    history.enroll("ada", carol="owner", newcomer="node")
    history.enroll("carol", shed="node")
    history.write("shed", Note("hello"))
    read(history, 3, "newcomer")
    export(history, stick, maker="newcomer", blobs=[b"a model"])
    with history.replica(batches=earlier) as ledger:
        done = take(ledger, "laptop", stick)
    assert (done.maker, done.fleet_records, done.journal_records) == ("newcomer", 4, 3)
    assert (len(done.blobs), done.problems) == (1, [])


def test_a_maker_revoked_since_leaves_neither_blobs_nor_later_records(stick):
    history = fleet()
    read(history, 2)
    accepted, revocation = list(history.batches), history.revocation("ridge")
    history.write("ridge", Note("after the theft"))
    export(history, stick, maker="ridge", blobs=[b"junk"])
    history.write("ada", revocation)
    with history.replica(batches=[*accepted, history.batches[-1]]) as ledger:
        done = take(ledger, "laptop", stick)
        assert (done.fleet_records, BlobStore(ledger.folder).files()) == (0, [])
        assert "blobs were left out" in done.problems[0]


def test_a_node_takes_its_own_journal_and_the_others_only_if_it_keeps_all(stick):
    history = fleet()
    earlier = list(history.batches)
    read(history, 3)
    read(history, 4, "creek")
    export(history, stick)
    with history.replica(known := Settings(), batches=earlier) as ledger:
        done = take(ledger, "creek", stick)
        assert (done.journal_records, done.journals_passed_over) == (4, 1)
        history.write("laptop", known.change(KEEP_ALL, ledger.membership.members[did("creek")], "true"))
        export(history, stick)
        assert take(ledger, "creek", stick).journal_records == 3


def test_records_dropped_on_purpose_are_not_taken_back(stick):
    history = fleet()
    earlier = list(history.batches)
    read(history, 3)
    export(history, stick)
    with history.replica(batches=earlier) as ledger:
        ledger.store.notes.add("dropped", RIDGE, Spans.of(1, 3))
        assert take(ledger, "ridge", stick).journal_records == 0


@settings(max_examples=25)
@given(st.integers(0, 3), st.integers(1, 4), st.integers(1, 4), st.sampled_from([1, 600, MIB]), st.data())
def test_a_fork_ends_as_it_would_between_peers(shared, ours, theirs, frame_bytes, data):
    history = fleet()
    for number in range(shared):
        read(history, 2, start=number)
    trunk, heads = list(history.batches), dict(history.heads)
    sides = []
    for start, count in ((100, ours), (200, theirs)):
        history.heads = dict(heads)
        for number in range(count):
            read(history, 2, start=start + number)
        sides.append(history.batches[-count:])

    def written(ledger, stick):
        with mock.patch.object(exporting, "PULL_BYTES", frame_bytes):
            export_file(stick, ledger, key("laptop"), [], ROOM)
        return stick

    with (
        tempfile.TemporaryDirectory() as folder,
        history.replica(batches=trunk + sides[0]) as one,
        history.replica(batches=trunk + sides[1]) as other,
        history.replica(batches=trunk + sides[0][: data.draw(st.integers(0, ours))]) as third,
    ):
        stick = Path(folder, "stick")
        assert take(one, "tablet", written(other, stick)).problems == []
        for reader in (other, third):
            assert take(reader, "tablet", written(one, stick)).problems == []
            assert contents(reader) == contents(one)
        assert len(one.standing.forks.open) == 2
        assert sum(ref.log.stream == "journal" for ref in contents(one)) == 2 * (shared + ours + theirs)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A file of many frames, the batches that its reader starts with, and all that it should end with."""
    history, path = fleet(), tmp_path_factory.mktemp("sample") / "sound"
    earlier = list(history.batches)
    for number in range(12):
        read(history, 5, start=number)
    with mock.patch.object(exporting, "PULL_BYTES", 1):
        export(history, path, blobs=[os.urandom(300)])
    with history.replica() as ledger:
        return history, earlier, path, contents(ledger)


@settings(max_examples=40)
@given(st.sampled_from(["flip", "cut", "hole", "repeat"]), st.integers(0, 2**32))
def test_damage_anywhere_is_reported_and_a_sound_copy_completes_the_import(sample, how, seed):
    history, earlier, sound, expected = sample
    data, chance = bytearray(sound.read_bytes()), random.Random(seed)
    at = chance.randrange(len(data) - 1)
    if how == "flip":
        data[at] ^= 1 << chance.randrange(8)
    elif how == "repeat":
        data[at:at] = data[max(0, at - 40) : at + 1]
    else:
        del data[at : None if how == "cut" else at + chance.randint(1, 500)]
    (damaged := sound.with_name("damaged")).write_bytes(data)
    with history.replica(batches=earlier) as ledger:
        try:
            assert "What was sound has been kept" in take(ledger, "tablet", damaged).problems[0]
        except NeoError as error:
            assert at < 2000 and str(damaged) in str(error)  # in the header
        assert contents(ledger).items() <= expected.items()
        assert take(ledger, "tablet", sound).problems == []
        assert contents(ledger) == expected and len(BlobStore(ledger.folder).files()) == 1


def test_one_bad_byte_costs_one_frame_and_not_those_after_it(sample, stick):
    history, earlier, sound, _ = sample
    data = bytearray(sound.read_bytes())
    data[-2000] ^= 1
    stick.write_bytes(data)
    with history.replica(batches=earlier) as ledger:
        done = take(ledger, "tablet", stick)
    assert (done.journal_records, len(done.blobs)) == (55, 1)
    assert "is damaged in bytes" in done.problems[0]


def test_a_wrong_signature_or_block_is_refused_even_from_a_member(stick):
    history = fleet()
    earlier = list(history.batches)
    read(history, 2)
    read(history, 3, "creek")
    with history.replica(batches=earlier) as ledger:
        with stick.open("wb") as file:
            sealer = Sealer(file.write, ledger.membership, did("laptop"))
            forged, sound = pack_runs(history.batches[-2:])
            for part in (
                Maker(Signed.by(key("laptop"), LABEL_PURPOSE, Label(sealer.file_id, 0))),
                Records([structs.replace(forged, signature=bytes(64)), sound]),
                Block(block_cid(b"a model"), False, b"another"),
                Block(block_cid(b"a model"), True, b"not deflated"),
                ["no part at all"],
            ):
                sealer.add(Circle.OWNER, encode(part))
            sealer.finish()
        done = take(ledger, "tablet", stick)
        assert done.journal_records == 3 and "signature is not by" in done.problems[0]
        assert RIDGE not in ledger.store.logs and not BlobStore(ledger.folder).files()


def test_files_that_are_not_ours_say_what_they_are(sample, stick):
    history, earlier, sound, _ = sample
    data = sound.read_bytes()
    with sound.open("rb") as file, pytest.raises(NeoError, match="made in another fleet"):
        Opener(file, "stick", did("bob"), key("tablet"))
    with history.replica(batches=earlier) as ledger:
        with pytest.raises(BadInput, match="There is no file"):
            take(ledger, "tablet", stick)
        for content, error, words in (
            (b"a shopping list", BadInput, "not a carried file"),
            (b"NEOCARRY\x02\0\0\0" + bytes(99), NeoError, "format version 2"),
            (data[:8] + b"\x03" + data[9:], Damaged, "damaged in its header"),
            (b"", Damaged, "cut short"),
        ):
            stick.write_bytes(content)
            with pytest.raises(error, match=words):
                take(ledger, "tablet", stick)


def test_an_export_replaces_only_a_carried_file_and_only_once_it_is_whole(stick):
    history = fleet()
    stick.write_text("the only copy of something")
    with pytest.raises(NeoError, match="carried file is replaced"):
        export(history, stick)
    with pytest.raises(BadInput, match="Mount the stick"):
        export(history, stick.parent / "unmounted" / "file")
    stick.unlink()
    export(history, stick)
    ours = stick.read_bytes()
    stick.write_bytes(ours[:44] + bytes(16) + ours[60:])  # the tag of another fleet
    with pytest.raises(NeoError, match="only this fleet's carried file is replaced"):
        export(history, stick)
    stick.write_bytes(b"")
    export(history, stick)
    before, full = stick.read_bytes(), OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(Sealer, "finish", side_effect=full), pytest.raises(NeoError, match="Make room"):
        export(history, stick)
    assert stick.read_bytes() == before and list(stick.parent.iterdir()) == [stick]


def test_blobs_stay_within_the_stated_size_at_both_ends(stick):
    history, blobs = fleet(), [os.urandom(size) for size in (600, 600, 300)]
    first, second, third = map(block_cid, blobs)
    exported = export(history, stick, blobs=blobs, room=1000)
    assert (exported.blobs, exported.blobs_over_limit) == ([first, third], [second])
    with history.replica() as ledger:
        done = take(ledger, "tablet", stick, room=700)
        assert done.blobs == [first] and "Raise --max-mb" in done.problems[0]
        assert set(Cargo(ledger.folder).cids()) == {first, second, third}  # the rest are now sought


def test_readings_are_packed_and_blobs_are_streamed(stick):
    history = fleet()
    for number in range(5):
        read(history, 2000, start=number)
    assert export(history, stick, blobs=[bytes(MIB)]).file_bytes < 40_000
    with history.replica() as source, history.replica() as target:
        cid = BlobStore(source.folder).put(os.urandom(24 * MIB))
        tracemalloc.start()
        try:
            export_file(stick, source, key("laptop"), [cid], ROOM)
            assert take(target, "tablet", stick).blobs == [cid]
            assert tracemalloc.get_traced_memory()[1] < 6 * MIB
        finally:
            tracemalloc.stop()


def test_a_full_cargo_lets_go_of_what_was_needed_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cargo, "CARGO_BYTES_MAX", 250)
    held = Cargo(tmp_path)
    held.hold(cids := [BlobStore(tmp_path).put(os.urandom(100)) for _ in range(3)])
    for age, cid in enumerate(cids):
        os.utime(tmp_path / "cargo" / cid, (age, age))
    held.hold([cids[0], "../not-a-cid"])
    assert (held.trim(), held.cids()) == ([cids[1]], [cids[0], cids[2]])
