"""Which fleets are run, and which of them at the same time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.mesh import scenes
from benchmarks.mesh.fleet import Fleet, abandoned, running
from benchmarks.mesh.grid import Grid
from benchmarks.mesh.scenes import FAULTS, Findings, Plan
from benchmarks.mesh.sides import BRIDGES, COMPRESSING_ZENOH, FLOOD, HASTY_ZENOH, NEO, ZENOH, Side
from benchmarks.report import progress

MEASURES = (*FAULTS, "steady", "sparse", "catch-up", "idle")
PAIR = Grid(1, 2)

Scene = Callable[[Fleet, Plan, Findings], None]


@dataclass(frozen=True)
class Run:
    """One fleet's life."""

    title: str
    side: Side
    grid: Grid
    scenes: Sequence[Scene]
    first_nodes: Sequence[int] | None = None


@dataclass(frozen=True)
class Suite:
    plan: Plan
    grid: Grid
    sides: Sequence[Side]
    measures: Collection[str]
    losses_pct: Sequence[int]
    readings: Sequence[tuple[int, str, float]]
    scratch: Path
    seed: int

    def measure(self) -> dict[str, Findings]:
        """By the name of the side."""
        totals = defaultdict[str, Findings](Findings)
        # Steady traffic needs CPU to spare: a busy machine would stretch delays, and so fill batches.
        steady = list(self._steady_runs())
        turns = [[run for run in steady if run.side in sides] for sides in ([NEO], [ZENOH, BRIDGES], [FLOOD])]
        for together in [list(self._waiting_runs()), *turns]:
            for run, found in self._at_once(together):
                total = totals[run.side.name]
                total.figures |= found.figures
                total.losses += found.losses
                total.checked += found.checked
        return dict(totals)

    def _steady_runs(self) -> Iterator[Run]:
        for side in self.sides if "steady" in self.measures else ():
            each_loss = [partial(scenes.steady, loss_pct=loss_pct) for loss_pct in self.losses_pct]
            yield Run("steady traffic", side, self.grid, each_loss)

    def _waiting_runs(self) -> Iterator[Run]:
        wanted, has_zenoh = self.measures, ZENOH in self.sides
        either_lease = [*self.sides, *[HASTY_ZENOH] * has_zenoh]
        for side in either_lease if "idle" in wanted else ():
            yield Run("idling", side, self.grid, [scenes.idle])
        catching_up = [NEO] * (NEO in self.sides) + [ZENOH, COMPRESSING_ZENOH] * has_zenoh
        for loss_pct in self.losses_pct:
            faults = [partial(scenes.suffer, fault=one, loss_pct=loss_pct) for one in FAULTS if one in wanted]
            for side in either_lease if faults else ():
                yield Run(scenes.at_loss("faults", loss_pct), side, self.grid, faults)
            for side in catching_up if "catch-up" in wanted else ():
                scene = partial(scenes.catch_up, readings=self.readings, loss_pct=loss_pct)
                yield Run(scenes.at_loss("catching up", loss_pct), side, PAIR, [scene], first_nodes=[0])
        for side in self.sides if "sparse" in wanted else ():
            yield Run("sparse traffic", side, self.grid, [scenes.sparse])

    def _at_once(self, runs: Sequence[Run]) -> list[tuple[Run, Findings]]:
        with ThreadPoolExecutor(max(len(runs), 1)) as threads:
            try:
                futures = {threads.submit(self._live, run): run for run in runs}
                return [(futures[future], future.result()) for future in as_completed(futures)]
            except BaseException:
                abandoned.set()
                raise

    def _live(self, run: Run) -> Findings:
        found = Findings()
        with running(run.side, run.grid, self.scratch, self.seed, run.first_nodes) as fleet:
            progress(f"{run.side.name}: {run.title}")
            for scene in run.scenes:
                scene(fleet, self.plan, found)
            if corrupt := fleet.count_corrupt():
                found.losses.append(f"{run.title}: {corrupt:,} deliveries were of what nobody had sent")
        return found
