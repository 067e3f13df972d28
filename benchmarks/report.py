"""A benchmark's figures, ours beside a peer's, as a Markdown table or as JSON."""

import json
import math
import os
import platform
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

GOAL = 2.0


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float
    peer: float
    more_is_better: bool = field(default=False, kw_only=True)

    @property
    def ratio(self) -> float | None:
        """Above 1, ours is better. None if a figure is too small to have been measured."""
        if self.ours <= 0 or self.peer <= 0:
            return None
        return self.ours / self.peer if self.more_is_better else self.peer / self.ours

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "unmeasured"
        return "met" if self.ratio >= GOAL else "short" if self.ratio >= 1 else "behind"


@dataclass
class Report:
    peer: str
    rows: list[Row] = field(default_factory=list)
    context: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # wrong results, which void the figures

    def as_markdown(self) -> str:
        head = ("Measure", "Agent Neo", self.peer, "Ratio", f"Goal of {GOAL:g}x")
        body = [_cells(row) for row in self.rows]
        widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        table = [
            f"| {' | '.join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])} |"
            for first, *rest in (head, rule, *body)
        ]
        notes = [f"- {name}: {text}" for name, text in self.context.items()]
        return "\n".join([*table, "", *notes, *(f"- WRONG: {fault}" for fault in self.faults)])

    def as_json(self) -> str:
        rows = [asdict(row) | {"ratio": row.ratio, "verdict": row.verdict} for row in self.rows]
        return json.dumps(asdict(self) | {"rows": rows, "goal": GOAL}, indent=2)


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def describe_machine(scratch: Path) -> str:
    """Names the file system under `scratch`, since it sets the price of a sync."""
    mounts = [m for m in psutil.disk_partitions(all=True) if scratch.resolve().is_relative_to(m.mountpoint)]
    file_system = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else "unknown"
    return (
        f"{len(os.sched_getaffinity(0))}-core {platform.machine()}, Python {platform.python_version()}, "
        f"{file_system}, load average {os.getloadavg()[0]:.1f} at the start"
    )


def _cells(row: Row) -> tuple[str, ...]:
    # Rounded down, so that a ratio just short of the goal never reads as the goal.
    ratio = "-" if row.ratio is None else f"{math.floor(row.ratio * 100) / 100:.2f}x"
    return row.measure, f"{figure(row.ours)} {row.unit}", f"{figure(row.peer)} {row.unit}", ratio, row.verdict
