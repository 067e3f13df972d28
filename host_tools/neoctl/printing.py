"""Puts data on standard output and remarks on standard error. Whatever users wrote stays text."""

import csv
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

_REORDERING = (*range(0x202A, 0x202F), *range(0x2066, 0x206A))  # they would show later text backwards
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160), *_REORDERING)}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_EPOCH = datetime(1970, 1, 1)
_SIXTY = [f":{number:02}" for number in range(60)]
_SECONDS = [minute + second for minute in _SIXTY for second in _SIXTY]
_MILLISECONDS = [f".{number:03}Z" for number in range(1000)]
_ROWS_MEASURED = 10_000
_json = msgspec.json.Encoder()


def plain(text: str) -> str:
    """Spells out control characters, which could otherwise command the terminal."""
    return text.translate(_CONTROLS)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def timestamp(time_ms: int) -> str:
    shown = precise_timestamp(time_ms)
    return f"{shown[:19]}Z" if shown.endswith("Z") else shown


def precise_timestamp(time_ms: int) -> str:
    hours, ms = divmod(time_ms, 3_600_000)
    try:
        return f"{_hour(hours)}{_SECONDS[ms // 1000]}{_MILLISECONDS[ms % 1000]}"
    except OverflowError:  # the author's clock can say anything
        return f"at {time_ms} ms"


@lru_cache(64)
def _hour(hours: int) -> str:
    return (_EPOCH + timedelta(hours=hours)).isoformat(timespec="hours")


def say(sentence: str) -> None:
    with suppress(OSError):  # whatever is wrong with the output, the remark still goes out
        sys.stdout.flush()
    print(plain(sentence), file=sys.stderr)


def print_json_lines(values: Iterable[Any]) -> None:
    sys.stdout.buffer.write(_json.encode_lines(values))
    sys.stdout.buffer.flush()


def print_json(value: Any) -> None:
    print_json_lines([value])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never cuts or wraps a cell, so that a long name or reason can be copied and searched."""
    cells = ([plain("-" if cell is None else str(cell)) for cell in row] for row in rows)
    first = [header, *islice(cells, _ROWS_MEASURED)]
    widths = [max(len(line[column]) for line in first) for column in range(len(header))]
    for line in chain(first, cells):
        print("  ".join(map(str.ljust, line, widths, strict=False)).rstrip())


def print_csv(rows: Iterable[Sequence[object]]) -> None:
    write_csv(map(csv_cell, row) for row in rows)


def write_csv(rows: Iterable[Iterable[object]]) -> None:
    """Every cell that a user could have written must come from `csv_cell`."""
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
    sys.stdout.flush()


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Bytes are JSON, and safe."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return value.decode() if isinstance(value, bytes) else value
