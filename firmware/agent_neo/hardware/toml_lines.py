"""Reads TOML a statement at a time, so that each key has a line and one slip spoils only itself."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

Key = tuple[str, ...]
Table = dict[str, Any]

_STATEMENT_LINES_MAX = 100
_DEPTH_MAX = 8


class Slip(NamedTuple):
    key: Key  # as far as it can be made out
    line: int
    cause: str


class Document:
    def __init__(self, text: str) -> None:
        self.table: Table = {}
        self.slips: list[Slip] = []
        self._lines: dict[Key, int] = {}
        section: Key = ()
        for line, source, parsed in _statements(text):
            is_header = source.startswith("[")
            if source.startswith("[["):
                parsed = "A section takes single brackets here"
            if isinstance(parsed, str):
                words = tuple(re.findall(r"[\w-]+", re.split(r"[=#\]]", source)[0]))
                section = (words or ("",)) if is_header else section
                self.slips.append(Slip(section if is_header else section + words, line, parsed))
            elif is_header:
                section = _header_of(parsed)
                self._merge(self.table, parsed, (), line)
            elif parsed:
                for name in reversed(section):
                    parsed = {name: parsed}
                self._merge(self.table, parsed, (), line)

    def line_of(self, key: Key) -> int:
        """That of its section, if the key itself is not there."""
        return next(self._lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in self._lines)

    def _merge(self, into: Table, table: Table, prefix: Key, line: int) -> None:
        for name, value in table.items():
            key = (*prefix, name)
            first_line = self._lines.setdefault(key, line)
            if len(key) > _DEPTH_MAX:
                self.slips.append(Slip(key, line, "The key is too long"))
            elif isinstance(value, dict) and isinstance(into.setdefault(name, {}), dict):
                self._merge(into[name], value, key, line)
            elif name in into:
                self.slips.append(Slip(key, line, f"`{'.'.join(key)}` is already set on line {first_line}"))
            else:
                into[name] = value


def _statements(text: str) -> Iterator[tuple[int, str, Table | str]]:
    """Each one's line number and first line, and what it says or what is wrong with it."""
    lines = [line + "\n" for line in text.split("\n")]
    start = 0
    while start < len(lines):
        count, parsed = _first_statement(lines[start : start + _STATEMENT_LINES_MAX])
        yield start + 1, lines[start].strip(), parsed
        start += count


def _first_statement(lines: list[str]) -> tuple[int, Table | str]:
    for count in range(1, len(lines) + 1):
        try:
            return count, tomllib.loads("".join(lines[:count]))
        except tomllib.TOMLDecodeError as error:
            cause, _, place = str(error).rpartition(" (at ")
            if place != "end of document)":  # which only asks for more lines
                break
        except RecursionError, ValueError:  # tomllib's answer to endless brackets or digits
            return 1, "The value is too long"
    return 1, cause


def _header_of(table: Table) -> Key:
    names = []
    while table:
        ((name, table),) = table.items()
        names.append(name)
    return tuple(names)
