"""The two guides, docs/survey.md and docs/visits.md, on real nodes whose boards really halt."""

import csv
import time

import pytest

from neoctl import sample
from tests.needs import shared_data
from tests.rig import eventually, window

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]


def fit_power_board(rig, name):
    (rig.state(name) / "board.toml").write_text('boot_s = 1\n[wake]\ndriver = "rtc"\n')


def power(rig, name):
    return (rig.state(name) / "sim/power").read_text().strip()


def table(done):
    return list(csv.DictReader(done.stdout.splitlines()))


def test_survey_is_sized_recorded_classified_by_a_neighbour_and_accounted_for(rig):
    dawn_and_dusk = ("--window", "07:00-09:00", "--window", "15:00-17:00")
    size = rig.json(
        "plan", "--weather", shared_data("solar/greensboro.csv"), *dawn_and_dusk, "--suggest", 0.99
    )
    assert size["coverage"] >= 0.99 and size["brownouts"] == 0

    rig.add("shade", battery_pct=33)
    rig.add("sun")
    fit_power_board(rig, "shade")
    rig.ctl("config", "set", "battery_floor_pct", 50)
    rig.ctl("config", "set", "meet", "")
    rig.ctl("config", "set", "linger_s", 3)
    rig.start("sun")
    rig.ctl("config", "set", "sleep", "false")
    rig.start("shade")
    take = f"cp '{sample.MODEL.parent}/images/moon-01.png' $NEO_STARTED.png; sleep 1"
    windows = ("--window", window(4, 14), "--window", window(3600, 60))
    rig.add_duty("sky", "--on", "shade", *windows, "--then", sample.MODEL, "--", "sh", "-c", take)
    rig.ctl("config", "unset", "sleep")
    folder = rig.state("shade") / "duties/sky"
    eventually(lambda: len(list(folder.glob("*.png"))) > 1)
    rig.ctl("pause", "shade")
    time.sleep(2)
    rig.ctl("resume", "shade")

    eventually(lambda: power(rig, "shade") == "off", 90)
    assert rig.status()["shade"]["state"] == "asleep"
    eventually(
        lambda: len(table(rig.ctl("duty", "results", "sky", "--csv"))) == len(list(folder.rglob("*.png")))
    )
    found = table(rig.ctl("duty", "results", "sky", "--csv"))
    assert {(row["node"], row["ran_on"], row["label"]) for row in found} == {("shade", "sun", "moon")}
    periods = table(rig.ctl("duty", "report", "sky", "--csv"))
    assert [row["state"] for row in periods] == ["covered", "missed", "covered"]
    assert (
        periods[1]["reason"] == "the node was paused by its owner"
        and 0.3 < float(periods[0]["coverage"]) < 0.9
    )


def test_one_screen_tells_asleep_from_overdue_from_stalled_and_a_visit_leaves_work(rig):
    rig.add("gate", "ridge", "marsh", "gully", "far")
    fit_power_board(rig, "ridge")
    for setting in (("linger_s", 1), ("meet", ""), ("keep_all", "true", "--node", "gate")):
        rig.ctl("config", "set", *setting)
    rig.ctl("config", "set", "remote", "true", "--node", "far")
    rig.start("gate", "ridge", "marsh", "gully")
    rig.add_duty("listen", "--on", "ridge", "--window", window(3600, 600), "--", "true")
    rig.add_duty("upload", "--on", "marsh", "--cron", "*/3 * * * * *", "--for", "1s", "--", "sleep", "600")
    eventually(lambda: power(rig, "ridge") == "off")
    rig.kill("gully")

    expected = {"gate": "active", "ridge": "asleep", "marsh": "stalled", "gully": "overdue", "far": "remote"}
    eventually(lambda: {name: node["state"] for name, node in rig.status().items()} == expected, 60)
    seen = rig.status()
    assert seen["ridge"]["asleep_until"] in seen["ridge"]["reason"]
    assert seen["ridge"]["battery_days"] > seen["gate"]["battery_days"] > 1
    assert "time limit" in seen["marsh"]["reason"] and seen["gully"]["battery_pct"] == 90

    eventually(lambda: rig.records("gate", "duty.gap"))
    rig.stop("marsh")
    rig.add_duty("frogs", "--on", "ridge", "--cron", "* * * * * *", "--", "sh", "-c", "echo > heard")
    rig.ctl("visit")
    assert "time limit" in rig.ctl("duty", "report", "upload", "--csv", "--offline").stdout
    (rig.state("ridge") / "sim/power").write_text("on\n")
    eventually((rig.state("ridge") / "duties/frogs/heard").exists)


def test_host_remembers_a_sleeper_when_no_node_is_awake_and_the_alarm_starts_it(rig):
    rig.add("ridge")
    fit_power_board(rig, "ridge")
    rig.ctl("config", "set", "linger_s", 1)
    rig.ctl("config", "set", "meet", window(7200, 60))
    rig.start("ridge")
    rig.add_duty("listen", "--window", window(3600, 600), "--", "true")
    eventually(lambda: power(rig, "ridge") == "off")
    assert rig.status()["ridge"]["state"] == "asleep"
    (rig.state("ridge") / "sim/rtc/error_s").write_text("3600\n")
    eventually(lambda: (rig.state("ridge") / "neod.log").read_text().count("Starting ridge") == 2)
