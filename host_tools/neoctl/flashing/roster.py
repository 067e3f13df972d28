"""The nodes to flash, from the command line or a spreadsheet. All is checked before anything is written."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from typing import Any

from agent_neo.hardware.board import Board, load_board
from agent_neo.hardware.mistakes import nearest
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import MIB
from neoctl.enrolment import checked_name
from neoctl.printing import say

_COLUMNS = ("name", "board", "boardfile", "address", "hostname")
_SYNONYMS = {"node": "name", "nodename": "name", "boardtoml": "boardfile"}
_HOSTNAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Plan:
    """None is the default for a new node, and no change for an old one."""

    name: str = ""
    board: str | None = None
    board_file: Path | None = None
    address: str | None = None
    hostname: str | None = None

    @property
    def settings(self) -> dict[Setting[Any], str]:
        given: dict[Setting[Any], str | None] = {BOARD: self.board, ADDRESS: self.address}
        return {setting: setting.checked(text) for setting, text in given.items() if text is not None}

    @property
    def hardware(self) -> Board:
        return load_board(self.settings.get(BOARD, BOARD.default), self.board_file)

    def checked(self) -> Plan:
        hostname = self.hostname and self.hostname.lower()
        if hostname and not _HOSTNAME.fullmatch(hostname):
            raise BadInput(f"{hostname[:80]!r} cannot be a host name. Use letters, digits and inner hyphens.")
        if self.board_file and not self.board_file.is_file():
            raise BadInput(f"There is no file {self.board_file}. Give the node's board.toml.")
        address = ADDRESS.parse(self.settings.get(ADDRESS, ""))
        if self.hardware.simulated or (address and address.is_loopback):
            raise BadInput("A simulated board or a loopback address is no use on a Pi. Use `neoctl enroll`.")
        return replace(self, name=checked_name(self.name), hostname=hostname)


def plans_for(names: list[str], table: Path | None, shared: Plan) -> list[Plan]:
    plans = [replace(shared, name=name).checked() for name in names]
    plans += _read_table(table, shared) if table else []
    if not plans:
        raise BadInput("Name the nodes to flash, or give a --csv with a row for each.")
    hosts = [plan.hostname or plan.name for plan in plans]
    places = [ADDRESS.parse(plan.settings.get(ADDRESS, "")) for plan in plans]
    fixed = [str(place) for place in places if place and not place.is_auto]
    for noun, values in {"name": [plan.name for plan in plans], "host name": hosts, "address": fixed}.items():
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise BadInput(f"Two nodes would have the {noun} {twice[0]}. Give each its own.")
    return plans


def _read_table(path: Path, shared: Plan) -> list[Plan]:
    plans = []
    for line, cells in _rows(path):
        given: dict[str, Any] = {column: text for column, text in cells.items() if text}
        if file := given.pop("boardfile", None):
            given["board_file"] = path.parent / file
        try:
            plans.append(replace(shared, **given).checked())
        except BadInput as error:
            raise BadInput(f"{path} line {line}: {error}") from None
    return plans


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Below the header, wherever that is."""
    try:
        with path.open("rb") as file:
            data = file.read(MIB + 1)
        if len(data) > MIB:
            raise BadInput(f"{path} is over 1 MiB. Is it the right file?")
        text = data.decode("utf-8-sig", errors="replace")  # a note in another encoding does no harm
        if text.count('"') % 2:
            raise BadInput(f'{path} has a " that is never closed, which would swallow rows. Remove it.')
        tables = [_table(text, delimiter) for delimiter in ",;\t"]
    except (OSError, csv.Error) as error:
        raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None
    if not any(tables):
        raise BadInput(f"{path} has no column called `name`. Add that heading, and save it as UTF-8 CSV.")
    (_, header), *rows = max(filter(None, tables), key=lambda table: len(table[0][1]))
    columns = list(map(_column, header))
    for title, column in zip(header, columns, strict=True):
        if column in _COLUMNS and columns.count(column) > 1:
            raise BadInput(f"{path} has two columns for `{title}`. Remove one.")
        if column in ("wifi", "ssid", "country", "sshkey"):
            raise BadInput(f"{path} has a column `{title}`. Remove it, and give that option for all rows.")
        if column and column not in _COLUMNS:
            guess = f" Did you mean `{near}`?" if (near := nearest(column, _COLUMNS)) else ""
            say(f"The column `{title}` is ignored.{guess}")
    for line, cells in rows:
        if any(cells[len(columns) :]):
            raise BadInput(f"{path} line {line} has more cells than the header. Give each a heading.")
    return [
        (line, {column: cell for column, cell in zip(columns, cells, strict=False) if column in _COLUMNS})
        for line, cells in rows
    ]


def _table(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """From the header on. Empty if it has none."""
    reader = csv.reader(StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]
    headers = (at for at, (_, cells) in enumerate(rows) if "name" in map(_column, cells))
    return rows[next(headers, len(rows)) :]


def _column(title: str) -> str:
    plain = re.sub(r"[\s_.-]", "", title.lower())
    return _SYNONYMS.get(plain, plain)
