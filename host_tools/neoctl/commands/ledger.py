"""`neoctl ledger`."""

import heapq
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from agent_neo.catalogue import KINDS
from agent_neo.identity.credentials import MEMBER_FILE
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import LogId, Record, Ref
from agent_neo.ledger.verify import verify_ledger
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import load_credentials, open_fleet
from neoctl.options import CsvOption, FleetOption, JsonOption, OfflineOption, fleet_folder, pass_fleet_down
from neoctl.printing import count_of, print_csv, print_json, print_table, say, timestamp
from neoctl.results import choose_form
from neoctl.session import catch_up

app = typer.Typer(no_args_is_help=True)
StateOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Read this node's folder instead.")]
KindOption = Annotated[str, typer.Option(help="Only kinds that start with this, such as job.receipt.")]
_TABLE_OMITS = ("signature", "worker", "skill_cid", "inputs_cid")


class Row(msgspec.Struct):
    time: str  # by the author's own clock
    author: str
    kind: str
    did: str
    log: str
    epoch: str
    seq: int
    void: bool  # written after its author's revocation
    body: dict[str, Any]


@app.callback()
def ledger(fleet: FleetOption = None) -> None:
    """Check and read the signed record of all that happened."""
    pass_fleet_down(fleet)


@app.command()
def verify(state: StateOption = None, as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Check every byte, hash and signature. Changes nothing, and is safe while a node runs."""
    folder = state or fleet_folder(fleet)
    with _read_only(folder) as opened:
        verdict = verify_ledger(folder, opened)
    if as_json:
        print_json({"ok": not verdict.problems, **msgspec.to_builtins(verdict)})
    elif verdict.problems:
        print("\n".join(verdict.problems))
    else:
        void = f", of which {verdict.void:,} are void" if verdict.void else ""
        extent = f"{count_of(verdict.records, 'record')} in {count_of(verdict.logs, 'log')}"
        print(f"The ledger verifies: {extent}{void}.")
    for copy in verdict.set_aside:
        say(f"Bytes that were found damaged earlier are kept in {copy}.")
    if verdict.problems:
        say("The ledger is damaged. When next used, it sets the damage aside and refills from peers.")
        raise typer.Exit(1)


@app.command()
def show(
    kind: KindOption = "",
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    state: StateOption = None,
    as_json: JsonOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Collect from the nodes in reach, then show the records, oldest first."""
    with _source(state, fleet, offline) as opened:
        rows = deque(_rows(opened, kind), last) if last else _rows(opened, kind)
        if as_json:
            for row in rows:
                print_json(row)
        else:
            lines = ((row.time, row.author, f"{row.log}:{row.seq}", row.kind, _gist(row)) for row in rows)
            print_table(("TIME", "AUTHOR", "PLACE", "KIND", "CONTENT"), lines)


@app.command()
def export(
    kind: KindOption = "",
    state: StateOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    offline: OfflineOption = False,
    fleet: FleetOption = None,
) -> None:
    """Collect from the nodes in reach, then print the records as JSON lines, or as CSV."""
    is_csv = choose_form(as_json, as_csv) == "csv"
    with _source(state, fleet, offline) as opened:
        if is_csv:
            print_csv([Row.__struct_fields__])
        for row in _rows(opened, kind):
            if is_csv:
                print_csv([(*msgspec.structs.astuple(row)[:-1], msgspec.json.encode(row.body))])
            else:
                print_json(row)


@contextmanager
def _read_only(folder: Path) -> Iterator[Ledger]:
    if not (folder / MEMBER_FILE).is_file():
        raise BadInput(f"{folder} is neither a fleet's folder nor a node's. Check --fleet or --state.")
    with closing(Ledger(folder, load_credentials(folder).founder, SystemClock(), writable=False)) as opened:
        opened.table.add(KINDS)
        yield opened


@contextmanager
def _source(state: Path | None, fleet: Path | None, offline: bool) -> Iterator[Ledger]:
    if state:
        with _read_only(state) as opened:
            yield opened
    else:
        with open_fleet(fleet) as host:
            catch_up(host, journals=True, offline=offline)
            yield host.ledger


def _rows(ledger: Ledger, kind: str) -> Iterator[Row]:
    """Each log in its own order, whatever its clock did, and the logs merged by time."""

    def records(log: LogId) -> Iterator[tuple[Ref, Record]]:
        return (entry for batch in ledger.batches(log) for entry in batch if entry[1].kind.startswith(kind))

    membership = ledger.membership
    for ref, record in heapq.merge(*map(records, sorted(ledger.index)), key=lambda entry: entry[1].time_ms):
        log, author = ref.log, membership.members.get(ref.log.author)
        body = ledger.table.body_of(record, log.stream, author.role) if author else None
        place = (log.author, log.stream, log.epoch, ref.seq, not membership.counts(ref))
        content = body.describe() if body else {"msgpack": record.body}
        yield Row(timestamp(record.time_ms), membership.name_of(log.author), record.kind, *place, content)


def _gist(row: Row) -> str:
    fields = (f"{name}={value}" for name, value in row.body.items() if name not in _TABLE_OMITS)
    return ("(void) " if row.void else "") + " ".join(fields)
