"""`neod check` at the box, and the same devices in a running node."""

import csv
import json
import subprocess

import pytest
from gpiod.line import Value

from agent_neo.hardware.board import BatterySection, Board, PinSection
from agent_neo.hardware.checks import check_devices
from agent_neo.hardware.simulated import set_simulated
from tests.hardware.wires import Line, wire_gpio
from tests.rig import BIN, environment, eventually

BOARD_FILE = """\
read_every_s = 0.1

[battery]
driver = "command"
command = ["cat", "gauge"]
every_s = 2
chemistry = "lifepo4"
cells = 4

[sensors.soil]
command = ["sh", "soil"]
max = 60
stuck_after_s = 1

[sensors.air]
one_wire = "28-01"

[sensors.rain]
pth = "rain"
"""


@pytest.fixture
def node(rig):
    rig.add("a")
    (rig.state("a") / "board.toml").write_text(BOARD_FILE)
    (rig.state("a") / "gauge").write_text('{"volts": 13.16}')
    (rig.state("a") / "soil").write_text("echo 31.5")
    return rig.state("a")


def check(node, status):
    command = [BIN / "neod", "check", "--state", node, "--json"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, "")
    return {line["name"]: (line["ok"], line["detail"]) for line in json.loads(done.stdout)["checks"]}


def test_each_device_has_a_line_with_its_reading_or_its_remedy(node):
    set_simulated(node, is_under_voltage=True)
    lines = check(node, status=1)
    assert lines["battery"] == (True, "about 70%, 13.16 V, not charging")
    assert (lines["thermal"], lines["sensor soil"]) == ((True, "45.0 °C"), (True, "31.5"))
    assert all(lines[name][0] for name in ("led", "button", "helper", "wake"))
    failed = {name: detail for name, (ok, detail) in lines.items() if not ok}
    assert failed.keys() == {"board", "supply", "sensor air"}
    assert "line 19" in failed["board"] and "Did you mean `sensors.rain.path`?" in failed["board"]
    assert "thicker cable" in failed["supply"] and "dtoverlay=w1-gpio" in failed["sensor air"]


def test_a_shorted_button_and_a_battery_that_nothing_measures_fail(monkeypatch, tmp_path):
    monkeypatch.setattr("agent_neo.hardware.devices.SYS_CLASS", tmp_path)
    monkeypatch.setattr(Line, "get_value", lambda *_: Value.INACTIVE)
    wire_gpio(monkeypatch, tmp_path, ["pinctrl-bcm2835"])
    board = Board("test", 1, 2, battery_wh=77, battery=BatterySection(), button=PinSection(27))
    battery, button = check_devices(board, tmp_path, is_running=False)
    assert battery[:2] == ("battery", False) and "Name a `driver`" in battery[2]
    assert button[:2] == ("button", False) and "grounded" in button[2]


@pytest.mark.slow
def test_p8_a_running_node_marks_a_failing_probe_and_clears_the_mark(rig, node):
    (node / "board.toml").write_text(BOARD_FILE.partition("[sensors.air]")[0])
    rig.start("a")

    def faults():
        return " ".join(rig.status()["a"]["faults"])

    eventually(lambda: "sensor soil has not changed" in faults())
    assert rig.status()["a"]["battery_pct"] == 70
    lines = check(node, status=0)
    assert "led" not in lines and "neod holds them: led, button" in lines["board"][1]
    assert (node / "sim/button").exists()

    (node / "soil").write_text("echo 6553")
    eventually(lambda: "sensor soil reads over 60" in faults())
    (node / "soil").write_text("echo 1")
    eventually(lambda: "sensor soil has not changed" in faults())
    (node / "soil").write_text("echo 1.$$")  # a new number at each run
    eventually(lambda: "soil" not in faults())
    (node / "gauge").unlink()
    eventually(lambda: "battery gauge cannot be read" in faults())
    assert rig.status()["a"]["state"] == "conserving"

    rig.stop("a")
    exported = rig.ctl("ledger", "export", "--state", node, "--kind", "sensor.reading", "--csv").stdout
    marks = {(float(row["value"]), row["suspect"]) for row in csv.DictReader(exported.splitlines())}
    assert marks >= {(31.5, ""), (31.5, "stuck"), (6553, "range"), (1, "")} and (6553, "") not in marks
