import pytest

from tests.housekeeping.field import await_readings, collected, faults, fit_sensor, places, readings
from tests.rig import eventually

pytestmark = pytest.mark.slow


def dropped(rig, name):
    return rig.json("ledger", "verify", "--state", rig.state(name))["dropped"]


def test_node_over_its_quota_drops_nothing_until_a_host_has_collected_it(rig):
    rig.add("a")
    fit_sensor(rig, "a", every_s=0.02)
    rig.start("a")
    rig.ctl("config", "set", "ledger_quota_mb", "0")
    await_readings(rig, "a", 1, count=100)

    eventually(lambda: "over its quota" in faults(rig, "a"))
    before = readings(rig, "a")
    assert dropped(rig, "a") == 0 and before[0]["seq"] == 1

    assert rig.json("ledger", "collect")["records"] >= len(before)

    eventually(lambda: dropped(rig, "a"))
    rig.kill("a")
    rig.start("a")
    assert places(before) <= places(collected(rig))
    assert readings(rig, "a")[0]["seq"] > 1  # and it has not fetched them back
    assert len({row["epoch"] for row in collected(rig)}) == 1


def test_keeper_drops_its_copy_only_while_the_author_has_one(rig):
    rig.add("a", "b")
    fit_sensor(rig, "a", every_s=0.02)
    rig.start("a", "b")
    eventually(lambda: list((rig.state("b") / "ledger" / "sealed").glob("*.seg")))
    rig.stop("a")
    rig.ctl("config", "set", "ledger_quota_mb", "0", "--node", "b")

    eventually(lambda: "over its quota" in faults(rig, "b"))
    assert dropped(rig, "b") == 0

    rig.start("a")
    eventually(lambda: dropped(rig, "b"))
    assert dropped(rig, "a") == 0
