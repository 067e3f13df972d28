"""The daily write budget that docs/ledger.md states."""

import os
import random
import time
from collections import Counter

import pytest

from agent_neo.ledger.record import Stamp
from agent_neo.metabolism.readings import Reading
from tests.ledger.history import History, key

pytestmark = pytest.mark.slow


def test_month_of_readings_stays_within_the_daily_budget(monkeypatch):
    spent, noise, node = Counter(), random.Random(0), key("ridge")
    write = os.write

    def counted_write(descriptor, data):
        spent["bytes"] += len(data)
        return write(descriptor, data)

    with History().replica() as ledger, monkeypatch.context() as patch:
        patch.setattr(os, "write", counted_write)
        for sync in ("fsync", "fdatasync"):
            patch.setattr(os, sync, lambda descriptor: spent.update(["syncs"]))
        days = []
        for day in range(30):
            spent.clear()
            for minute in range(day * 1440, (day + 1) * 1440):
                readings = [Reading(f"probe{n}", round(noise.gauss(20, 1), 2)) for n in range(10)]
                with ledger.transaction() as transaction:
                    transaction.append(node, *readings, stamps=[Stamp(minute * 60_000)] * 10)
            days.append(spent.copy())

    assert 1440 * 4096 <= max(day["bytes"] for day in days[1:]) <= 6_500_000  # on the first, the ring grows
    assert 1440 <= max(day["syncs"] for day in days) <= 1500


def test_idle_nodes_write_nothing(rig):
    rig.add("a", "b")
    rig.start("a", "b")

    def files():
        stored = (
            path for path in rig.state("a").rglob("*") if "sim" not in path.parts and path.suffix != ".log"
        )
        return {path: path.stat().st_mtime_ns for path in stored if "spare" not in path.parts}

    time.sleep(3)
    before = files()
    rig.status()
    time.sleep(10)
    assert files() == before
