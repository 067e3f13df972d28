"""Cards that die, are restored from old images, or are copied into a second board."""

import shutil

import pytest

from neoctl import sample
from tests.housekeeping.field import (
    await_readings,
    collected,
    faults,
    fit_sensor,
    places,
    readings,
    set_sensor,
    tally,
)
from tests.rig import PASSPHRASE, eventually


def start_with_a_keeper(rig):
    rig.add("a", "b")
    fit_sensor(rig, "a")
    rig.start("a", "b")
    await_readings(rig, "b", 1)


def take_image(rig):
    rig.stop("a")
    shutil.copytree(rig.state("a") / "ledger", rig.scratch / "image")


def write_image_back(rig):
    """As `dd` would: the files that have not changed keep their inodes and times."""
    ledger = rig.state("a") / "ledger"
    shutil.rmtree(ledger / "sealed", ignore_errors=True)
    shutil.copytree(
        rig.scratch / "image", ledger, dirs_exist_ok=True, ignore=shutil.ignore_patterns("anchor")
    )


def test_node_with_a_dead_card_is_rebuilt_records_at_once_and_fetches_its_history(rig):
    start_with_a_keeper(rig)
    rig.kill("a")
    history = readings(rig, "b")
    rig.stop("b")
    shutil.rmtree(rig.state("a"))

    rig.ctl("rebuild", "a", "--out", rig.state("a"), NEO_PASSPHRASE=PASSPHRASE)
    fit_sensor(rig, "a", 2)
    rig.start("a", wait=False)
    await_readings(rig, "a", 2)
    assert "waiting to fetch its own history" in faults(rig, "a")
    rig.start("b", wait=False)

    eventually(lambda: places(history) <= places(readings(rig, "a")))
    await_readings(rig, "b", 2)
    assert len({row["epoch"] for row in readings(rig, "b")}) == 2
    eventually(lambda: (rig.status()["a"]["state"], faults(rig, "a")) == ("active", ""))
    serial = (rig.state("a") / "sim" / "serial-number").read_text()
    assert rig.ctl("config", "get", "serial", "--node", "a").stdout == serial


@pytest.mark.slow
def test_node_whose_files_are_all_zeros_keeps_its_identity_and_records_the_loss(rig):
    start_with_a_keeper(rig)
    rig.stop("a")
    history, state = readings(rig, "b"), rig.state("a")
    for file in [state / "key.pem", state / "member.json", *(state / "ledger").rglob("*")]:
        if file.is_file():
            file.write_bytes(bytes(file.stat().st_size))

    rig.start("a")

    eventually(lambda: places(history) <= places(readings(rig, "a")))
    incidents = str(eventually(lambda: rig.records("a", "ledger.incident")))
    assert "key.pem was damaged" in incidents and "spare copy" in incidents
    assert list((state / "damaged").glob("ring.*"))
    rig.ctl("ledger", "verify", "--state", state)


@pytest.mark.slow
def test_old_image_that_can_ask_a_peer_does_not_fork(rig):
    start_with_a_keeper(rig)
    take_image(rig)
    set_sensor(rig, "a", 2)
    rig.start("a")
    await_readings(rig, "b", 2)
    rig.stop("a")

    write_image_back(rig)
    set_sensor(rig, "a", 3)
    rig.start("a")

    await_readings(rig, "b", 3)
    assert tally(readings(rig, "a"))[2] == tally(readings(rig, "b"))[2]
    assert not any(row["branch"] for row in collected(rig))
    assert rig.status()["a"]["state"] == "active"


@pytest.mark.slow
def test_old_image_that_records_out_of_reach_is_quarantined_until_cleared_and_loses_nothing(rig):
    start_with_a_keeper(rig)
    take_image(rig)
    parting = max(row["seq"] for row in readings(rig, "a")) + 1
    set_sensor(rig, "a", 2)
    rig.start("a")
    await_readings(rig, "b", 2)
    rig.stop("a")
    rig.stop("b")
    write_image_back(rig)
    set_sensor(rig, "a", 3)
    rig.start("a", wait=False)
    await_readings(rig, "a", 3)
    rig.stop("a")
    expected = tally(readings(rig, "a")) | tally(readings(rig, "b"))
    set_sensor(rig, "a", 4)

    rig.start("a", "b")

    eventually(lambda: rig.status()["a"]["state"] == "stalled")
    assert f"forks at record {parting}." in rig.status()["a"]["reason"]
    eventually(lambda: f"forks at record {parting}." in faults(rig, "b"))
    assert "a declined: a is quarantined" in rig.ctl("run", sample.MODEL, sample.IMAGES).stderr
    await_readings(rig, "b", 4)  # it goes on recording
    rig.ctl("ledger", "verify", "--state", rig.state("b"), status=1)

    rig.ctl("ledger", "clear", "a", NEO_PASSPHRASE=PASSPHRASE)

    eventually(lambda: rig.status()["a"]["state"] == "active")
    for rows in (collected(rig), readings(rig, "a"), readings(rig, "b")):
        assert [tally(rows)[value] for value in (1, 2, 3)] == [expected[value] for value in (1, 2, 3)]
    rig.ctl("ledger", "verify")
    assert "nothing to clear" in rig.ctl("ledger", "clear", "a", status=1).stderr


@pytest.mark.slow
def test_cloned_card_records_nothing_and_displaces_nobody_until_the_swap_is_confirmed(rig_on_each_broker):
    rig = rig_on_each_broker
    start_with_a_keeper(rig)
    rig.stop("a")
    shutil.copytree(rig.state("a"), rig.state("copy"))
    (rig.state("copy") / "sim" / "serial-number").write_text("10000000C0FFEE00\0")
    set_sensor(rig, "copy", 2)
    rig.start("a")
    losses = (rig.state("b") / "neod.log").read_text().count("Lost the link")

    rig.start("copy", wait=False)

    eventually(lambda: "serial 10000000c0ffee00" in faults(rig, "a"))
    assert rig.status()["a"]["state"] == "active"
    assert (rig.state("b") / "neod.log").read_text().count("Lost the link") == losses
    rig.stop("a")
    eventually(lambda: rig.status()["a"]["state"] == "stalled")
    assert not tally(readings(rig, "copy"))[2]

    rig.ctl("config", "set", "serial", "10000000c0ffee00", "--node", "a")

    await_readings(rig, "b", 2)
    eventually(lambda: rig.status()["a"]["state"] == "active")
    assert not any(row["branch"] for row in collected(rig))
