"""What a cell's voltage says about its charge. The tables are rough, and the allowances are estimates."""

from itertools import pairwise
from typing import NamedTuple

from agent_neo.hardware.sections import ChemistryName

_LEVELS_PCT = (0, 10, 20, 30, 50, 70, 90, 100)


class Chemistry(NamedTuple):
    resting_v: tuple[float, ...]  # at each of the levels above
    error_v: float  # how far a real cell may be from the table
    lift_v: float  # what charging adds
    sag_v_per_c: float  # what a load takes off, if it would drain the cell in an hour

    def pct_at(self, cell_v: float) -> float:
        for (low_v, low_pct), (high_v, high_pct) in pairwise(zip(self.resting_v, _LEVELS_PCT, strict=True)):
            if cell_v < high_v:
                return max(0.0, low_pct + (high_pct - low_pct) * (cell_v - low_v) / (high_v - low_v))
        return 100.0


CHEMISTRIES: dict[ChemistryName, Chemistry] = {
    "lifepo4": Chemistry((3.00, 3.12, 3.20, 3.23, 3.26, 3.29, 3.35, 3.40), 0.03, 0.06, 0.15),
    "li-ion": Chemistry((3.00, 3.30, 3.40, 3.55, 3.70, 3.89, 4.05, 4.20), 0.05, 0.10, 0.30),
    "lead-acid": Chemistry((1.95, 1.96, 1.97, 1.98, 2.01, 2.05, 2.09, 2.12), 0.01, 0.15, 0.50),
}


class Pack(NamedTuple):
    name: ChemistryName
    cells: int

    @property
    def chemistry(self) -> Chemistry:
        return CHEMISTRIES[self.name]

    def cell_v(self, volts: float) -> float:
        """Raises ValueError for what no such battery shows, flat or on charge."""
        table = self.chemistry.resting_v
        if not 0.7 * table[0] <= volts / self.cells <= 1.3 * table[-1]:
            raise ValueError(
                f"it reads {volts:.1f} V, which does not fit `cells = {self.cells}` of {self.name}"
            )
        return volts / self.cells
