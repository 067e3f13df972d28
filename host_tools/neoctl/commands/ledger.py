"""`neoctl ledger`: reading and verifying. Its commands that change things are in `repairs`."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from agent_neo.catalogue import KINDS
from agent_neo.housekeeping.verifying import verify_with_blobs
from agent_neo.identity.credentials import describe_damaged_credentials, founder_of, is_members
from agent_neo.ledger.ledger import Ledger
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput
from neoctl.commands import repairs
from neoctl.fleet import open_fleet
from neoctl.moments import moment_ms
from neoctl.options import CsvOption, FleetOption, JsonOption, OfflineOption, fleet_folder, pass_fleet_down
from neoctl.printing import (
    count_of,
    csv_cell,
    print_csv,
    print_json,
    print_json_lines,
    print_table,
    say,
    write_csv,
)
from neoctl.records import Choice, Row, authors_called, check_kinds, chosen_rows, describe_left_out
from neoctl.results import Form, choose_form
from neoctl.session import catch_up

app = typer.Typer(no_args_is_help=True)
app.add_typer(repairs.app)
StateOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Read this node's folder instead.")]
_TABLE_OMITS = ("signature", "worker", "skill_cid", "inputs_cid")
_CLOCK_MARKS = {"set": "", "corrected": " corrected", "unset": " unset"}
_ROWS_AT_ONCE = 1000


@app.callback()
def ledger(fleet: FleetOption = None) -> None:
    """Check, read and repair the signed record of all that happened."""
    pass_fleet_down(fleet)


@app.command()
def verify(state: StateOption = None, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Check every byte, hash and signature. Changes nothing, and is safe while a node runs."""
    with _read_only(state or fleet_folder(fleet)) as opened:
        verdict = verify_with_blobs(opened)
        verdict.problems += describe_damaged_credentials(opened.folder)
    if as_json:
        print_json({"ok": not verdict.problems, **msgspec.to_builtins(verdict)})
    elif verdict.problems:
        print("\n".join(verdict.problems))
    else:
        void = f", of which {verdict.void:,} are void" if verdict.void else ""
        extent = f"{count_of(verdict.records, 'record')} in {count_of(verdict.logs, 'log')}"
        print(f"The ledger verifies: {extent}{void}.")
    if verdict.dropped:
        say(f"{count_of(verdict.dropped, 'old record')} made way for new ones, being held elsewhere.")
    for absent in verdict.elsewhere:
        say(f"{absent}.")
    for copy in verdict.set_aside:
        say(f"Bytes that were found damaged earlier are kept in {copy}.")
    if verdict.is_damaged:
        command = "A running node mends it, at once if told by `neoctl ledger repair NAME`" if state else ""
        say(f"The ledger is damaged. {command or '`neoctl ledger repair` mends it'}, with its peers' help.")
    raise typer.Exit(1 if verdict.problems else 0)


@app.command("show", help="Collect from the nodes in reach, then show the records as a table, oldest first.")
@app.command("export", help="Collect from the nodes in reach, then print the records as JSON lines, or CSV.")
def read(
    context: typer.Context,
    node: Annotated[
        list[str] | None, typer.Option("--node", "--on", metavar="NAME", help="Only this member's records.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(help="Only kinds that start with this, such as sensor. May be repeated."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="2027-03-01, 2027-03-01T06:30, today or 7d.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Before this time, or up to this day's end.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the latest N.")
    ] = None,
    state: StateOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    form = choose_form(as_json or (context.info_name == "export" and not as_csv), as_csv)
    since_ms = -math.inf if since is None else moment_ms(since, "--since")
    until_ms = math.inf if until is None else moment_ms(until, "--until", at_end=True)
    if since_ms >= until_ms:
        raise BadInput("--since is not before --until, so no record could match.")
    with _source(state, fleet, offline) as opened:
        kinds = tuple(map(str.lower, kind or [""]))
        choice = Choice(authors_called(opened, node) if node else None, kinds, since_ms, until_ms, last)
        check_kinds(opened, choice)
        rows = chosen_rows(opened, choice)
        first = list(islice(rows, 1))
        matches = [[known for known in opened.table.kinds if known.startswith(start)] for start in kinds]
        is_one_kind = all(matches) and len(set(chain(*matches))) == 1
        _print(chain(first, rows), form, list(first[0].body) if first and is_one_kind else None)
        for remark in describe_left_out(opened, choice):
            say(remark)


def _print(rows: Iterator[Row], form: Form, fields: list[str] | None) -> None:
    """In CSV, the `fields` of records of one kind get a column each."""
    if form == "table":
        lines = (
            (
                row.time[:19] + "Z" + _CLOCK_MARKS[row.clock],
                row.author,
                f"{row.log}:{row.seq}",
                row.kind,
                _gist(row),
            )
            for row in rows
        )
        print_table(("TIME", "AUTHOR", "PLACE", "KIND", "CONTENT"), lines)
    elif form == "csv":
        own = Row.__struct_fields__[:-1]
        print_csv([[*own, *(f"body_{name}" if name in own else name for name in fields or ["body"])]])
        label = lru_cache(csv_cell)
        write_csv(
            (
                row.time,
                row.clock,
                label(row.author),
                label(row.kind),
                label(row.did),
                row.log,
                row.epoch,
                row.branch,
                row.seq,
                row.void,
                *map(_cell, map(row.body.get, fields) if fields else [row.body]),
            )
            for row in rows
        )
    else:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            print_json_lines(some)


def _cell(value: Any) -> Any:
    if value is None or type(value) in (float, int, bool):
        return value
    return csv_cell(value) if isinstance(value, str) else msgspec.json.encode(value).decode()


@contextmanager
def _read_only(folder: Path) -> Iterator[Ledger]:
    if not is_members(folder):
        raise BadInput(f"{folder} is neither a fleet's folder nor a node's. Check --fleet or --state.")
    with closing(Ledger(folder, founder_of(folder), SystemClock(), writable=False)) as opened:
        opened.table.add(KINDS)
        yield opened


@contextmanager
def _source(state: Path | None, fleet: Path | None, offline: bool) -> Iterator[Ledger]:
    if state:
        with _read_only(state) as opened:
            yield opened
    else:
        with open_fleet(fleet, offline=offline) as host:
            catch_up(host, journals=True, offline=offline)
            yield host.ledger


def _gist(row: Row) -> str:
    shown = (
        field for field in row.body.items() if field[0] not in _TABLE_OMITS and field != ("suspect", None)
    )
    fields = (f"{name}={value}" for name, value in shown)
    branch = f"(branch {row.branch.partition('-')[2][:8]}) " if row.branch else ""
    return ("(void) " if row.void else "") + branch + " ".join(fields)
