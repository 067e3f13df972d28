import json
import signal
import subprocess
from pathlib import Path

import psutil

from tests.rig import BIN, environment, neoctl


def test_demo_classifies_its_images_and_says_who_declined(tmp_path):
    done = neoctl("demo", "--once", "--dir", tmp_path)

    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("images")]
    assert len(rows) == 24
    assert all(Path(image).name.startswith(label) for image, _, label, _ in rows)
    assert {node for _, node, _, _ in rows} == {"node-1", "node-2"}
    assert "node-3 declined: battery is at 14%" in done.stderr
    assert "\nReady" in done.stdout
    assert not list(tmp_path.glob("nodes/*/neod.pid"))


def test_reopened_demo_grows_listens_on_loopback_only_and_stops_on_a_signal(tmp_path):
    neoctl("demo", "--once", "--nodes", 1, "--dir", tmp_path)
    command = [BIN / "neoctl", "demo", "--nodes", "2", "--dir", tmp_path]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert any(line.startswith("Ready") for line in demo.stdout)
            family = psutil.Process(demo.pid).children(recursive=True)
            sockets = [s for process in family for s in process.net_connections()]
            assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
            assert sum(s.status == "LISTEN" for s in sockets) == 2
            jobs = json.loads(neoctl("--fleet", tmp_path, "jobs", "--json").stdout)["jobs"]
            assert [job["succeeded"] for job in jobs] == [24, 24]
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0
    assert psutil.wait_procs(family, timeout=10)[1] == []
