import socket

import pytest

from agent_neo.hardware.simulated import press_simulated_button, set_simulated
from neoctl import sample
from tests.rig import eventually


def test_hot_low_or_paused_node_says_why_and_the_work_goes_elsewhere(rig):
    rig.add("cool", "hot", "resting")
    rig.add("low", battery_pct=20)
    rig.start("cool", "hot", "resting", "low")
    set_simulated(rig.state("hot"), temp_c=82)
    rig.ctl("pause", "resting")

    done = rig.ctl("run", sample.MODEL, sample.IMAGES)

    assert "24 inputs succeeded and 0 failed: cool ran 24." in done.stderr
    assert "hot declined: temperature is 82 °C" in done.stderr
    assert "low declined: battery is at 20%" in done.stderr
    assert "resting declined: paused" in done.stderr
    rig.ctl("config", "set", "battery_floor_pct", "10", "--node", "low")
    assert rig.run(sample.MODEL, sample.IMAGES / "sun-01.png", "--on", "low")["sun-01.png"]["ok"]


@pytest.mark.slow
def test_button_pauses_across_a_restart_and_a_detached_job_waits_for_it(rig):
    rig.add("a")
    rig.start("a")
    led = rig.state("a") / "sim" / "led"
    eventually(lambda: led.read_text() == "0\n")
    press_simulated_button(rig.state("a"))
    eventually(lambda: led.read_text() == "1\n", timeout_s=5)  # an active node's next flash is 10 s off
    eventually(lambda: rig.status()["a"]["state"] == "paused")
    rig.kill("a")
    rig.start("a")
    assert rig.status()["a"]["state"] == "paused"

    rig.ctl("run", sample.MODEL, sample.IMAGES, "--detach")
    assert rig.json("jobs")["jobs"][0]["succeeded"] == 0
    press_simulated_button(rig.state("a"))

    eventually(lambda: rig.json("jobs")["jobs"][0]["succeeded"] == 24)


@pytest.mark.slow
def test_node_with_a_taken_port_and_a_mistyped_board_still_joins_and_says_so(rig):
    rig.add("a", "b")
    (rig.state("b") / "board.toml").write_text("batery_wh = 10\n")
    with socket.create_server(rig.address("b")):
        rig.start("a", "b")
        faults = " ".join(eventually(lambda: (found := rig.status()["b"]["faults"])[1:] and found))
    assert "Did you mean `battery_wh`" in faults and "cannot listen on port" in faults


def test_brain_abstains_then_blocks_a_skill_that_keeps_failing_but_no_other(rig):
    rig.add("a")
    rig.start("a")
    broken = rig.skill("def run(data):\n    return 1 / 0\n", "broken.py")
    sound = rig.skill("def run(data):\n    return 1\n", "sound.py")
    folder = rig.inputs({str(n): b"x" for n in range(10)})

    def error(*options):
        return rig.run(broken, folder, *options, status=1)["0"]["error"]

    assert all("ZeroDivisionError" in error() for _ in range(3))
    eventually(lambda: "the brain gives it" in error(), timeout_s=60)
    assert all(result["ok"] for result in rig.run(sound, folder).values())
    assert "ZeroDivisionError" in error("--force")

    assert rig.records("a", "brain.trained")
    rig.kill("a")
    rig.start("a")
    eventually(lambda: "the brain gives it" in error())
