"""A benchmark's figures, ours beside a peer's, as Markdown tables or as JSON."""

import json
import math
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

GOAL = 2.0


@dataclass(frozen=True)
class Row:
    measure: str
    unit: str
    ours: float | None  # None if it was not measured
    peer: float | None = None
    _: KW_ONLY
    more_is_better: bool = False
    goal: float | None = GOAL
    #: Where there are several peers, each one's figure. `peer` is then the one that the ratio is to.
    peers: Mapping[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        """Above 1, ours is better. None if a figure is absent, or too small to have been measured."""
        if not self.ours or not self.peer or self.ours < 0 or self.peer < 0:
            return None
        return self.ours / self.peer if self.more_is_better else self.peer / self.ours

    @property
    def verdict(self) -> str | None:
        if self.goal is None:
            return None
        return "unmeasured" if self.ratio is None else self._judge(self.ratio, self.goal)

    def shown_ratio(self) -> str:
        return "-" if self.ratio is None else f"{self._round(self.ratio * 100) / 100:.2f}x"

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.ratio, "verdict": self.verdict}

    def _judge(self, ratio: float, goal: float) -> str:
        return "met" if ratio >= goal else "short" if ratio >= 1 else "behind"

    def _round(self, value: float) -> int:
        """So that a ratio just short of the goal never reads as the goal."""
        return math.floor(value)


class Growth(Row):
    """A cost at a large size, beside the same at a small one. The goal is a ceiling on their ratio."""

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.ours and self.peer else None

    def _judge(self, ratio: float, goal: float) -> str:
        return "met" if ratio <= goal else "over"

    def _round(self, value: float) -> int:
        return math.ceil(value)


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    ours: str = "Agent Neo"
    peer: str | None = None

    def as_markdown(self) -> str:
        rows = self.rows
        columns = {
            "Measure": [row.measure for row in rows],
            self.ours: ["not measured" if row.ours is None else _amount(row.ours, row) for row in rows],
        }
        for name in dict.fromkeys(name for row in rows for name in row.peers):
            columns[name] = [_amount(row.peers.get(name), row) for row in rows]
        if self.peer:
            if not any(row.peers for row in rows):
                columns[self.peer] = [_amount(row.peer, row) for row in rows]
            columns["Ratio"] = [row.shown_ratio() for row in rows]
            if len({row.goal for row in rows}) == 1 and rows[0].goal:
                columns[f"Goal of {rows[0].goal:g}x"] = [row.verdict or "-" for row in rows]
            else:
                columns["Goal"] = [f"{row.goal:g}x: {row.verdict}" if row.goal else "-" for row in rows]
        widths = [max(map(len, [name, *cells])) for name, cells in columns.items()]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        return "\n".join(
            f"| {' | '.join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=False)])} |"
            for first, *rest in (list(columns), rule, *zip(*columns.values(), strict=True))
        )

    def as_dict(self) -> dict[str, Any]:
        return {"ours": self.ours, "peer": self.peer, "rows": [row.as_dict() for row in self.rows]}


@dataclass
class Report:
    peer: str
    rows: list[Row] = field(default_factory=list)
    context: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # wrong results, which void the figures
    more_tables: list[Table] = field(default_factory=list)  # for figures that are not beside `peer`

    def as_markdown(self) -> str:
        tables = [t.as_markdown() for t in (Table(self.rows, peer=self.peer), *self.more_tables) if t.rows]
        notes = [f"- {name}: {text}" for name, text in self.context.items()]
        return "\n\n".join([*tables, "\n".join([*notes, *(f"- WRONG: {fault}" for fault in self.faults)])])

    def as_json(self) -> str:
        rows, tables = [row.as_dict() for row in self.rows], [table.as_dict() for table in self.more_tables]
        return json.dumps(asdict(self) | {"rows": rows, "more_tables": tables}, indent=2)


def progress(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr, flush=True)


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


def _amount(value: float | None, row: Row) -> str:
    return "-" if value is None else f"{figure(value)} {row.unit}"
