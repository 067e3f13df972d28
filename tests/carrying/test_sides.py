"""Real nodes in two sides that never link, since they never run at the same time."""

import os
import shutil
import signal

import pytest

from agent_neo.blobs.store import BlobStore
from agent_neo.carrying.cargo import Cargo, noted_needs
from agent_neo.metabolism.readings import Reading
from agent_neo.runtime.limits import BLOCK_BYTES
from neoctl import enrolment
from neoctl.fleet import open_fleet, open_ledger
from tests.rig import PASSPHRASE, eventually

SKILL = "def run(data):\n    return len(data)\n"


def record_readings(rig, name, count):
    """As a node would have, before it was stopped."""
    node = rig.credentials(name)
    ledger = open_ledger(node)
    with ledger.transaction() as transaction:
        transaction.append(node.key, *(Reading("probe", number) for number in range(count)))
    ledger.close()


def second_host(rig):
    with open_fleet(rig.folder) as fleet:
        enrolment.enroll_machine(fleet, rig.owner, "host", "tablet", rig.scratch / "tablet", {})
    return rig.scratch / "tablet"


def unfinished_job(rig, name):
    """The node holds a job that its battery keeps it from running. Returns the job and its skill's CID."""
    inputs = rig.inputs({"clip": os.urandom(3 * BLOCK_BYTES)})
    job = rig.json("run", rig.skill(SKILL), inputs, "--detach")
    assert job["coordinator"] == name
    return job["job"], BlobStore(rig.scratch).put(SKILL.encode())


def first_visit(rig, name, *options):
    """Starts the node, and lets no other command near it, since any might leave it records."""
    rig.start(name, wait=False)
    eventually(lambda: "Listening" in (rig.state(name) / "neod.log").read_text(), 60)
    outcome = rig.json("visit", *options)
    rig.kill(name)  # at once: the visit has promised that all is on the card
    return outcome


def age_blobs(folder):
    for path in BlobStore(folder).files():
        os.utime(path, (1, 1))


def test_visits_carry_records_and_blobs_between_sides(rig):
    rig.add("ridge", battery_pct=5)
    rig.add("creek")
    carrier = ("--fleet", second_host(rig))
    assert rig.json("visit", *carrier, status=1)["nodes"] == []
    record_readings(rig, "ridge", 3000)
    rig.start("ridge")
    job, skill = unfinished_job(rig, "ridge")
    rig.ctl("config", "set", "keep_all", "true", "--node", "creek")

    first = rig.json("visit", *carrier)
    assert first["nodes"] == ["ridge"] and first["took"]["journal_records"] > 3000
    assert skill in first["took"]["blobs"] and first["took"]["blob_bytes"] > 3 * BLOCK_BYTES
    rig.stop("ridge")

    second = first_visit(rig, "creek", "--blob", skill, *carrier)
    assert second["left"]["blobs"] == [skill]
    assert second["left"]["journal_records"] > 3000 and second["left"]["fleet_records"] >= 1
    assert len(rig.records("creek", "sensor")) == 3000
    assert [row["body"]["job"] for row in rig.records("creek", "job.adopted")] == [job]
    assert BlobStore(rig.state("creek")).read(skill) == SKILL.encode()


@pytest.mark.slow
def test_a_node_gets_back_a_blob_that_it_needs_from_cargo_that_outlives_tidying(rig):
    rig.add("ridge", battery_pct=5)
    tablet = second_host(rig)
    rig.start("ridge")
    _, skill = unfinished_job(rig, "ridge")
    limited = rig.json("visit", "--max-mb", "0.1", "--fleet", tablet)
    assert len(limited["blobs_over_limit"]) == 1 and limited["took"]["blob_bytes"] < 100_000
    assert rig.json("visit", "--fleet", tablet)["took"]["blobs"] == limited["blobs_over_limit"]

    stray = BlobStore(tablet).put(b"of no use to anyone")
    Cargo(tablet).hold([kept := BlobStore(tablet).put(b"named by no job")])
    age_blobs(tablet)
    rig.ctl("jobs", "--fleet", tablet)
    (BlobStore(rig.state("ridge")).folder / skill).unlink()
    assert rig.json("visit", "--fleet", tablet)["left"]["blobs"] == [skill]
    assert BlobStore(rig.state("ridge")).read(skill) == SKILL.encode()
    assert BlobStore(tablet).block(kept) and not BlobStore(tablet).block(stray)
    rig.ctl("carry", "drop", kept, "--fleet", tablet)
    assert kept not in [row["cid"] for row in rig.json("carry", "list", "--fleet", tablet)]


@pytest.mark.slow
def test_a_visit_brings_a_keeper_the_journal_of_a_node_that_it_has_never_heard_of(rig):
    rig.add("creek")
    rig.ctl("config", "set", "keep_all", "true", "--node", "creek")
    rig.add("ridge")
    record_readings(rig, "ridge", 100)
    rig.start("ridge")
    rig.ctl("visit")
    rig.stop("ridge")
    first_visit(rig, "creek")
    assert len(rig.records("creek", "sensor")) == 100


@pytest.mark.slow
def test_a_visit_gives_a_rebuilt_node_its_journal_back(rig):
    rig.add("ridge")
    record_readings(rig, "ridge", 100)
    rig.start("ridge")
    rig.ctl("visit")
    rig.stop("ridge")
    shutil.rmtree(rig.state("ridge"))
    with open_fleet(rig.folder) as fleet:
        enrolment.rebuild_node(fleet, rig.owner, fleet.member("ridge"), rig.state("ridge"))
    assert first_visit(rig, "ridge")["left"]["journal_records"] >= 100
    assert len(rig.records("ridge", "sensor")) == 100


@pytest.mark.slow
def test_another_owners_host_leaves_fleet_records_and_takes_no_journal(rig):
    rig.add("ridge")
    record_readings(rig, "ridge", 10)
    with open_fleet(rig.folder) as fleet:
        enrolment.enroll_owner(fleet, rig.owner, "bob", rig.scratch / "bob", PASSPHRASE)
    rig.ctl("proposals", "add", "Move the mast", "--fleet", rig.scratch / "bob")
    outcome = first_visit(rig, "ridge", "--fleet", rig.scratch / "bob")
    assert (outcome["nodes"], outcome["took"]["journal_records"]) == (["ridge"], 0)
    assert len(rig.records("ridge", "proposal")) == 1


@pytest.mark.slow
def test_a_stick_goes_from_a_running_node_to_a_running_node_a_stopped_one_and_a_host(rig):
    rig.add("ridge", battery_pct=5)
    rig.add("creek", "shed")
    tablet, stick = second_host(rig), rig.scratch / "stick.carry"
    with open_fleet(rig.folder) as fleet:
        enrolment.brief(fleet, rig.credentials("ridge"))
    record_readings(rig, "ridge", 500)
    rig.start("ridge")
    job, skill = unfinished_job(rig, "ridge")
    rig.ctl("config", "set", "keep_all", "true")
    eventually(lambda: skill in noted_needs(rig.state("ridge")))
    assert skill in rig.json("carry", "export", stick, "--state", rig.state("ridge"))["blobs"]
    rig.stop("ridge")

    taken = rig.json("carry", "import", stick, "--state", rig.state("shed"))
    assert taken["maker"] == "ridge" and taken["journal_records"] > 500
    assert rig.json("carry", "import", stick, "--fleet", tablet)["blobs"] == taken["blobs"]

    rig.start("creek", wait=False)
    eventually((rig.state("creek") / "neod.pid").exists)
    assert rig.json("carry", "import", stick, "--state", rig.state("creek"))["blobs"] == taken["blobs"]
    assert "no file" in rig.ctl("carry", "import", "absent", "--state", rig.state("creek"), status=2).stderr
    assert len(rig.records("creek", "sensor")) == 500 and not list(rig.state("creek").glob("import.*"))
    rig.ctl("ledger", "verify", "--state", rig.state("creek"))
    # The job that one side could not afford is finished on the other, by a host that never saw the first.
    rig.ctl("jobs", "resume", job, "--fleet", tablet)
    assert rig.json("jobs", "results", job, "--fleet", tablet)["output"] == 3 * BLOCK_BYTES


@pytest.mark.slow
def test_an_import_outlasts_the_death_of_the_node_that_it_was_waiting_for(rig):
    rig.add("ridge")
    stick = rig.scratch / "stick.carry"
    rig.ctl("proposals", "add", "Move the mast")
    rig.ctl("carry", "export", stick)
    rig.start("ridge", wait=False)
    eventually((rig.state("ridge") / "neod.pid").exists)
    rig.daemons["ridge"].send_signal(signal.SIGSTOP)
    waiting = rig.ctl_in_background("carry", "import", stick, "--state", rig.state("ridge"))
    eventually((rig.state("ridge") / "import.asked").exists)
    assert rig.records("ridge", "proposal") == []
    rig.kill("ridge")
    assert waiting.wait(30) == 0 and len(rig.records("ridge", "proposal")) == 1
