"""Duties from the command line, on real nodes."""

import csv

import pytest

from neoctl import sample
from tests.needs import shared_data
from tests.rig import eventually, json_lines, window

UNLOADABLE = "models/rejected/person_detect.tflite"


def test_a_cron_duty_runs_until_a_host_removes_it(rig):
    rig.add("ridge")
    rig.start("ridge")
    rig.add_duty(
        "tick", "--cron", "* * * * * *", "--", "sh", "-c", "echo $NEO_DUTY $NEO_NODE > $NEO_STARTED.txt"
    )
    eventually(lambda: len(list(rig.state("ridge").rglob("*Z.txt"))) > 1)
    assert min(rig.state("ridge").rglob("*Z.txt")).read_text() == "tick ridge\n"
    rig.ctl("duty", "remove", "tick")
    eventually(lambda: rig.records("ridge", "duty.taken")[-1]["body"]["terms"] is None)


@pytest.mark.slow
def test_what_cannot_work_is_refused_with_its_cause(rig):
    rig.add("ridge")
    for arguments, cause in (
        (
            ("--window", "sunrise/2h", "--", "true"),
            "neoctl config set location LATITUDE,LONGITUDE --node ridge",
        ),
        (("--window", "6-8", "--", "true"), "is not a window"),
        (("--", "true"), "either --window"),
        (("--cron", "@daily"), "needs a command"),
        (("--cron", "@daily", "--for", "2d", "--", "true"), "--for cannot be 2d"),
        (("--cron", "@daily", "--delete", "always", "--", "true"), "Add --then SKILL"),
        (("--cron", "@daily", "--then", rig.skill("def run(:"), "--", "true"), "not valid Python"),
        (("--cron", "@daily", "--then", shared_data(UNLOADABLE), "--", "true"), "does not load"),
        (("--cron", "@daily", "--on", "rigde", "--", "true"), "Did you mean ridge?"),
        (("--cron", "@daily", "--", "arecord -d 5"), "sh -c"),
        (("--cron", "@daily", "--", "echo", "x" * 5000), "over 4,096 bytes"),
    ):
        assert cause in rig.add_duty("listen", *arguments, status=2).stderr
    assert "passphrase" in rig.ctl("duty", "add", "listen", "--cron", "@daily", "--", "true", status=2).stderr
    assert rig.json("duty", "list") == {"duties": []}


@pytest.mark.slow
def test_p6_a_hung_duty_shows_as_stalled_and_its_gaps_export(rig):
    rig.add("ridge")
    rig.start("ridge")
    rig.add_duty("upload", "--cron", "*/3 * * * * *", "--for", "1s", "--", "sh", "-c", "sleep 600 & wait")
    eventually(lambda: rig.json("duty", "list")["duties"][0]["state"] == "stalled")
    assert rig.status()["ridge"]["state"] == "stalled"
    rows = csv.DictReader(rig.ctl("duty", "report", "--csv").stdout.splitlines())
    assert ("0.0", "missed", "it was stopped at its time limit of 1 s") in [
        (row["coverage"], row["state"], row["reason"]) for row in rows
    ]
    rig.ctl("duty", "remove", "upload")
    eventually(lambda: "sleep" not in [child.name() for child in rig.descendants("ridge")])


@pytest.mark.slow
def test_a_sunny_node_classifies_a_shaded_nodes_pictures(rig):
    rig.add("shade", battery_pct=20)
    rig.add("sun")
    rig.start("shade", "sun")
    take = f"cp '{sample.MODEL.parent}/images/moon-01.png' =$NEO_STARTED.png; sleep 1"
    rig.add_duty(
        "sky", "--on", "shade", "--window", window(0, 12), "--then", sample.MODEL, "--", "sh", "-c", take
    )
    folder = rig.state("shade") / "duties" / "sky"
    eventually(lambda: list(folder.glob("classified/*/*.png")) and not list(folder.glob("*.png")), 90)
    results = json_lines(rig.ctl("duty", "results", "sky", "--json").stdout)
    assert sorted(one["file"] for one in results) == sorted(path.name for path in folder.rglob("*.png"))
    assert {(one["node"], one["ran_on"], one["label"]) for one in results} == {("shade", "sun", "moon")}
    rows = list(csv.DictReader(rig.ctl("duty", "results", "sky", "--csv").stdout.splitlines()))
    assert [row["file"] for row in rows] == [f"'{one['file']}" for one in results]
