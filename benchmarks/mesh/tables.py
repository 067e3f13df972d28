"""Sets the sides' figures beside each other, and beside the goals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from benchmarks.mesh.scenes import FAULTS, Findings, at_loss
from benchmarks.mesh.sides import COMPRESSING_ZENOH, FLOOD, HASTY_ZENOH, NEO, SIDES, ZENOH, Side
from benchmarks.report import Report, Row, Table

_BESIDE_BYTES = (
    ("median_ms", "median delay", "ms"),
    ("tail_ms", "99th percentile of delay", "ms"),
    ("cpu_us", "CPU a delivery", "µs"),
)


class Tables:
    def __init__(self, findings: Mapping[str, Findings], losses_pct: Sequence[int]) -> None:
        self._findings = findings
        self._losses_pct = losses_pct

    def report(self) -> Report:
        """Only our own losses void it. A peer's are a result."""
        ours = self._findings.get(NEO.name, Findings())
        costs, deliveries = (
            [row for row in rows if row.ours is not None or row.peers]
            for rows in (self._costs(), self._deliveries())
        )
        more_tables = [Table(deliveries)] if deliveries else []
        return Report(ZENOH.name, costs, faults=list(ours.losses), more_tables=more_tables)

    def _costs(self) -> Iterator[Row]:
        for scene in [*(at_loss("Steady", loss_pct) for loss_pct in self._losses_pct), "Sparse"]:
            size = self._row(scene, "bytes", "bytes a delivery", "B")
            yield replace(size, goal=1)
            if FLOOD.name in size.peers:
                yield replace(size, measure="The same, to the flood", peer=size.peers[FLOOD.name], goal=2)
            for quantity, title, unit in _BESIDE_BYTES:
                yield self._row(scene, quantity, title, unit)
        for scene in (at_loss("Catching up", loss_pct) for loss_pct in self._losses_pct):
            yield replace(self._best_of_zenoh(scene, "bytes", "bytes", "B", min), goal=4)
        idle = self._row("Idle", "bytes", "bytes a second a node", "B")
        yield replace(idle, goal=2)
        if hasty := self._figure(HASTY_ZENOH, "Idle", "bytes"):
            again = replace(idle, measure="The same, with Zenoh's default lease", peers={}, goal=2)
            yield _beside_zenoh(again, hasty)

    def _deliveries(self) -> Iterator[Row]:
        for loss_pct in self._losses_pct:
            for scene in (at_loss(fault.title(), loss_pct) for fault in FAULTS):
                yield self._best_of_zenoh(scene, "delivered_pct", "delivered", "%", max)
                yield self._best_of_zenoh(scene, "recovery_s", "complete after", "s", min)
            yield self._row(at_loss("Steady", loss_pct), "delivered_pct", "delivered", "%")
            yield self._best_of_zenoh(
                at_loss("Catching up", loss_pct), "delivered_pct", "delivered", "%", max
            )
        yield self._row("Sparse", "delivered_pct", "delivered", "%")

    def _row(self, scene: str, quantity: str, title: str, unit: str) -> Row:
        figures = {side.name: self._figure(side, scene, quantity) for side in SIDES.values()}
        peers = {name: value for name, value in figures.items() if name != NEO.name and value is not None}
        return Row(f"{scene}: {title}", unit, figures[NEO.name], figures[ZENOH.name], goal=None, peers=peers)

    def _best_of_zenoh(
        self, scene: str, quantity: str, title: str, unit: str, best: Callable[[list[float]], float]
    ) -> Row:
        """Of the settings with which it was run."""
        tried = (self._figure(side, scene, quantity) for side in (ZENOH, COMPRESSING_ZENOH, HASTY_ZENOH))
        row, figures = self._row(scene, quantity, title, unit), [one for one in tried if one is not None]
        return _beside_zenoh(row, best(figures)) if figures else row

    def _figure(self, side: Side, scene: str, quantity: str) -> float | None:
        return self._findings.get(side.name, Findings()).figures.get((scene, quantity))


def _beside_zenoh(row: Row, figure: float) -> Row:
    return replace(row, peer=figure, peers={**row.peers, ZENOH.name: figure})
