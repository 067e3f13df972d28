"""Story 4, with real processes and the real commands."""

import shutil
import signal
import time
from datetime import datetime

import pytest

from agent_neo.update.slots import Slots
from tests.needs import REPO
from tests.rig import PASSPHRASE, Rig, eventually, window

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
            "exited with status 1": ("node.py", lambda text: text + "run_node = None\n"),
            "cannot be imported": ("__init__.py", lambda text: "import missing\n"),
            "writes ring format 2": ("ledger/storage/ring.py", lambda text: text + "FORMAT_VERSION = 2\n"),
            "failed `neod check` (sandbox": ("jobs/sandbox/parent.py", lambda text: "raise SystemExit(3)\n"),
            "failed `neod check` (release": ("update/verifier.py", lambda text: "import missing\n"),
        }
        for number, (reason, flaw) in enumerate(flaws.items()):
            release(rig, f"2.{number}", *flaw)
            progress = roll_out(rig)
            assert progress["state"] == "reverted" and reason in progress["reason"]
            assert [node["state"] for node in progress["nodes"]] == ["failed", "untouched"]
            eventually(lambda: versions(rig) == {"barn": "1.0", "ridge": "1.0"})
        assert any("fell back from 2.4+" in fault for fault in rig.status()["barn"]["faults"])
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


@pytest.mark.parametrize("way", ["visit", "stick"])
def test_a_release_is_carried_to_a_lone_node_that_the_rollout_could_not_reach(tmp_path, way):
    with Rig(tmp_path) as rig:
        rig.add("creek")
        release(rig, "1.0")
        assert "No node is in reach" in rig.ctl("rollout", "start", "--soak", "3s").stderr
        if way == "stick":
            rig.ctl("carry", "export", tmp_path / "stick")
            rig.ctl("carry", "import", tmp_path / "stick", "--state", rig.state("creek"))
        rig.start("creek")
        if way == "visit":
            assert rig.json("visit")["left"]["blobs"]
        eventually(lambda: versions(rig) == {"creek": "1.0"}, 90)


def test_a_sleeper_updates_after_its_window_and_halts_only_once_its_trial_is_over(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("ridge")
        (rig.state("ridge") / "board.toml").write_text('boot_s = 1\n[wake]\ndriver = "rtc"\n')
        rig.start("ridge")
        release(rig, "1.0")
        ends_s = time.time() + 30
        rig.add_duty("listen", "--window", window(0, 30), "--", "sh", "-c", "sleep 1; date > $NEO_STARTED")
        rig.ctl("rollout", "start", "--soak", "10s")
        rig.ctl("config", "set", "linger_s", "1")
        eventually(lambda: "the duty listen" in rig.json("rollout", "status")["nodes"][0]["reason"])
        eventually(lambda: (rig.state("ridge") / "sim/power").read_text().strip() == "off", 120)
        boot = Slots(rig.state("ridge")).read()
        assert boot.active.slot == "a" and (boot.trial is None or boot.trial.has_passed)
        [trying] = rig.records("ridge", "rollout.trying")
        assert datetime.fromisoformat(trying["time"]).timestamp() > ends_s - 2


def test_a_release_that_cannot_install_the_next_can_still_be_called_back(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("barn")
        rig.start("barn")
        release(rig, "1.0")
        roll_out(rig)
        release(rig, "2.0", "update/updater.py", lambda text: text + "del Updater._switch\n")
        assert roll_out(rig)["state"] == "done"
        release(rig, "3.0")  # staging it overwrites 1.0
        rig.ctl("rollout", "start", "--soak", "3s")
        eventually(
            lambda: "neoctl rollout halt 2.0+" in rig.json("rollout", "status")["nodes"][0]["reason"], 60
        )
        assert "There are: 3.0+" in rig.ctl("rollout", "halt", "9", status=2).stderr
        rig.ctl("rollout", "halt", "2.0")
        eventually(lambda: versions(rig) == {"barn": "3.0"}, 90)
        (rig.state("barn") / "neod.log").unlink()
