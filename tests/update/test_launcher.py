"""The real launcher, given releases whose `neod` is a few lines that misbehave."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from agent_neo.update.release import FILES
from agent_neo.update.slots import BOOT_FILES, Boot, Choice, Slots, Trial, seed
from neoctl.releases.store import ReleaseStore
from tests.rig import BIN, Rig, environment, eventually

NEOD = """
import json, os, signal, socket, sys, time
from pathlib import Path

state, name = Path(sys.argv[-1]), os.environ["NEO_RELEASE"].partition("+")[0]
if sys.argv[1] == "check":
    failed = (state / f"failing-{{name}}").exists()
    check = dict(name="sandbox", ok=not failed, detail="No seccomp.")
    sys.exit(print(json.dumps(dict(checks=[check]))))

def tell(word):
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(word, "\\0" + os.environ["NOTIFY_SOCKET"][1:])

def serve(seconds=600):
    tell(b"READY=1")
    for _ in range(round(seconds * 20)):
        tell(b"WATCHDOG=1")
        time.sleep(0.05)

with (state / "started").open("a") as log:
    log.write(name + " ")
{behaviour}
"""
QUICK = Trial(length_s=0.2, hang_s=3, peers_s=0.5)


class Card:
    def __init__(self, rig):
        rig.add("ridge")
        self.state, self.store = rig.state("ridge"), ReleaseStore(rig.folder)
        self.slots = Slots(self.state)
        seed(self.state, self._build("1", "serve()"))

    def _build(self, version, behaviour):
        with self.store.scratch() as files:
            (files / "agent_neo").mkdir()
            (files / "agent_neo/__init__.py").write_text(f"# {version}")
            (files / "agent_neo/neod.py").write_text(NEOD.format(behaviour=behaviour))
            return self.store.folder_of(self.store.add(files, version, "any").cid)

    def switch_to(self, behaviour, trial=QUICK):
        old = self.slots.read().active
        seed(self.state, self._build("2", behaviour))
        self.slots.change(lambda boot: Boot(1, old).switched(boot.active, trial))

    def started(self):
        return (self.state / "started").read_text().split() if (self.state / "started").exists() else []

    @contextmanager
    def powered(self, stop=signal.SIGTERM, **variables):
        command = [BIN / "neod", "run", "--state", self.state]
        with subprocess.Popen(command, env=environment(**variables)) as launcher:
            try:
                yield launcher
            finally:
                launcher.send_signal(stop)
        assert launcher.returncode == (0 if stop == signal.SIGTERM else -stop)


@pytest.fixture
def card(tmp_path):
    return Card(Rig(tmp_path))


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("import missing", "it exited with status 1 as it started"),  # U8
        ("pass", "it exited with status 0 as it started"),
        ("serve(1); os.abort()", "it was killed by signal 6"),
        ("time.sleep(600)", "it hung as it started"),
        ("tell(b'READY=1')\nwhile True: pass", "it hung for 3 s"),
        ("(state / 'failing-2').touch(); serve()", "it failed `neod check` (sandbox: No seccomp)"),
    ],
)
def test_a_release_that_fails_its_trial_is_rolled_back(card, behaviour, reason):
    card.switch_to(behaviour)
    with card.powered():
        eventually(lambda: card.started() == ["2", "1"])
    boot = card.slots.read()
    assert (boot.active.slot, boot.trial, boot.setback.reason) == ("a", None, reason)
    assert boot.incidents == (f"{boot.setback.release} was rolled back, because {reason}.",)


def test_a_release_that_loses_the_neighbours_is_rolled_back(card):
    card.switch_to("serve()", replace(QUICK, peers=("x", "y", "z"), peers_wanted=2, peers_met=("x",)))
    with card.powered():
        eventually(lambda: card.started() == ["2", "1"])
    assert card.slots.read().setback.peers == ("x", "y", "z")


def test_a_release_that_never_gives_its_verdict_is_rolled_back(card):
    card.switch_to("serve()", replace(QUICK, verdict_s=1000, ran_s=999))
    with card.powered():
        eventually(lambda: card.started() == ["2", "1"])
    assert "no verdict in time" in card.slots.read().setback.reason


def test_a_lone_node_passes_with_a_fault_that_the_old_release_had_too(card):
    card.switch_to("serve()")
    for version in "12":
        (card.state / f"failing-{version}").touch()
    with card.powered() as launcher:
        eventually(lambda: card.slots.read().trial.has_passed)
        assert int((card.state / "neod.pid").read_text()) == launcher.pid
    assert card.started() == ["2"] and not (card.state / "neod.pid").exists()


@pytest.mark.parametrize(("stop", "last"), [(signal.SIGKILL, "1"), (signal.SIGTERM, "2")])
def test_three_resets_in_a_row_end_a_trial_and_halts_do_not(card, stop, last):
    card.switch_to("serve()")
    for count in (1, 2, 3, 4):
        with card.powered(stop):
            eventually(lambda count=count: len(card.started()) == count)
    assert card.started() == ["2", "2", "2", last]


@pytest.mark.parametrize("garbled", [BOOT_FILES[:1], BOOT_FILES])
def test_u9_with_garbage_for_a_boot_file_the_last_good_release_starts(card, garbled):
    card.switch_to("serve()")
    for name in garbled:
        (card.slots.folder / name).write_bytes(os.urandom(8192))
    with card.powered():
        eventually(card.started)
    boot = card.slots.read()
    assert (card.started(), boot.setback, card.slots.needs_recovery()) == (["1"], None, False)
    assert "names the active slot was damaged" in boot.incidents[0]


def test_u9_with_both_boot_files_lost_a_release_that_failed_is_not_started(card):
    card.slots.change(lambda boot: Boot(1, Choice()))
    card.switch_to("import missing")
    card.slots.change(lambda boot: boot.rolled_back(None))
    for name in BOOT_FILES:
        (card.slots.folder / name).write_bytes(b"garbage")
    assert card.slots.read().active == Choice()


def test_a_release_that_spoils_its_own_files_gets_one_more_try(card):
    for blamed in (False, True):
        card.switch_to("Path(__file__).write_text('spoiled'); sys.exit(1)")
        card.slots.change(
            lambda boot, blamed=blamed: replace(
                boot, active=replace(boot.active, rollout="r"), spoiled="r" * blamed
            )
        )
        with card.powered():
            eventually(lambda blamed=blamed: card.started() == ["2", "1"] * (1 + blamed))
        boot = card.slots.read()
        assert (boot.spoiled, boot.setback is not None) == ("r", blamed)


@pytest.mark.slow
def test_a_kept_release_that_keeps_crashing_gives_way_to_the_base(card):
    card.switch_to("sys.exit(1)", trial=None)
    card.slots.change(lambda boot: replace(boot, previous=None))
    with card.powered():
        eventually(lambda: card.slots.read().active == Choice(), 100)
    assert card.started() == ["2"] * 10


def test_a_kept_release_is_restarted_but_not_if_its_files_are_damaged(card):
    card.switch_to("(state / 'crashed').exists() and serve(); (state / 'crashed').touch()", trial=None)
    with card.powered():
        eventually(lambda: card.started() == ["2", "2"])
    (card.slots.folder / "b" / FILES / "agent_neo/neod.py").write_bytes(bytes(500))
    with card.powered():
        eventually(lambda: card.started() == ["2", "2", "1"])
    boot = card.slots.read()
    assert boot.setback is None and "were damaged" in boot.incidents[0]


def test_with_no_sound_slot_the_base_runs_the_node(card):
    (card.slots.folder / "a/release.json").write_bytes(bytes(100))
    with card.powered():
        eventually(lambda: card.slots.read().active == Choice())
        status = ["status", "--fleet", card.state.parent.parent]
        eventually(
            lambda: (
                "active" in subprocess.run([BIN / "neoctl", *status], capture_output=True, text=True).stdout
            )
        )


def test_a_card_that_cannot_be_written_still_rolls_back(card):
    card.switch_to("import missing")
    full = ["prlimit", "--fsize=100", BIN / "neod", "run", "--state", card.state]
    with subprocess.Popen(full, env=environment(), stderr=subprocess.DEVNULL) as launcher:
        try:
            eventually(lambda: card.started() == ["2", "1"])
        finally:
            launcher.terminate()
    assert card.slots.read().active.slot == "b"


def test_systemd_hears_from_the_launcher(card, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(30)
        address = "@" + systemd.getsockname()[1:].decode()
        with card.powered(NOTIFY_SOCKET=address, WATCHDOG_USEC="200000"):
            while systemd.recv(64) != b"READY=1":
                pass
            assert card.started() == ["1"] and systemd.recv(64) == b"WATCHDOG=1"
