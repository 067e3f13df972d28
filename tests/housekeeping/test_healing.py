"""Worn, full and read-only cards under a running node."""

import os
import re
import shutil
import subprocess
from contextlib import suppress

import pytest

from agent_neo.proposals.queue import propose
from neoctl import sample
from neoctl.fleet import open_fleet
from tests import needs
from tests.housekeeping.field import await_readings, faults, fit_sensor, places, readings, set_sensor
from tests.rig import eventually


def scribble(path, offset=None):
    """One byte, or else all of them."""
    with path.open("r+b") as file:
        file.seek(offset or 0)
        file.write(
            b"\xa5" * path.stat().st_size if offset is None else bytes([path.read_bytes()[offset] ^ 1])
        )


def first_segment(rig, name):
    return eventually(lambda: min((rig.state(name) / "ledger" / "sealed").glob("*.seg"), default=None))


@pytest.mark.slow
def test_background_audit_repairs_a_sealed_file_and_refetches_a_blob(rig):
    rig.add("a", "b")
    fit_sensor(rig, "a")
    rig.start("a", "b")
    for name in "ab":
        rig.run(sample.MODEL, sample.IMAGES / "sun-01.png", "--on", name)
    segment = first_segment(rig, "a")
    rig.stop("a")
    before = readings(rig, "a")
    blob = max((rig.state("a") / "blobs" / "v1").iterdir(), key=lambda path: path.stat().st_size)
    scribble(segment, segment.stat().st_size - 1)  # its parity, which no reader looks at
    scribble(blob, 100)
    assert str(segment) in rig.ctl("ledger", "verify", "--state", rig.state("a"), status=1).stdout

    rig.start("a")

    eventually(lambda: "parity has repaired it" in faults(rig, "a") and blob.name in faults(rig, "a"))
    eventually(lambda: blob.exists() and blob.read_bytes() == sample.MODEL.read_bytes())
    rig.ctl("ledger", "verify", "--state", rig.state("a"))
    assert places(before) <= places(readings(rig, "a"))
    assert len(list((rig.state("a") / "damaged").iterdir())) == 2


@pytest.mark.slow
def test_what_no_peer_has_is_reported_exactly_until_one_has_it_or_the_owner_accepts(rig):
    rig.add("a", "b")
    fit_sensor(rig, "a")
    rig.start("a", "b")
    await_readings(rig, "b", 1, count=30)
    rig.stop("b")
    before = readings(rig, "b")

    segment = first_segment(rig, "a")
    rig.stop("a")  # or the host might collect them from its memory, and give them back
    scribble(segment)
    rig.start("a")
    report = rig.ctl("ledger", "repair", "a", status=1).stderr

    lost = sorted(seq for _, seq, _ in places(before) - places(readings(rig, "a")))
    assert re.search(rf"a's journal log, epoch \w+: records {lost[0]} to {lost[-1]} missing", report)
    eventually(lambda: f"records {lost[0]} to {lost[-1]} missing" in faults(rig, "a"))
    rig.start("b")
    eventually(lambda: "missing" not in faults(rig, "a"))
    assert places(before) <= places(readings(rig, "a"))

    rig.stop("b")
    set_sensor(rig, "a", 2)
    await_readings(rig, "a", 2)
    ring = rig.state("a") / "ledger" / "ring"
    scribble(ring, ring.read_bytes().index(b"value\xcb\x40\x00"))
    rig.ctl("ledger", "repair", "a", status=1)
    assert "accepted a loss" in rig.ctl("ledger", "repair", "a", "--accept-loss").stderr
    assert "not held here" in rig.ctl("ledger", "verify", "--state", rig.state("a")).stderr


def test_host_repairs_its_own_ledger_from_a_node(rig):
    rig.add("a")
    rig.start("a")
    spare = (rig.folder / "spare" / "fleet").read_bytes()
    with open_fleet(rig.folder) as fleet:
        for number in range(16):
            with fleet.ledger.transaction() as transaction:
                transaction.append(fleet.credentials.key, propose(f"number {number}"))
    rig.status()
    scribble(min((rig.folder / "ledger" / "sealed").glob("*.seg")))
    (rig.folder / "spare" / "fleet").write_bytes(spare)
    rig.ctl("ledger", "verify", status=1)

    assert "The ledger is sound" in rig.ctl("ledger", "repair").stderr

    assert len(rig.json("proposals", "list", "--offline")) == 16
    rig.ctl("ledger", "verify")


@pytest.fixture
def small_card(rig):
    """Node a's ledger, on a file system of its own."""
    rig.add("a")
    ledger = rig.state("a") / "ledger"
    ledger.rename(rig.scratch / "ledger")
    ledger.mkdir()
    if subprocess.run([needs.program("mount"), "-t", "tmpfs", "-o", "size=8m", "card", ledger]).returncode:
        needs.missing("the right to mount a tmpfs")
    shutil.copytree(rig.scratch / "ledger", ledger, dirs_exist_ok=True)
    yield ledger
    subprocess.run(["umount", "--lazy", ledger], check=True)


def fill(card):
    with suppress(OSError):
        (card / "filler.bin").write_bytes(bytes(9_000_000))


def remount(card, mode):
    eventually(lambda: not subprocess.run(["mount", "-o", f"remount,{mode}", card]).returncode)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "begin", "end"),
    [
        ("full", fill, lambda card: os.unlink(card / "filler.bin")),
        ("read-only", lambda card: remount(card, "ro"), lambda card: remount(card, "rw")),
    ],
    ids=["full", "read-only"],
)
@pytest.mark.parametrize("from_boot", [False, True])
def test_node_stalls_with_the_reason_and_then_records_what_it_held(
    rig, small_card, trouble, begin, end, from_boot
):
    fit_sensor(rig, "a")
    rig.start("a")
    await_readings(rig, "a", 1)
    if from_boot:
        rig.stop("a")
    begin(small_card)
    if from_boot:
        rig.start("a")

    eventually(lambda: rig.status()["a"]["reason"] == f"it cannot record, because its disk is {trouble}", 90)
    set_sensor(rig, "a", 2)
    assert f"its disk is {trouble}" in rig.ctl("run", sample.MODEL, sample.IMAGES, status=1).stderr
    if trouble == "read-only":
        assert "No node in reach could store it" in rig.ctl("config", "set", "job_slots", 3).stderr
    set_sensor(rig, "a", 3)
    end(small_card)

    eventually(lambda: rig.status()["a"]["state"] == "active")
    await_readings(rig, "a", 2, count=1)
    times = [row["time"] for row in readings(rig, "a")]
    assert times == sorted(set(times))
    eventually(lambda: f"its disk is {trouble}" in str(rig.records("a", "ledger.incident")))
    rig.ctl("ledger", "verify", "--state", rig.state("a"))


@pytest.mark.slow
def test_host_with_a_full_disk_says_that_it_collected_nothing(rig):
    rig.add("a")
    fit_sensor(rig, "a", every_s=0.01, count=40)
    rig.start("a")
    disk = rig.scratch / "disk"
    disk.mkdir()
    if subprocess.run([needs.program("mount"), "-t", "tmpfs", "-o", "size=8m", "disk", disk]).returncode:
        needs.missing("the right to mount a tmpfs")
    try:
        shutil.copytree(rig.folder, disk / "fleet", ignore=shutil.ignore_patterns("nodes"))
        fill(disk)
        done = eventually(
            lambda: (
                (done := rig.ctl("ledger", "collect", "--fleet", disk / "fleet", status=None)).returncode
                and done
            )
        )
        assert done.returncode == 1 and "its disk is full" in done.stderr and "Collected" not in done.stderr
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
