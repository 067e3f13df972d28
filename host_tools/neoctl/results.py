"""Shows a job's results: as JSON lines or CSV while they arrive, or as a table at the end."""

import struct
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

import msgspec

from agent_neo.jobs.skill import Outcome, Tensor
from agent_neo.runtime.errors import BadInput
from neoctl.printing import count_of, print_csv, print_json_lines, print_table

if TYPE_CHECKING:
    from rich.progress import Progress

Form = Literal["table", "json", "csv"]
_CELL_CHARS = 72
_ALIKE_ROWS_SHOWN = 10


class Result(msgspec.Struct, gc=False):
    input: str
    ok: bool
    node: str | None
    output: list[float] | msgspec.Raw | None
    label: str | None
    error: str | None

    @classmethod
    def failed(cls, name: str, node: str | None, cause: str) -> Result:
        return cls(name, False, node, None, None, f"{name}: {cause}")

    @classmethod
    def of(cls, name: str, node: str, outcome: Outcome) -> Result:
        if outcome.fault:
            return cls.failed(name, node, outcome.error or outcome.fault)
        if outcome.json is not None:
            return cls(name, True, node, msgspec.Raw(outcome.json), outcome.label, None)
        numbers = [number for tensor in outcome.tensors for number in dequantize(tensor)]
        return cls(name, True, node, numbers, outcome.label, None)


def dequantize(tensor: Tensor) -> Iterable[float]:
    values = struct.unpack_from(
        f"<{len(tensor.data) // struct.calcsize(tensor.format)}{tensor.format}", tensor.data
    )
    if tensor.scale:
        return [(value - tensor.zero_point) * tensor.scale for value in values]
    return map(int, values) if tensor.format == "?" else values


def choose_form(as_json: bool, as_csv: bool) -> Form:
    if as_json and as_csv:
        raise BadInput("Give --json or --csv, not both.")
    return "json" if as_json else "csv" if as_csv else "table"


class ResultSheet:
    def __init__(self, form: Form) -> None:
        self.succeeded = 0
        self.failed = 0
        self.by_node = Counter[str]()
        self._form = form
        self._rows: list[tuple[str, str | None, str]] = []
        self._bar: Progress | None = None

    @contextmanager
    def showing(self, title: str, total: int) -> Iterator[None]:
        if self._form == "csv":
            print_csv([Result.__struct_fields__])
        if sys.stderr.isatty() and (self._form == "table" or not sys.stdout.isatty()):
            self._bar = _start_bar(title, total)
        try:
            yield
        finally:
            if self._bar:
                self._bar.stop()
            if self._rows:
                print_table(("INPUT", "NODE", "RESULT"), _table_rows(self._rows))

    def add(self, results: list[Result]) -> None:
        succeeded = sum(result.ok for result in results)
        self.succeeded += succeeded
        self.failed += len(results) - succeeded
        self.by_node.update(result.node for result in results if result.node)
        if self._form == "json":
            print_json_lines(results)
        elif self._form == "csv":
            print_csv(map(_csv_row, results))
        else:
            self._rows += ((result.input, result.node, table_cell(result)) for result in results)
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], len(results))

    def summary(self) -> str:
        ran = ", ".join(f"{node} ran {count:,}" for node, count in sorted(self.by_node.items()))
        totals = f"{count_of(self.succeeded, 'input')} succeeded and {self.failed:,} failed"
        return f"{totals}: {ran}." if ran else f"{totals}."


def _table_rows(rows: list[tuple[str, str | None, str]]) -> list[tuple[str, str | None, str]]:
    """What kept many inputs from running at all is said once."""
    unrun = Counter(cell for _, node, cell in rows if node is None)
    lumped = {cell: count for cell, count in unrun.items() if count > _ALIKE_ROWS_SHOWN}
    single = sorted((row for row in rows if row[1] or row[2] not in lumped), key=lambda row: row[0])
    return [*single, *((count_of(count, "input"), None, cell) for cell, count in lumped.items())]


def _csv_row(result: Result) -> tuple[object, ...]:
    output = msgspec.json.encode(result.output) if result.ok else None
    return result.input, str(result.ok).lower(), result.node, output, result.label, result.error


def table_cell(result: Result) -> str:
    if result.error:
        return f"failed: {result.error.removeprefix(f'{result.input}: ')}"
    if not isinstance(result.output, list):
        text = msgspec.json.encode(result.output).decode()
    elif result.label is not None:
        return f"{result.label} ({max(result.output):.3g})"
    else:
        text = " ".join(f"{number:.4g}" for number in result.output[:_CELL_CHARS])
    return text if len(text) <= _CELL_CHARS else f"{text[:_CELL_CHARS]}... (whole with --json)"


def _start_bar(title: str, total: int) -> Progress:
    from rich import progress  # 40 ms that a script need not wait for
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(title, total=total)
    bar.start()
    return bar
