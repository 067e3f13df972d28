import json
from random import Random

import pytest

from agent_neo.ledger.epoch import Epoch
from agent_neo.runtime import durable
from benchmarks.power_cuts import __main__ as command
from benchmarks.power_cuts import workloads
from benchmarks.power_cuts.card import PAGE_BYTES, SECTOR_BYTES, Card, Naming, Sync, Write
from benchmarks.power_cuts.disk import Disk
from benchmarks.power_cuts.rig import AFTER_A_KILL, RECOVERY, Outcome, cut_power


@pytest.mark.parametrize("workload", workloads.WORKLOADS, ids=lambda workload: workload.__name__)
def test_a_cut_breaks_no_promise(workload):
    outcome = cut_power(50, seed=1, workloads=[workload])
    assert (outcome.cuts, outcome.lost, outcome.faults) == (50, 0, [])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_ten_thousand_cuts_lose_nothing():
    outcome = cut_power(10_000, seed=2)
    assert (outcome.cuts, outcome.lost, outcome.faults) == (10_000, 0, [])
    assert {RECOVERY, AFTER_A_KILL, "sealing", "merging", "pruning", "blobs"} <= outcome.phases.keys()


@pytest.mark.parametrize("kind", ["ring", "file", "folder"])
def test_a_removed_sync_shows_as_lost_records(kind):
    assert cut_power(20, seed=1, workloads=[workloads.merging], ignored=kind).lost


def test_a_start_that_trusts_what_a_killed_process_left_shows_as_lost_records(monkeypatch):
    def one_append(member):
        member.start()
        yield "appending"
        member.receive(workloads.enrolment())

    monkeypatch.setattr(durable, "write_at", lambda *place: None)  # by which a start syncs the ring
    outcome = cut_power(80, seed=1, workloads=[one_append])
    assert outcome.lost and all("(killed)" in fault for fault in outcome.faults)


def test_a_writer_that_keeps_its_epoch_after_a_loss_shows_as_signing_twice(monkeypatch):
    def lose_the_head(member):
        member.start()
        member.receive(workloads.enrolment())
        workloads.destroy(member, member.append())
        workloads.garble(member, member.ledger.store.ring.path, 1)
        yield "mending"
        member.start()

    monkeypatch.setattr(Epoch, "abandon", lambda epoch: None)
    assert "signed again" in cut_power(3, seed=1, workloads=[lose_the_head]).faults[0]


def test_a_write_that_goes_around_the_test_disk_is_noticed(tmp_path):
    with pytest.raises(AssertionError, match="stray"), Disk(tmp_path).mounted():
        durable.write_file(tmp_path / "logged", b"data")
        (tmp_path / "stray").write_bytes(b"data")


def outcomes(card, fate, path):
    return {card.image(fate, Random(seed)).get(path) for seed in range(60)}


def test_an_unsynced_write_may_be_dropped_reordered_torn_or_garbled():
    old, new = b"o" * PAGE_BYTES, b"n" * PAGE_BYTES
    card = Card.holding({"ring": old * 3}).after(Write(0, 0, new * 2))
    assert outcomes(card, "reordered", "ring") == {a + b + old for a in (old, new) for b in (old, new)}
    assert any(data[0] != data[SECTOR_BYTES] for data in outcomes(card, "torn", "ring"))
    assert new + bytes(PAGE_BYTES) + old in outcomes(card, "zeros", "ring")
    assert all(len(set(data)) > 200 and data.endswith(old) for data in outcomes(card, "noise", "ring"))
    assert outcomes(card.after(Sync(0)), "noise", "ring") == {new * 2 + old}


def test_a_small_write_may_garble_its_whole_page():
    card = Card.holding({"file": b"o" * PAGE_BYTES}).after(Write(0, 100, b"n"))
    assert outcomes(card, "zeros", "file") == {bytes(PAGE_BYTES)}


def test_a_name_and_its_data_are_durable_apart():
    card = Card().after(Naming(".", {"new": 1})).after(Write(1, 0, b"data"))
    assert outcomes(card.after(Sync(1)), "hollow", "new") == {None, b"data"}
    assert outcomes(card.after(Sync(".")), "hollow", "new") == {bytes(4)}


def test_the_command_counts_cuts_by_phase_and_repeats_with_its_seed(capsys):
    reports = []
    for _ in range(2):
        assert command.main(["--cuts", "12", "--seed", "3", "--json"]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[0] == reports[1]
    assert (sum(reports[0]["phases"].values()), reports[0]["acknowledged_records_lost"]) == (12, 0)


def test_the_command_fails_on_a_loss(capsys, monkeypatch):
    monkeypatch.setattr(command, "cut_power", lambda cuts, seed: Outcome(seed, lost=2, faults=["here"]))
    assert command.main([]) == 1
    assert "2  acknowledged records lost" in capsys.readouterr().out
