import asyncio
import json
import os
import subprocess

import pytest

from agent_neo.neod import leave_pid
from tests.rig import BIN, Rig, environment, eventually


def neod(*arguments, status):
    done = subprocess.run(
        [BIN / "neod", *arguments], env=environment(), capture_output=True, text=True, timeout=60
    )
    assert "Traceback" not in done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("neod")) as rig:
        rig.add("ridge", "exposed", "keyless", listens=False)
        yield rig


def test_second_daemon_is_refused_but_a_check_may_run_beside_the_first(fleet):
    state = fleet.state("ridge")
    fleet.start("ridge", wait=False)
    eventually(lambda: "Starting ridge" in (state / "neod.log").read_text())
    assert "already runs" in neod("run", "--state", state, status=1).stderr
    assert int((state / "neod.pid").read_text()) == fleet.daemons["ridge"].pid

    report = neod("check", "--state", state, status=0).stdout
    assert [line.split()[:2] for line in report.splitlines()] == [
        ["ok", part]
        for part in (
            "identity",
            "ledger",
            "board",
            "battery",
            "thermal",
            "supply",
            "helper",
            "wake",
            "sandbox",
            "release",
        )
    ]
    fleet.stop("ridge")
    assert not (state / "neod.pid").exists()


def test_check_names_the_part_that_fails_and_the_cure(fleet):
    (fleet.state("exposed") / "key.pem").chmod(0o644)
    report = json.loads(neod("check", "--state", fleet.state("exposed"), "--json", status=1).stdout)
    (failed,) = [check for check in report["checks"] if not check["ok"]]
    assert failed["name"] == "identity"
    assert "chmod 600" in failed["detail"]


def test_node_without_its_key_says_so(fleet):
    (fleet.state("keyless") / "key.pem").unlink()
    (fleet.state("keyless") / "spare" / "identity").unlink()
    assert "key.pem cannot be read" in neod("run", "--state", fleet.state("keyless"), status=1).stderr


def test_folder_that_is_no_nodes_is_bad_usage(fleet):
    assert "neoctl enroll" in neod("run", "--state", fleet.scratch / "typo", status=2).stderr
    assert not (fleet.scratch / "typo").exists()
    assert "a host's fleet folder" in neod("run", "--state", fleet.folder, status=2).stderr


def test_pid_file_is_written_once_the_disk_takes_it(tmp_path, monkeypatch):
    monkeypatch.setattr("agent_neo.neod.PID_RETRY_S", 0.01)
    (tmp_path / "neod.pid").mkdir()

    async def recover():
        asyncio.get_running_loop().call_later(0.05, (tmp_path / "neod.pid").rmdir)
        await asyncio.wait_for(leave_pid(tmp_path, os.getpid()), 10)

    asyncio.run(recover())
    assert int((tmp_path / "neod.pid").read_text()) == os.getpid()
