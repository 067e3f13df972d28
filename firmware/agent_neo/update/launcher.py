"""Starts the release that the boot file names, and goes back to the one before if it fails.

It runs from the base, so nothing that a release gets wrong can take it down too.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from agent_neo.runtime.errors import NeoError
from agent_neo.update.running import RESTART, environment_for
from agent_neo.update.slots import HANG_S, Boot, Choice, Setback, Slots, Trial
from agent_neo.update.supervisor import Failure, Supervisor

UNFINISHED_STARTS_MAX = 3
RESETS_FORGIVEN_S = 3600.0
CRASHES_BEFORE_CHECKING = 2
CRASHES_MAX = 10
STEADY_S = 600.0  # a run this long ends a string of crashes
RETRY_S_MAX = 10.0


class Launcher:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._slots = Slots(state)
        self._crashes = 0
        self._unsaved: Boot | None = None

    def run(self) -> None:
        """Until a signal asks it to stop."""
        with closing(Supervisor(self._state)) as supervisor:
            while not supervisor.is_stopping:
                boot, started_s = self._choose(), time.monotonic()
                failure = self._attend(supervisor, boot)
                ran_s = time.monotonic() - started_s
                self._crashes *= ran_s < STEADY_S
                if supervisor.is_stopping:
                    self._note_halt(ran_s)
                elif failure:
                    self._recover(boot.active, failure)
                    supervisor.rest(min(self._crashes, RETRY_S_MAX))

    def _note_halt(self, ran_s: float) -> None:
        self._change(
            lambda boot: boot.with_trial(
                unfinished_starts=0, ran_s=ran_s + (boot.trial.ran_s if boot.trial else 0)
            )
        )

    def _choose(self) -> Boot:
        is_doubtful = self._slots.needs_recovery()
        boot = self._change(lambda boot: boot)
        if boot.trial and boot.trial.unfinished_starts >= UNFINISHED_STARTS_MAX:
            reason = f"the board reset or lost power {UNFINISHED_STARTS_MAX} times in a row while it ran"
            boot = self._roll_back(Failure(reason))
        while not (self._slots.is_sound if is_doubtful else self._slots.holds)(boot.active):
            boot, is_doubtful = self._abandon_damaged(boot.active), True
        if trial := boot.trial:
            boot = self._change(lambda boot: boot.with_trial(unfinished_starts=trial.unfinished_starts + 1))
        return boot

    def _attend(self, supervisor: Supervisor, boot: Boot) -> Failure | None:
        trial = boot.trial
        try:
            supervisor.start(self._environment(boot.active), trial.hang_s if trial else HANG_S)
            if trial and not trial.has_passed:
                self._try(supervisor, boot, trial)
            if trial:
                self._await_verdict(supervisor)
            supervisor.watch(lambda: False)
        except Failure as failure:
            return None if failure.exit_status == RESTART else failure
        finally:
            supervisor.end()
        return None

    def _try(self, supervisor: Supervisor, boot: Boot, trial: Trial) -> None:
        def has_its_peers() -> bool:
            return len((self._slots.read().trial or trial).peers_met) >= trial.peers_wanted

        supervisor.watch(lambda: supervisor.ready_for_s >= trial.length_s, every_s=1)
        supervisor.watch(lambda: has_its_peers() or supervisor.ready_for_s >= trial.peers_s, every_s=1)
        if not has_its_peers():
            raise Failure("it lost the neighbours that the node had", peers=trial.peers)
        if failed := supervisor.failed_checks(self._environment(boot.active)):
            # A dead sensor is not the release's fault.
            known = supervisor.failed_checks(self._environment(boot.previous or Choice()))
            if new := [f"{name}: {detail}" for name, detail in failed.items() if name not in known]:
                raise Failure(f"it failed `neod check` ({'; '.join(new).rstrip('.')})")

    def _await_verdict(self, supervisor: Supervisor) -> None:
        def is_over() -> bool:
            trial = self._slots.read().trial
            if trial and trial.ran_s + supervisor.ready_for_s >= trial.verdict_s:
                raise Failure("it gave no verdict in time, so its updater may be broken")
            if trial and not trial.has_passed:  # again, if the card was full
                self._change(lambda boot: boot.with_trial(has_passed=True))
            if trial and trial.unfinished_starts and supervisor.ready_for_s >= RESETS_FORGIVEN_S:
                self._change(lambda boot: boot.with_trial(unfinished_starts=0))
            return trial is None

        supervisor.watch(is_over)

    def _recover(self, choice: Choice, failure: Failure) -> None:
        boot = self._change(lambda boot: boot)
        _say(f"{self._name(choice)} stopped, because {failure.reason}.")
        if not boot.active.is_same(choice):
            return  # it was on its way out anyway
        self._crashes += 1
        if boot.trial or self._crashes == CRASHES_BEFORE_CHECKING:
            self._slots.forget_bytecode(choice)
            if not self._slots.is_sound(choice):
                if not (boot.trial and choice.rollout and boot.spoiled == choice.rollout):
                    self._abandon_damaged(choice)
                    return
                failure = Failure(f"{failure.reason}, and its files were found changed for the second time")
        if boot.trial:
            self._roll_back(failure)
        elif self._crashes >= CRASHES_MAX:
            has_previous = boot.previous is not None and self._slots.is_sound(boot.previous)
            if has_previous or choice.slot:
                failure = Failure(f"{failure.reason}, {CRASHES_MAX} times in a row")
                self._roll_back(failure, Boot.rolled_back if has_previous else Boot.on_base)

    def _roll_back(self, failure: Failure, to: Callable[[Boot, Setback], Boot] = Boot.rolled_back) -> Boot:
        def back(boot: Boot) -> Boot:
            setback = Setback(boot.active, self._name(boot.active), failure.reason, failure.peers)
            sentence = f"{setback.release} was rolled back, because {failure.reason}."
            _say(sentence)
            return to(boot, setback).noting(sentence)

        self._crashes = 0
        return self._change(back)

    def _abandon_damaged(self, choice: Choice) -> Boot:
        """The release is not to blame, so the node is free to install it again."""
        sentence = f"The files of {self._name(choice)} were damaged, so an earlier release was started."
        _say(sentence)
        self._crashes = 0
        return self._change(
            lambda boot: replace(boot.rolled_back(None), spoiled=choice.rollout).noting(sentence)
        )

    def _change(self, how: Callable[[Boot], Boot]) -> Boot:
        """On a full or read-only card the node must still start, and still roll back."""
        changed: list[Boot] = []

        def once(stored: Boot) -> Boot:
            changed[:] = changed or [how(self._unsaved or stored)]
            return changed[0]

        with suppress(OSError, NeoError):
            self._slots.change(once)
        boot = once(stored := self._slots.read())
        self._unsaved = None if boot.active == stored.active else boot
        return boot

    def _environment(self, choice: Choice) -> dict[str, str]:
        return environment_for(self._slots.folder / choice.slot if choice.slot else None)

    def _name(self, choice: Choice) -> str:
        release = self._slots.release_of(choice)
        return release.name if release else f"slot {choice.slot}" if choice.slot else "The base"


def _say(sentence: str) -> None:
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"launcher: {sentence}\n".encode(errors="replace"))
