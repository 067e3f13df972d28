"""Cuts the power at every step of an update, on a real ext4.

The file behind a loop device holds only what has reached the device, so a copy of it is the card after a cut.
"""

import os
import random
import subprocess
import sys
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from agent_neo.update.launcher import Launcher
from agent_neo.update.release import FILES
from agent_neo.update.slots import Slots, Trial, seed
from agent_neo.update.staging import stage_from_patch
from neoctl.releases.diffing import make_patch
from neoctl.releases.store import ReleaseStore
from tests.needs import missing, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
CHANGES = {"open", "write", "replace", "rename", "unlink", "mkdir", "rmdir", "chmod", "fsync", "close"}


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


@contextmanager
def mounted(image, folder):
    folder.mkdir(exist_ok=True)
    run("mount", "-o", "loop,noatime,lazytime", image, folder)
    try:
        yield folder
    finally:
        run("umount", folder)


@contextmanager
def at_each_change(cut):
    def on_call(frame, event, function):
        if event == "c_return" and function.__name__ in CHANGES:
            cut()

    sys.setprofile(on_call)
    try:
        yield
    finally:
        sys.setprofile(None)


def build(store, version):
    with store.scratch() as files:
        (files / "package").mkdir()
        (files / "package/same.py").write_text("unchanged")
        (files / "package/changed.py").write_text(f"version = {version}")
        (files / f"only-in-{version}").write_bytes(random.Random(version).randbytes(20_000))
        return replace(store.add(files, str(version), "any"), number=version)


def update(state, store, new):
    slots = Slots(state)
    active = slots.read().active
    spare, base = slots.spare_for(active, new.cid), slots.folder / active.slot
    patch = make_patch(store.folder_of(active.cid) / FILES, store.folder_of(new.cid) / FILES)
    stage_from_patch(new, slots.folder / spare.slot, base, [b"".join(patch)])
    slots.change(lambda boot: boot.switched(spare, Trial()))


@pytest.mark.parametrize("journal", ["lags", "commits"])
def test_a_power_cut_at_every_step_leaves_a_sound_release_to_start(tmp_path, journal):
    """With `commits`, names reach the card at once and data does not, as when the ledger syncs meanwhile."""
    if os.geteuid() != 0:
        missing("root, to mount a loop device,")
    store, image, seen = ReleaseStore(tmp_path), tmp_path / "card.img", {}
    first, second, third = (build(store, version) for version in (1, 2, 3))
    run(program("mkfs.ext4"), "-q", "-b", "4096", image, "10M")
    with mounted(image, tmp_path / "card") as state, (state / "ledger").open("wb", buffering=0) as ledger:
        slots, allowed = Slots(state), {first.cid}

        def cut():
            if journal == "commits":
                ledger.write(b"x")
                os.fsync(ledger.fileno())
            if (key := hash(data := image.read_bytes())) not in seen:
                seen[key] = set(allowed)
                (tmp_path / f"{key}.img").write_bytes(data)

        seed(state, store.folder_of(first.cid))
        for may_run, step in [
            ([first, second], lambda: update(state, store, second)),
            ([second], lambda: slots.change(lambda boot: replace(boot, trial=None))),
            ([second, third], lambda: update(state, store, third)),  # over the first
            ([second, third], lambda: slots.change(lambda boot: boot.rolled_back(None))),
            ([second], lambda: slots.change(lambda boot: boot.noting("It was rolled back."))),
        ]:
            allowed = {release.cid for release in may_run}
            with at_each_change(cut):
                step()

    started = set()
    for key, allowed in seen.items():
        with mounted(tmp_path / f"{key}.img", tmp_path / "after") as state:
            boot, slots = Launcher(state)._choose(), Slots(state)
            assert boot.active.cid in allowed and slots.is_sound(boot.active)
            assert not any("damaged" in incident for incident in boot.incidents)
            assert not boot.trial or (boot.previous.slot and slots.is_sound(boot.previous))
            started.add(boot.active.cid)
            if boot.active.cid != third.cid:
                update(state, store, third)
                assert slots.is_sound(slots.read().active)
        (tmp_path / f"{key}.img").unlink()
    assert started == {first.cid, second.cid, third.cid} and len(seen) > 15
    print(len(seen), "cuts")
