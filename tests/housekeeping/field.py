"""A node with a fast sensor, whose value the test sets, and ways to ask what became of the readings."""

import os
from collections import Counter

from tests.rig import eventually, json_lines


def fit_sensor(rig, name, value=1, every_s=0.05, count=1):
    sensors = "".join(f'[sensors.probe{n}]\npath = "probe"\ndivide_by = 10\n' for n in range(count))
    (rig.state(name) / "board.toml").write_text(f"read_every_s = {every_s}\n{sensors}")
    set_sensor(rig, name, value)


def set_sensor(rig, name, value):
    (rig.state(name) / "probe.new").write_text(f"{value * 10}\n")
    os.replace(rig.state(name) / "probe.new", rig.state(name) / "probe")


def readings(rig, holder):
    return rig.records(holder, "sensor")


def collected(rig, *options):
    return json_lines(rig.ctl("ledger", "export", "--kind", "sensor", *options).stdout)


def tally(rows):
    return Counter(row["body"]["value"] for row in rows)


def await_readings(rig, holder, value, count=5):
    eventually(lambda: tally(readings(rig, holder))[value] >= count)


def faults(rig, name):
    return " ".join(rig.status()[name]["faults"])


def places(rows):
    return {(row["epoch"], row["seq"], row["time"]) for row in rows}
