"""Records each workload once, then cuts the power between every two of its operations."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.power_cuts.card import FATES, Card, Image, lay_out
from benchmarks.power_cuts.checks import restart
from benchmarks.power_cuts.disk import Disk, SyncKind
from benchmarks.power_cuts.member import Member, Promises, in_miniature
from benchmarks.power_cuts.workloads import WORKLOADS, Workload

RECOVERY = "recovery from a cut"
AFTER_A_KILL = "restart after a kill"
RECOVERIES_CUT = 0.15
CUTS_IN_A_RECOVERY = 2


class Moment(NamedTuple):
    phase: str
    place: str
    card: Card
    promises: Promises


class Cut(NamedTuple):
    moment: Moment
    fate: str
    image: Image | None  # None if the process is killed first


@dataclass
class Outcome:
    seed: int
    phases: Counter[str] = field(default_factory=Counter)
    lost: int = 0
    faults: list[str] = field(default_factory=list)

    @property
    def cuts(self) -> int:
        return self.phases.total()


def cut_power(
    cuts: int, seed: int, workloads: Sequence[Workload] = WORKLOADS, ignored: SyncKind | None = None
) -> Outcome:
    """Takes the possible cuts in a random order, and when they run out, records the workloads afresh."""
    with in_miniature(seed) as scratch:
        rig = _Rig(scratch / "card", seed, cuts, ignored)
        while rig.outcome.cuts < cuts:
            planned = [cut for workload in workloads for cut in rig.plan(workload)]
            rig.random.shuffle(planned)
            for cut in planned:
                rig.make(cut)
        return rig.outcome


class _Rig:
    def __init__(self, root: Path, seed: int, cuts: int, ignored: SyncKind | None) -> None:
        self.outcome = Outcome(seed)
        self.random = Random(seed)
        self._root = root
        self._cuts = cuts
        self._ignored = ignored

    def plan(self, workload: Workload) -> Iterator[Cut]:
        member = self._member({}, Promises())
        steps = workload(member)
        member.phase = next(steps)
        with self._recording(member, None, workload.__name__) as moments:
            for phase in steps:
                member.phase = phase
        for moment in moments:
            yield from self._cuts_at(moment)
            if moment.card.image("dropped") != moment.card.image():
                yield Cut(moment, "killed", None)

    def make(self, cut: Cut) -> None:
        if self.outcome.cuts >= self._cuts:
            return
        moment, image = cut.moment, cut.image
        if image is None:
            # What the dead process had not synced is there for the next to read, until the power goes.
            later = self._restart(cut, moment.card, AFTER_A_KILL)
            self.make(Cut(later[-1], "dropped", later[-1].card.image("dropped")))
        else:
            self.outcome.phases[moment.phase] += 1
            later = self._restart(cut, Card.holding(image), RECOVERY)
            if self.random.random() > RECOVERIES_CUT:
                return
        for again in self.random.sample(later, min(len(later), CUTS_IN_A_RECOVERY)):
            self.make(self.random.choice(list(self._cuts_at(again))))

    def _cuts_at(self, moment: Moment) -> Iterator[Cut]:
        """Fates that leave the same image count as one cut."""
        seen: list[Image] = []
        for fate in FATES:
            if (image := moment.card.image(fate, self.random)) not in seen:
                seen.append(image)
                yield Cut(moment, fate, image)

    def _restart(self, cut: Cut, card: Card, phase: str) -> list[Moment]:
        member, place = self._member(card.image(), cut.moment.promises), f"{cut.moment.place} ({cut.fate})"
        member.phase = phase
        with self._recording(member, card, f"{place}, then restart") as moments:
            findings = restart(member)
        self.outcome.lost += findings.lost
        self.outcome.faults += [f"{place}: {fault}" for fault in findings.faults]
        return moments

    def _member(self, image: Image, promises: Promises) -> Member:
        shutil.rmtree(self._root, ignore_errors=True)
        lay_out(image, self._root)
        return Member(self._root, self.random, promises)

    @contextmanager
    def _recording(self, member: Member, card: Card | None, name: str) -> Iterator[list[Moment]]:
        """A moment lasts until the next operation, so it is held to all that was promised by then."""
        disk, moments = Disk(self._root, card, self._ignored), list[Moment]()

        def note(call: str) -> None:
            place = f"{name}, {member.phase}, before operation {len(disk.log)}, {call}"
            moments.append(Moment(member.phase, place, disk.card, member.promises))

        disk.before = note
        with disk.mounted():
            yield moments
        note("the end")
