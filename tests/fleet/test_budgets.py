"""Work that is under way when its budget goes."""

import re

import pytest

from agent_neo.hardware.simulated import press_simulated_button, set_simulated
from neoctl import sample
from tests.rig import eventually, json_lines

SPINS = "import time\ndef run(data):\n    end = time.process_time() + float(data)\n    while time.process_time() < end: pass\n    return 1\n"  # noqa: E501


def busy_children(rig):
    return [p for p in rig.descendants("a") if p.status() == "running" and sum(p.cpu_times()[:2]) > 1]


def test_running_job_is_stopped_when_the_board_overheats_and_finishes_elsewhere_or_later(rig):
    rig.add("a")
    rig.start("a")
    job = rig.ctl_in_background("run", rig.skill(SPINS), rig.inputs({"x": b"600"}), "--cpu-seconds", 900)
    (child,) = eventually(lambda: busy_children(rig))
    set_simulated(rig.state("a"), temp_c=90)
    eventually(lambda: not child.is_running() or child.status() == "zombie", 10)
    assert "over its ceiling" in job.communicate(timeout=60)[1]


def test_costs_are_learned_and_kept_and_flash_writes_are_rationed(rig):
    rig.add("a")
    rig.start("a")
    results = rig.run(sample.MODEL, sample.IMAGES)
    rig.stop("a")
    rig.start("a")
    (skill,) = rig.json("budget", "a")["skills"]
    assert (skill["name"], skill["inputs"]) == ("sky.tflite", len(results))
    assert 0 < skill["cpu_s"] < 1 and skill["peak_bytes"] > 2**20

    rig.ctl("config", "set", "flash_mb", 1)
    inputs = rig.inputs({"x": b"1"})
    for filler in "ab":
        rig.ctl("run", rig.skill(f"# {filler * 900_000}\ndef run(data): return 1\n"), inputs, "--detach")
    eventually(lambda: rig.status()["a"]["reason"] == "it has written its 1 MiB a day to the card")


@pytest.mark.slow
def test_jobs_get_no_more_than_their_share_of_the_processor(rig):
    rig.add("a")
    rig.ctl("config", "set", "job_cpu_pct", 1)
    rig.start("a")
    cores = int(rig.status()["a"]["can"][0].split()[1])
    job = ("run", rig.skill(SPINS), rig.inputs({"x": b"600"}), "--cpu-seconds", 900)
    assert "jobs have had their 1% of the processor" in rig.ctl(*job, status=1).stderr
    (cost,) = rig.json("budget", "a")["skills"]
    assert 6 * cores <= cost["cpu_s"] <= 6 * cores + 6


@pytest.mark.slow
def test_many_short_inputs_get_no_more_than_the_share_either(rig):
    rig.add("a")
    rig.ctl("config", "set", "job_cpu_pct", 1)
    rig.start("a")
    cores = int(rig.status()["a"]["can"][0].split()[1])
    inputs = rig.inputs({f"{n}": b"1" for n in range(12 * cores)})
    done = rig.ctl("run", rig.skill(SPINS), inputs, "--json", status=1)
    assert re.search(
        "jobs have had their 1% of the processor|`job_cpu_pct` leaves", done.stdout + done.stderr
    )
    assert 5 * cores <= sum(result["ok"] for result in json_lines(done.stdout)) <= 6 * cores + 5


def test_node_declines_jobs_after_its_supply_dips(rig):
    rig.add("a")
    rig.start("a")
    set_simulated(rig.state("a"), is_under_voltage=True)
    eventually(lambda: rig.status()["a"]["reason"] == "its supply voltage has dipped")


def test_button_pauses_and_a_long_press_halts(rig):
    rig.add("a", "b")
    rig.start("a", "b")
    press_simulated_button(rig.state("a"))
    eventually(lambda: rig.status()["a"]["reason"] == "paused by its button")
    press_simulated_button(rig.state("a"), held=True)
    eventually(lambda: (rig.state("a") / "sim/power").read_text() == "off\n")
    assert rig.status()["a"]["reason"].startswith("halted by its button, with no alarm set")
