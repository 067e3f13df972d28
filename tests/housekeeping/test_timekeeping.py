import time
from datetime import datetime

from tests.housekeeping.field import await_readings, collected, fit_sensor, readings, set_sensor
from tests.rig import eventually


def set_clock(rig, error_s):
    (rig.state("a") / "sim" / "clock_error_s").write_text(f"{error_s}\n")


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
