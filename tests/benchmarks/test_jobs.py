"""The job benchmark runs, counts what it should, and notices wrong results. Never how fast anything is."""

import json
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest

from benchmarks.classifier import Classifier
from benchmarks.processes import BenchmarkError, CpuMeter, await_ready, pss_bytes, serving
from benchmarks.report import Report, Row
from benchmarks.workload import Workload
from neoctl import sample
from tests.needs import REPO, missing, program
from tests.rig import environment, eventually

pytestmark = pytest.mark.slow


def test_quick_run_compares_both_sides_and_leaves_nothing_behind(tmp_path):
    program("redis-server")
    if not (find_spec("celery") and find_spec("redis")):
        missing("Celery (`make .venv/.bench-installed`)")
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.jobs", "--quick", "--json", "--model", sample.MODEL],
        cwd=REPO,
        env=environment(TMPDIR=str(tmp_path)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["faults"] == []
    assert {row["unit"] for row in report["rows"]} == {"s", "inputs/s", "ms", "MiB", "%"}
    assert all(row["ours"] > 0 and row["peer"] > 0 and row["ratio"] > 0 for row in report["rows"])
    assert sample.MODEL.name in report["context"]["Model"]
    assert not list(tmp_path.glob("neo-bench-*"))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda results: results, None),
        (lambda results: results[1:], "gave 2 results for 3 inputs"),
        (lambda results: [*results, results[0]], "gave 4 results for 3 inputs"),
        (lambda results: [results[0] | {"ok": False}, *results[1:]], "gave 2 results for 3 inputs"),
        (lambda results: [results[0] | {"label": "fog"}, *results[1:]], "differs on 1 of 3"),
        (lambda results: [*results[:2], results[2] | {"output": [9.0] * 4}], "differs on 1 of 3"),
    ],
)
def test_missing_repeated_and_wrong_results_are_faults(tmp_path, monkeypatch, spoil, complaint):
    monkeypatch.setattr("benchmarks.workload.REFERENCE_INPUTS_MAX", 2)  # the last is left to the sides
    workload, classifier = Workload(sample.MODEL, tmp_path, seed=1), Classifier(sample.MODEL)
    with workload.batch(3) as batch:
        answers = {str(file): classifier.classify(file.read_bytes()) for file in batch.files}
        right = [{"input": name, "ok": True, "output": a[0], "label": a[1]} for name, a in answers.items()]
        sides = {"ours": right, "peer": spoil(right)}
        workload.check("case", batch, {side: "\n".join(map(json.dumps, r)) for side, r in sides.items()})
    assert [f"peer {complaint}" in fault for fault in workload.faults] == ([True] if complaint else [])


def test_inputs_follow_the_seed_and_never_repeat(tmp_path):
    def two_batches(seed):
        workload, contents = Workload(sample.MODEL, tmp_path, seed), []
        for _ in range(2):
            with workload.batch(2) as batch:
                contents += [file.read_bytes() for file in batch.files]
        return contents

    assert two_batches(1) == two_batches(1)
    assert len({*two_batches(1), *two_batches(2)}) == 8


BURN = "import time\nwhile time.process_time() < 0.3: pass\n"
SERVER = f"""
import os, subprocess, sys, time
while not os.path.exists(sys.argv[1]): time.sleep(0.02)
subprocess.run([sys.executable, "-c", {BURN!r}])
subprocess.run([sys.executable, "-c", {BURN + "print('burnt', flush=True); time.sleep(100)"!r}])
"""


def test_children_are_counted_dead_or_alive_and_end_with_their_server(tmp_path):
    with serving([sys.executable, "-c", SERVER, tmp_path / "go"], tmp_path / "log", {}) as server:
        meter = CpuMeter([server])
        (tmp_path / "go").touch()
        await_ready([server], lambda: "burnt" in server.log.read_text())
        assert meter.spent_s() > 0.55
        assert pss_bytes([server])[1] == 2
        (child,) = server.process.children()

        meter = CpuMeter([server])
        assert meter.spent_s() < 0.2, "time from before the meter was counted"

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended)


def test_server_that_dies_is_reported_with_its_last_words(tmp_path):
    with (
        serving([sys.executable, "-c", "raise SystemExit('no port')"], tmp_path / "log", {}) as server,
        pytest.raises(BenchmarkError, match="no port"),
    ):
        await_ready([server], lambda: False)


def test_ratio_above_one_means_that_ours_is_better():
    rows = [
        Row("time", "s", 1, 4),
        Row("rate", "/s", 1999, 1000, more_is_better=True),
        Row("memory", "MiB", 4, 1),
        Row("idle", "%", 0, 1),
    ]
    table = Report("Peer", rows).as_markdown().splitlines()
    assert [[cell.strip() for cell in line.strip("|").split("|")] for line in table[2:6]] == [
        ["time", "1.00 s", "4.00 s", "4.00x", "met"],
        ["rate", "1,999 /s", "1,000 /s", "1.99x", "short"],
        ["memory", "4.00 MiB", "1.00 MiB", "0.25x", "behind"],
        ["idle", "0 %", "1.00 %", "-", "unmeasured"],
    ]
