"""The two slots, and which of them runs.

The launcher is never updated, and shares the boot file with every later release. So its fields may be added
to, but never changed.
"""

import fcntl
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from agent_neo.runtime import durable
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.guarded import load_state, save_state
from agent_neo.update.release import LABEL, Release, release_in, write_label
from agent_neo.update.tree import BYTECODE, damaged_files, tree_in

SLOTS_FOLDER: Final = "slots"
BOOT_FILES: Final = ("boot", "boot.copy")
SLOTS: Final[tuple[Literal["a", "b"], ...]] = ("a", "b")

TRIAL_S: Final = 600.0
HANG_S: Final = 120.0


class Choice(Struct, frozen=True):
    """With no slot it is the base: the firmware that was installed, which holds the launcher."""

    slot: Literal["", "a", "b"] = ""
    cid: str = ""
    rollout: str = ""  # that brought it

    def is_same(self, other: Choice) -> bool:
        return (self.slot, self.cid) == (other.slot, other.cid)


class Trial(Struct, frozen=True):
    """Lasts until the release is kept. Meanwhile, one crash ends it."""

    length_s: float = TRIAL_S  # of running, before the launcher's checks
    hang_s: float = HANG_S
    peers_s: float = TRIAL_S
    verdict_s: float = math.inf  # of running; a release that takes longer may have a broken updater
    ran_s: float = 0.0
    peers: tuple[str, ...] = ()  # the neighbours that the old release had
    peers_wanted: int = 0
    peers_met: tuple[str, ...] = ()
    unfinished_starts: int = 0
    has_passed: bool = False


class Setback(Struct, frozen=True):
    choice: Choice
    release: str  # by name
    reason: str
    peers: tuple[str, ...] = ()  # if it lost these; they may be away for reasons of their own


class Boot(Struct, frozen=True):
    version: Literal[1]
    active: Choice
    previous: Choice | None = None
    trial: Trial | None = None
    setback: Setback | None = None
    spoiled: str = ""  # the last rollout whose release was found damaged on trial
    incidents: tuple[str, ...] = ()  # from the launcher, for the ledger

    def switched(self, to: Choice, trial: Trial) -> Boot:
        return replace(self, active=to, previous=self.active, trial=trial, setback=None)

    def rolled_back(self, setback: Setback | None) -> Boot:
        return replace(self, active=self.previous or Choice(), previous=None, trial=None, setback=setback)

    def on_base(self, setback: Setback | None) -> Boot:
        """With nothing else to go back to. The base may be too old to run the node, so the way stays open."""
        return replace(self, active=Choice(), previous=self.active, trial=None, setback=setback)

    def with_trial(self, **fields: object) -> Boot:
        return replace(self, trial=replace(self.trial, **fields)) if self.trial else self

    def noting(self, incident: str) -> Boot:
        return replace(self, incidents=(*self.incidents[-7:], incident))


class Slots:
    def __init__(self, state: Path) -> None:
        self.folder = state / SLOTS_FOLDER

    def is_in_use(self) -> bool:
        return any((self.folder / name).exists() for name in BOOT_FILES)

    def release_of(self, choice: Choice) -> Release | None:
        """None for the base, and if the slot has been given to another release since."""
        release = release_in(self.folder / choice.slot) if choice.slot else None
        return release if release and release.cid == choice.cid else None

    def holds(self, choice: Choice) -> bool:
        return not choice.slot or self.release_of(choice) is not None

    def is_sound(self, choice: Choice) -> bool:
        """Reads all its files."""
        with suppress(NeoError):
            folder = self.folder / choice.slot
            return self.holds(choice) and not (choice.slot and any(damaged_files(folder, tree_in(folder))))
        return False

    def spare_for(self, running: Choice, cid: str) -> Choice:
        free = [Choice(slot, cid) for slot in SLOTS if slot != running.slot]
        return next(filter(self.release_of, free), free[0])

    def forget_bytecode(self, choice: Choice) -> None:
        """Python does not sync it, and no tree covers it."""
        for cache in list((self.folder / choice.slot).rglob(BYTECODE)) if choice.slot else ():
            shutil.rmtree(cache, ignore_errors=True)

    def read(self) -> Boot:
        """Never fails. Whatever had to be recovered says so among its incidents."""
        first, second = (self.folder / name for name in BOOT_FILES)
        if boot := _load(first):
            return boot
        if boot := _load(second):
            boot = boot.rolled_back(None) if boot.trial else boot
            source = "its second copy"
        elif first.exists() or second.exists():
            choices = (Choice(slot, r.cid) for slot in SLOTS if (r := release_in(self.folder / slot)))
            good = (choice for choice in choices if self._mark_of(choice).exists())
            boot, source = Boot(1, next(good, Choice())), "the marks on the slots"
        else:
            return Boot(1, Choice())
        return boot.noting(f"The file that names the active slot was damaged, and was made from {source}.")

    def needs_recovery(self) -> bool:
        return _load(self.folder / BOOT_FILES[0]) is None

    def change(self, how: Callable[[Boot], Boot]) -> Boot:
        """The first rename is the switch."""
        with self._locked():
            boot = how(self.read())
            for name in BOOT_FILES:
                if _load(self.folder / name) != boot:
                    save_state(self.folder / name, boot)
            self._mark_good((boot.previous if boot.trial else boot.active) or Choice())
        return boot

    def _mark_good(self, choice: Choice) -> None:
        """A name with no content, for when both boot files are lost."""
        mark = self._mark_of(choice)
        if not mark.exists():
            durable.write_file(mark, b"")
        for other in set(self.folder.glob("*.good")) - {mark}:
            durable.remove(other)

    def _mark_of(self, choice: Choice) -> Path:
        return self.folder / f"{choice.slot or 'base'}-{choice.cid}.good"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        durable.make_folder(self.folder)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)


def _load(path: Path) -> Boot | None:
    with suppress(NeoError, OSError):
        return load_state(path, Boot)
    return None


def seed(state: Path, base: Path) -> None:
    """Makes the release in `base` the one that the node in `state` runs. It can be cut off and repeated."""
    slots, release = Slots(state), release_in(base)
    if release is None:
        raise NeoError(f"{base} holds no whole release. Flash the card again.")
    active = slots.read().active
    if active.cid != release.cid or not slots.is_sound(active):
        active = slots.spare_for(active, release.cid)
        folder = slots.folder / active.slot
        durable.make_folder(folder)
        durable.remove(folder / LABEL)
        durable.sync_folder(folder)
        shutil.rmtree(folder)
        shutil.copytree(base, folder, ignore=lambda parent, names: [LABEL] if parent == str(base) else [])
        os.sync()
        write_label(folder, release)
    slots.change(lambda boot: boot if boot.active.is_same(active) else Boot(1, active))
