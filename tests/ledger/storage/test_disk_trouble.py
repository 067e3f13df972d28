import errno
import os
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage import ring
from agent_neo.runtime.errors import DiskTrouble, NeoError
from benchmarks.power_cuts.card import image_of
from benchmarks.power_cuts.checks import Findings, restart
from benchmarks.power_cuts.disk import Disk
from benchmarks.power_cuts.member import NODE, Member, enrolment, records_of
from tests.ledger.storage.cards import assert_intact, on_card, problems, segments, zero_fill, zero_page

ERRORS = (errno.ENOSPC, errno.EROFS, errno.EIO)


def failing(code, *calls):
    def before(call):
        if not calls or call in calls:
            raise OSError(code, os.strerror(code))

    return before


def a_days_work(member):
    """Steps that mend, append, grow the ring, seal, merge, checkpoint and prune."""
    late, early = member.from_peer("gate"), member.from_peer("gate")
    old = member.from_peer("barn", 2)

    def prune():
        if member.ledger.store.held(old.log).spans == Spans.of(1, 3):
            member.prune({old.log: old.spans})

    return [
        member.start,
        lambda: member.commit(member.readings(2, 3000), [old]),
        lambda: member.append(size_bytes=20_000),
        lambda: member.receive(early),
        lambda: member.receive(member.from_peer("barn", 1, 70_000)),
        prune,
        lambda: member.receive(late),
        member.seal,
    ]


class Fault:
    """Fails operation number `first`, and if it is lasting, all that follow until it is ended."""

    def __init__(self, first, code, is_lasting):
        self.has_struck = self.is_on = False
        self._countdown, self._fail, self._is_lasting = count(first, -1), failing(code), is_lasting

    def __call__(self, call):
        if next(self._countdown) == 0 or self.is_on:
            self.has_struck, self.is_on = True, self._is_lasting
            self._fail(call)


def fail_each_operation(root, member, fault_at):
    """Returns how many there were. The power is cut too, on copies: just after recovery, and at the end."""
    image = image_of(root)
    for first in range(1000):
        hurt, cut = on_card(image, member), None
        with Disk(hurt.folder.parent).mounted() as disk:
            fault = disk.before = fault_at(first)
            for step in a_days_work(hurt):
                with suppress(DiskTrouble):
                    step()
                if fault.is_on:
                    with pytest.raises(DiskTrouble):
                        hurt.append()
                    assert hurt.ledger.trouble
                    fault.is_on = False
                if fault.has_struck and not cut:
                    hurt.append()
                    assert hurt.ledger.trouble is None
                    cut = on_card(disk.card.image("dropped"), hurt)
        if not cut:
            return first
        assert hurt.signed_twice == problems(hurt) == [], first
        assert restart(cut) == restart(on_card(disk.card.image("dropped"), hurt)) == Findings(), first
    raise AssertionError("the work never ends")


@pytest.fixture
def torn(root):
    made = Member(root, Random(0))
    made.start()
    made.receive(enrolment())
    made.append()
    zero_page(made.ledger.store.ring.path, 2)
    return made


def test_an_error_at_any_operation_loses_nothing_and_passes(root, torn):
    assert fail_each_operation(root, torn, lambda n: Fault(n, ERRORS[n % 3], is_lasting=n % 2)) > 60


@pytest.mark.slow
@pytest.mark.parametrize("is_lasting", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize("code", ERRORS, ids=errno.errorcode.get)
def test_every_error_at_every_operation_loses_nothing_and_passes(root, torn, code, is_lasting):
    assert fail_each_operation(root, torn, lambda n: Fault(n, code, is_lasting)) > 60


@pytest.mark.parametrize(
    ("code", "reason"),
    list(zip(ERRORS, ["is full", "is read-only", "fails (Input/output error)"], strict=True)),
)
def test_a_ledger_starts_and_reads_on_a_troubled_disk_and_says_why_it_cannot_write(
    root, member, code, reason
):
    with Disk(root).mounted() as disk:
        disk.before = failing(code)
        member.start()
        with pytest.raises(DiskTrouble):
            member.append()
    assert member.ledger.trouble == f"its disk {reason}"
    assert records_of(member.ledger) == member.promises.acknowledged


def fail_from_the_sync_on(disk):
    def before(call):
        if call == "ring sync":
            disk.before = failing(errno.EIO)
            disk.before(call)

    disk.before = before


@pytest.mark.parametrize("size_bytes", [8, 70_000], ids=["in the ring", "sealed"])
def test_a_commit_whose_sync_failed_does_not_share_a_position_with_the_next(root, member, size_bytes):
    member.append()
    with Disk(root).mounted() as disk:
        fail_from_the_sync_on(disk)
        with pytest.raises(DiskTrouble):
            member.append(size_bytes=9000)
    member.append(size_bytes=size_bytes)
    assert_intact(member)


def test_a_failed_commit_that_turns_up_during_the_next_is_not_contradicted(root, member):
    member.append()
    with Disk(root).mounted() as disk:
        fail_from_the_sync_on(disk)
        with pytest.raises(DiskTrouble):
            member.append()
    with pytest.raises(DiskTrouble), member.ledger.transaction() as transaction:
        transaction.append(NODE, *member.readings())
        member.ledger.store.load()  # as reading does when it comes upon damage
    assert member.append().first_seq == 3
    assert problems(member) == []


def test_the_ring_takes_small_commits_after_a_full_disk_has_refused_a_big_one(root, member):
    member.append()
    with Disk(root).mounted() as disk:
        disk.before = failing(errno.ENOSPC, "create")
        with pytest.raises(DiskTrouble):
            member.append(size_bytes=70_000)
        member.append()
    assert member.ledger.trouble is None
    assert_intact(member)


def test_nothing_is_signed_while_a_full_disk_keeps_a_lost_head_from_being_mended(root, member):
    member.append()
    member.seal()
    zero_fill(segments(member)[-1])
    zero_page(member.folder / "ledger" / "notes", 0)  # whose mending comes first, and fails
    with Disk(root).mounted() as disk:
        disk.before = failing(errno.ENOSPC, "create")
        member.start()
        with pytest.raises(DiskTrouble):
            member.append()
    member.append()
    assert member.signed_twice == []


@pytest.mark.parametrize("mishap", ["failed", "vanished"])
def test_a_prune_first_makes_good_a_checkpoint_that_is_not_there(root, member, mishap):
    member.checkpoint()
    old = member.append(3)
    member.seal()
    member.append()
    if mishap == "failed":
        with Disk(root).mounted() as disk, pytest.raises(DiskTrouble):
            disk.before = failing(errno.ENOSPC)
            member.checkpoint()
    else:
        member.checkpoint()
        (member.folder / "ledger" / "cache" / "savedtally").unlink()
    assert member.prune({old.log: Spans.of(1, 3)})
    member.start()
    assert len(member.tally.fed) == 4


def test_a_ring_that_vanishes_under_a_writer_is_made_anew(member):
    member.append()
    member.ledger.store.ring.path.unlink()
    with pytest.raises(DiskTrouble):
        member.append()
    member.append()
    assert member.signed_twice == [] and "ring had vanished" in member.ledger.incidents[0]


def test_a_card_that_ignores_writes_is_trouble_and_not_mended_for_ever(member, monkeypatch):
    zero_page(member.ledger.store.ring.path, 3)
    monkeypatch.setattr(ring, "write_at", lambda path, offset, data: None)
    member.start()
    assert "does not keep what is written" in member.ledger.trouble


def test_no_commit_goes_into_a_grown_ring_whose_name_is_not_durable(root, torn):
    torn.start()
    torn.append()  # opening an epoch would sync the folder too
    with Disk(root).mounted() as disk:

        def before(call):
            if call == "folder sync" and torn.ledger.store.ring.path.stat().st_size > 4 * 4096:
                disk.before = lambda call: None
                failing(errno.EIO)(call)

        disk.before = before
        torn.seal()
        assert disk.before is not before
        torn.append()
    assert restart(on_card(disk.card.image("dropped"), torn)) == Findings()


def test_a_blob_that_a_killed_process_all_but_stored_is_durable_once_stored_again(root, member):
    member.put_blob(b"first")
    with Disk(root).mounted() as disk:
        disk.before = failing(errno.EIO, "folder sync")
        with pytest.raises(NeoError):
            member.put_blob(b"second")
        disk.before = lambda call: None
        member.start()
        member.put_blob(b"second")
    assert restart(on_card(disk.card.image("dropped"), member)) == Findings()
