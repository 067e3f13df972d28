"""Jobs while nodes, brokers and hosts die."""

import json
import signal
from pathlib import Path

import psutil
import pytest

from tests.rig import Rig, eventually, json_lines

SLOW_DOUBLE = "import time\ndef run(data):\n    time.sleep(0.004)\n    return 2 * int(data)\n"


def numbers(rig, count):
    return rig.inputs({str(n): b"%d" % n for n in range(count)})


def assert_one_right_result_each(results, count):
    assert sorted((int(Path(r["input"]).name), r["output"]) for r in results) == [
        (n, 2 * n) for n in range(count)
    ]


def read_until(command, condition):
    results = []
    while not condition(results):
        results.append(json.loads(command.stdout.readline()))
    return results


def only_job(rig):
    (job,) = rig.json("jobs")["jobs"]
    return job


def test_node_killed_among_1000_inputs_loses_none_and_catches_up(rig_on_each_broker):
    rig = rig_on_each_broker
    rig.add("a", "b", "c")
    rig.start("a", "b", "c")
    command = rig.ctl_in_background("run", rig.skill(SLOW_DOUBLE), numbers(rig, 1000), "--json")
    results = read_until(command, lambda seen: any(result["node"] == "b" for result in seen))
    family = rig.descendants("b")

    rig.kill("b")

    assert len(results) < 1000
    results += json_lines(command.stdout.read())
    assert command.wait() == 0
    assert_one_right_result_each(results, 1000)
    assert psutil.wait_procs(family, timeout=10)[1] == []
    assert rig.status()["b"]["state"] == "overdue"

    rig.ctl("proposals", "add", "made while b was dead")
    rig.start("b")
    eventually(lambda: rig.records("b", "proposal.made"))
    for name in "abc":
        rig.ctl("ledger", "verify", "--state", rig.state(name))
    stored = json_lines(rig.ctl("jobs", "results", only_job(rig)["id"], "--json").stdout)
    assert sorted(stored, key=str) == sorted(results, key=str)
    rig.ctl("ledger", "verify")


def test_job_waits_with_no_node_in_reach_and_needs_its_files_no_more(rig):
    rig.add("a")
    folder = numbers(rig, 20)
    done = rig.ctl("run", rig.skill(SLOW_DOUBLE), folder, "--json", status=1)
    assert done.stdout == "" and "waits in the ledger" in done.stderr
    job = only_job(rig)
    assert job["state"] == "waiting"
    folder.rename(folder.with_name("moved"))

    rig.start("a")

    eventually(lambda: only_job(rig)["state"] == "done")
    assert_one_right_result_each(json_lines(rig.ctl("jobs", "results", job["id"][:6], "--json").stdout), 20)


@pytest.mark.slow
def test_detached_job_survives_the_death_of_its_coordinator(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    job = rig.json("run", rig.skill(SLOW_DOUBLE), numbers(rig, 1500), "--detach")
    eventually(lambda: rig.records(job["coordinator"], "job.results"))

    rig.kill(job["coordinator"])

    assert sum(r["body"]["inputs"] for r in rig.records(job["coordinator"], "job.results")) < 1500
    rig.start(job["coordinator"])
    assert_one_right_result_each(json_lines(rig.ctl("jobs", "results", job["job"], "--json").stdout), 1500)


@pytest.mark.slow
def test_host_finishes_a_job_whose_coordinator_is_lost(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    job = rig.json("run", rig.skill(SLOW_DOUBLE), numbers(rig, 1000), "--detach")
    rig.kill(job["coordinator"])

    assert "is not in reach" in rig.ctl("jobs", "results", job["job"], status=1).stderr
    assert "neoctl jobs resume" in only_job(rig)["reason"]
    shown = json_lines(rig.ctl("jobs", "resume", job["job"], "--json").stdout)
    assert_one_right_result_each(shown, 1000)

    assert_it_does_no_more_on_its_return(rig, job["coordinator"])
    later = json_lines(rig.ctl("jobs", "results", job["job"], "--json").stdout)
    assert sorted(later, key=str) == sorted(shown, key=str)


@pytest.mark.slow
def test_cancellation_reaches_a_coordinator_that_was_off(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    job = rig.json("run", rig.skill(SLOW_DOUBLE), numbers(rig, 3000), "--detach")
    rig.kill(job["coordinator"])

    rig.ctl("jobs", "cancel", job["job"])

    assert_it_does_no_more_on_its_return(rig, job["coordinator"])
    assert rig.json("jobs")["jobs"][0]["state"] == "stopped"


def assert_it_does_no_more_on_its_return(rig, coordinator):
    def results():
        return [
            record for record in rig.records(coordinator, "job.results") if record["author"] == coordinator
        ]

    before = results()
    rig.start(coordinator)
    eventually(lambda: rig.records(coordinator, "job.recalled"))
    rig.run(rig.skill(SLOW_DOUBLE), rig.scratch / "inputs" / "1", "--on", coordinator)
    assert results() == before


@pytest.mark.slow
def test_job_of_a_killed_host_goes_on_from_where_it_stopped(rig):
    rig.add("a")
    rig.start("a")
    command = rig.ctl_in_background("run", rig.skill(SLOW_DOUBLE), numbers(rig, 600), "--json")
    read_until(command, bool)
    job = only_job(rig)
    assert job["coordinator"] == "owner-host"  # a live job is not taken from its command

    command.kill()
    command.wait()

    assert_one_right_result_each(json_lines(rig.ctl("jobs", "results", job["id"], "--json").stdout), 600)
    assert 0 < sum(r["body"]["inputs"] for r in rig.records("a", "job.results")) < 600


def test_ctrl_c_and_cancel_stop_a_job_for_good(rig):
    rig.add("a")
    rig.start("a")
    skill, folder = rig.skill(SLOW_DOUBLE), numbers(rig, 5000)
    command = rig.ctl_in_background("run", skill, folder, "--json")
    read_until(command, bool)
    command.send_signal(signal.SIGINT)
    assert command.communicate()[1].startswith("Cancelled job")
    assert only_job(rig)["state"] == "stopped"

    job = rig.json("run", skill, folder, "--detach")["job"]
    rig.ctl("jobs", "cancel", job)

    assert [record["body"]["job"] for record in rig.records("a", "job.recalled")] == [job]
    results = json_lines(rig.ctl("jobs", "results", job, "--json", status=1).stdout)
    assert len(results) == 5000 and "cancelled" in results[-1]["error"]


def test_node_restarts_a_broker_that_dies(tmp_path):
    with Rig(tmp_path, "mosquitto") as rig:
        rig.add("a")
        rig.start("a")
        (broker,) = rig.descendants("a")
        broker.kill()
        broker.wait()
        eventually(lambda: rig.status()["a"]["state"] == "active")


def test_damage_is_named_and_then_mended_from_a_peer(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    for text in ("first", "second", "third"):
        rig.ctl("proposals", "add", text)
    rig.stop("a")
    file = rig.state("a") / "ledger" / "ring"
    place = file.read_bytes().index(b"second")
    file.write_bytes(file.read_bytes().replace(b"second", b"sekond"))

    report = rig.ctl("ledger", "verify", "--state", rig.state("a"), status=1).stdout
    assert f"bytes {place - place % 4096} to" in report and "owner-host's fleet log" in report

    rig.start("a")
    eventually(lambda: len(rig.records("a", "proposal.made")) == 3)
    rig.ctl("ledger", "verify", "--state", rig.state("a"))


@pytest.mark.slow
def test_work_leaves_a_frozen_node(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    command = rig.ctl_in_background("run", rig.skill(SLOW_DOUBLE), numbers(rig, 1000), "--json")
    results = read_until(command, lambda seen: any(result["node"] == "b" for result in seen))

    rig.daemons["b"].send_signal(signal.SIGSTOP)

    assert_one_right_result_each(results + json_lines(command.stdout.read()), 1000)
    rig.daemons["b"].send_signal(signal.SIGCONT)
    eventually(lambda: rig.status()["b"]["links"] == ["a"])
