"""The ledger benchmark runs, counts what it should, and notices wrong records. Never how fast anything is."""

import asyncio
import json
import signal
import sqlite3
import tempfile
import time
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_neo.runtime.limits import BATCH_RECORDS_MAX
from benchmarks.ledger import readings
from benchmarks.ledger.device import Devices
from benchmarks.ledger.simulated_time import SimulatedLoop
from benchmarks.report import Growth, Row, Table
from tests.needs import missing

pytestmark = pytest.mark.slow

ROOM, NOISY = readings.load(Path("/no/such/folder"), seed=0)


@pytest.fixture
def bench():
    """The modules that need LMDB."""
    if not find_spec("lmdb"):
        missing("LMDB (`make .venv/.bench-installed`)")
    names = ("__main__", "comparing", "day", "ours", "peers", "reading_back", "speed", "suite")
    return SimpleNamespace(**{name.strip("_"): import_module(f"benchmarks.ledger.{name}") for name in names})


@pytest.mark.timeout(300)
@pytest.mark.parametrize("options", [[], ["--no-loop-device"]])
def test_tiny_run_gives_every_row_and_leaves_nothing_behind(bench, tmp_path, monkeypatch, capsys, options):
    """Where no loop device can be made, both runs take the way without."""
    monkeypatch.setattr(bench.main, "QUICK", bench.suite.Plan({1: 1}, 1, 6_000, 12_000, 500, 1, 1, 0, 5))
    monkeypatch.setattr(bench.speed, "WARM_RECORDS", 10)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["ledger", "--quick", "--json", "--data", str(tmp_path), *options])
    status = bench.main.main()
    report = json.loads(capsys.readouterr().out)
    assert (status, report["faults"]) == (0, [])
    assert "SYNTHETIC" in report["context"]["Readings"]

    startup, day = (table["rows"] for table in report["more_tables"])
    written = [row for row in report["rows"] if row["measure"].startswith("Written")]
    others = [row for row in report["rows"] if row not in written]
    assert (len(written), len(startup), len(day)) == (2, 5, 3)
    assert {row["measure"].split()[0] for row in others} == {"At", "Appends:", "Export", "Verify"} | (
        {"Appends"} if "in memory" in report["context"]["One synced page"] else set()
    )
    assert all(row["ours"] > 0 for row in others + startup)
    assert all(row["ratio"] > 0 for row in others + startup if row["goal"])
    if "not measured" in report["context"]["Device"]:
        assert all(row["ours"] is None for row in written + day)
    else:
        assert not options
        assert all(len(row["peers"]) == 3 for row in written)
        assert all(size >= 4096 for row in written for size in (row["ours"], *row["peers"].values()))
        assert day[0]["ours"] < day[1]["ours"] < day[2]["ours"]
    assert not list(tmp_path.iterdir())
    assert str(tmp_path) not in Path("/proc/mounts").read_text()


@pytest.mark.parametrize("kind", ["NeoStore", "SqliteRecords", "SqliteBatches", "Lmdb"])
def test_every_store_reads_back_just_what_it_was_given(bench, tmp_path, kind):
    create = bench.ours.NeoStore.create if kind == "NeoStore" else getattr(bench.peers, kind)
    store, feed = create(tmp_path / "store"), readings.Feed(ROOM)
    for size in [1, 10, 100] * 8:  # past the end of a lap
        store.append(feed.commit(size))
    store.close()
    faults_in = bench.comparing.faults_in
    assert faults_in(store, ROOM, 888) == []
    assert "888 of 889" in faults_in(store, ROOM, 889)[0]
    assert "not those written" in faults_in(store, ROOM, 887)[0]
    assert "not those written" in faults_in(store, NOISY, 888)[0]


def test_export_that_differs_from_the_peers_is_a_fault(bench, tmp_path):
    shelf = bench.reading_back.build_shelf(tmp_path, ROOM, 200)
    with closing(sqlite3.connect(shelf.databases[bench.peers.SqliteRecords.name])) as database, database:
        database.execute(
            "UPDATE records SET record = (SELECT record FROM records WHERE seq = 1) WHERE seq = 7"
        )
    assert len(bench.reading_back.measure_reading(shelf, 1).faults) == 2


def test_linked_nodes_keep_each_others_readings_on_simulated_time(bench, tmp_path):
    day = bench.day.measure_day(Devices(tmp_path, are_loops=False), ROOM, bench.day.SCENES[-1], minutes=5)
    assert day.faults == []


def test_simulated_time_jumps_but_waits_for_threads():
    async def live():
        loop = asyncio.get_running_loop()
        await asyncio.sleep(86_400)
        async with asyncio.timeout(0.001):
            await asyncio.to_thread(time.sleep, 0.05)
        return loop.time()

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        assert runner.run(live()) == pytest.approx(86_400, abs=0.01)


def test_data_sets_are_read_in_order_and_repeat_with_later_times(tmp_path):
    for name, text in {
        "occupancy/datatest.txt": '"date"\n"1","2020-01-01 00:01:00",6,7,8,9,10,1\n',
        "occupancy/datatraining.txt": '"date"\n"1","2020-01-01 00:00:00",1,2,3,4,5,0\n',
        "nab/pump_system_failure.csv": "timestamp,value\n1970-01-01 00:00:01,1.5\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    room, noisy = readings.load(tmp_path, seed=0)
    assert [value for _, _, value in room.readings] == list(range(1, 11))
    twice = [(body.sensor, body.value, stamp.time_ms) for body, stamp in islice(noisy.endless(), 2)]
    assert twice == [("pump", 1.5, 1_000), ("pump", 1.5, 61_000)]


def test_synthetic_readings_follow_the_seed_and_outlast_a_run(tmp_path):
    assert readings.load(tmp_path, seed=0) == (ROOM, NOISY) != readings.load(tmp_path, seed=1)
    assert min(len(ROOM.readings), len(NOISY.readings)) > BATCH_RECORDS_MAX


def test_ratio_is_to_the_best_sqlite_and_each_row_has_its_own_goal(bench):
    names = [bench.ours.OURS, *(peer.name for peer in bench.peers.PEERS)]
    figures = dict(zip(names, [10, 30, 20, 1], strict=True))
    rows = [
        bench.comparing.compared("size", "B", figures, 4),
        bench.comparing.compared("rate", "/s", figures, 1, more_is_better=True),
        bench.comparing.compared("absent", "B", {}, 2),
        Row("plain", "B", 1, goal=None),
        Growth("flat", "s", 1.5, 1, goal=1.5),
        Growth("steep", "s", 1.501, 1, goal=1.5),
    ]
    lines = Table(rows, peer="SQLite").as_markdown().splitlines()[2:]
    assert [[cell.strip() for cell in line.strip("|").split("|")[-2:]] for line in lines] == [
        ["2.00x", "4x: short"],
        ["0.33x", "1x: behind"],
        ["-", "2x: unmeasured"],
        ["-", "-"],
        ["1.50x", "1.5x: met"],
        ["1.51x", "1.5x: over"],
    ]
