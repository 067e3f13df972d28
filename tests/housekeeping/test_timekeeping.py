import json
import subprocess
import sys
import time
from datetime import datetime

import pytest

from tests.housekeeping.field import await_readings, collected, fit_sensor, readings, set_sensor
from tests.rig import environment, eventually

WRONG_HOST = """
import time
real = time.time_ns
time.time_ns = lambda: real() + 3 * 3600 * 10**9
from neoctl.main import main
main()
"""


def set_clock(rig, error_s, name="a"):
    (rig.state(name) / "sim" / "clock_error_s").write_text(f"{error_s}\n")


def ctl_three_hours_ahead(rig, *arguments):
    command = [sys.executable, "-c", WRONG_HOST, *arguments]
    variables = environment(NEO_FLEET=str(rig.folder))
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)


def seconds(row):
    return datetime.fromisoformat(row["time"]).timestamp()


def test_readings_taken_before_the_clock_was_set_are_marked_and_then_corrected(rig):
    rig.add("a")
    fit_sensor(rig, "a")
    began = time.time()
    set_clock(rig, -2400)
    rig.start("a", wait=False)  # since a host would tell it the time
    await_readings(rig, "a", 1)
    assert {row["clock"] for row in readings(rig, "a")} == {"unset"}
    assert seconds(readings(rig, "a")[-1]) < began - 2000

    set_clock(rig, 3 * 3600)
    set_sensor(rig, "a", 2)
    await_readings(rig, "a", 2)
    set_clock(rig, 0)
    time.sleep(0.2)
    set_sensor(rig, "a", 3)
    await_readings(rig, "a", 3)
    eventually(lambda: "network" in str(rig.records("a", "clock.set")))

    rows = collected(rig)
    assert [row["seq"] for row in rows] == sorted({row["seq"] for row in rows})
    assert all(began < seconds(row) < time.time() for row in rows)
    assert {row["clock"] for row in rows if row["body"]["value"] == 1} == {"corrected"}
    assert {row["clock"] for row in rows if row["body"]["value"] == 3} == {"set"}
    assert len(collected(rig, "--since", "10m", "--offline")) == len(rows)


def test_node_that_boots_in_1970_takes_the_time_from_a_visiting_host(rig):
    rig.add("a")
    fit_sensor(rig, "a")
    began = time.time()
    set_clock(rig, -round(began))
    rig.start("a", wait=False)
    await_readings(rig, "a", 1)
    assert readings(rig, "a")[0]["time"].startswith("1970")

    rows = collected(rig)

    assert rows[0]["clock"] == "corrected"
    assert all(began - 1 < seconds(row) < time.time() + 1 for row in rows)


@pytest.mark.slow
def test_node_takes_the_time_from_two_peers_and_not_from_a_wrong_one(rig):
    rig.add("a", "wrong", "b", "c")
    fit_sensor(rig, "a")
    began = time.time()
    set_clock(rig, -2400)
    set_clock(rig, 86_400, "wrong")
    (rig.state("wrong") / "sim" / "clock_is_synchronised").touch()
    rig.start("a", "wrong", wait=False)  # since a host would tell it the time
    eventually(lambda: rig.records("a", "clock.guess"))
    assert {row["clock"] for row in readings(rig, "a")} == {"unset"}

    rig.start("b", "c", wait=False)
    eventually(lambda: rig.records("a", "clock.set"), 60)

    assert all(began - 1 < seconds(row) < time.time() + 1 for row in readings(rig, "a"))
    shown = rig.ctl("clock", "show", "--json")
    assert "refused by wrong, though not by a, b, c: the NTP there is 24 h ahead" in shown.stderr
    clocks = {node["name"]: node["clock"] for node in json.loads(shown.stdout)["nodes"]}
    assert clocks["b"]["source"] == "network"
    assert clocks["wrong"]["host_ahead_s"] == pytest.approx(-86_400, abs=5)
    assert [row["body"]["source"] for row in rig.records("a", "clock.set")] == ["peers"]
    assert "follows its own NTP" in rig.ctl("clock", "overrule", "wrong", status=1).stderr


@pytest.mark.slow
def test_wrong_host_is_refused_and_told_so_until_it_overrules(rig):
    rig.add("a")
    set_clock(rig, -2400)
    rig.start("a")
    clock = rig.status()["a"]["clock"]
    assert clock["source"] == "host"
    assert 0 < clock["error_s"] < 35

    refused = ctl_three_hours_ahead(rig, "status", "--json")
    assert "refused by a: this computer's clock is 3 h ahead" in refused.stderr
    assert json.loads(refused.stdout)["nodes"][0]["clock"]["host_ahead_s"] == pytest.approx(10_800, abs=5)
    assert "refused" not in rig.ctl("status").stderr

    assert ctl_three_hours_ahead(rig, "clock", "overrule").returncode == 0
    assert "3 h behind" in rig.ctl("status").stderr
