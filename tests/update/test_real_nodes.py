"""Story 4, with real processes and the real commands."""

import shutil
import signal

import pytest

from tests.needs import REPO
from tests.rig import PASSPHRASE, Rig, eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def release(rig, version, file="__init__.py", change=lambda text: text):
    """This checkout's firmware, on this environment's libraries."""
    files = rig.scratch / version
    shutil.copytree(
        REPO / "firmware/agent_neo", files / "agent_neo", ignore=shutil.ignore_patterns("__pycache__")
    )
    path = files / "agent_neo" / file
    path.write_text(change(path.read_text()) + f"# {version}\n")
    rig.ctl("release", "build", "--files", files, "--version", version)
    rig.ctl("release", "sign", NEO_PASSPHRASE=PASSPHRASE)


def roll_out(rig, canary="barn"):
    rig.ctl("rollout", "start", "--canary", canary, "--soak", "3s")
    return eventually(lambda: (found := rig.json("rollout", "status"))["state"] != "running" and found, 240)


def versions(rig):
    return {
        name: node["release"].partition("+")[0]
        for name, node in rig.status().items()
        if node["state"] == "active"
    }


def test_a_fix_is_rolled_out_and_each_kind_of_bad_release_rolls_itself_back(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("barn", "ridge")
        rig.start("barn", "ridge")
        release(rig, "1.0")
        assert "--canary" in rig.ctl("rollout", "start", status=2).stderr
        assert roll_out(rig)["state"] == "done"
        assert versions(rig) == {"barn": "1.0", "ridge": "1.0"}
        skill, inputs = rig.skill("def run(data):\n    return len(data)\n"), rig.inputs({"one": b"abc"})
        assert rig.run(skill, inputs, "--on", "barn")["one"]["output"] == 3

        flaws = {
            "exited with status 1": ("node.py", lambda text: text + "1 / 0\n"),
            "cannot be imported": ("__init__.py", lambda text: "import missing\n"),
            "writes ring format 2": ("ledger/storage/ring.py", lambda text: text + "FORMAT_VERSION = 2\n"),
            "failed `neod check` (sandbox": ("jobs/sandbox/parent.py", lambda text: "raise SystemExit(3)\n"),
        }
        for number, (reason, flaw) in enumerate(flaws.items()):
            release(rig, f"2.{number}", *flaw)
            progress = roll_out(rig)
            assert progress["state"] == "reverted" and reason in progress["reason"]
            assert [node["state"] for node in progress["nodes"]] == ["failed", "untouched"]
            eventually(lambda: versions(rig) == {"barn": "1.0", "ridge": "1.0"})
        assert any("fell back from 2.3+" in fault for fault in rig.status()["barn"]["faults"])
        assert not (rig.state("ridge") / "slots/b").exists()
        assert any("was rolled back" in str(record) for record in rig.records("barn", "ledger.incident"))

        release(rig, "3.0")
        assert roll_out(rig, "ridge")["state"] == "done"
        rig.ctl("rollout", "halt")
        eventually(lambda: versions(rig) == {"barn": "1.0", "ridge": "1.0"}, 60)
        for name in ("barn", "ridge"):
            assert rig.kill(name, signal.SIGTERM) == 0
            rig.ctl("ledger", "verify", "--state", rig.state(name))
            (rig.state(name) / "neod.log").unlink()  # the bad releases left their tracebacks there


def test_a_release_that_breaks_the_mesh_is_rolled_back(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("barn", "ridge")
        rig.start("barn", "ridge")
        eventually(lambda: rig.status()["barn"]["links"] == ["ridge"])
        release(rig, "1.0", "mesh/mesh.py", lambda text: text + "Mesh.receive = lambda *packet: None\n")
        assert "lost the neighbours" in roll_out(rig)["reason"]
        assert versions(rig) == {"barn": "0.1.0", "ridge": "0.1.0"}
        (rig.state("barn") / "neod.log").unlink()
