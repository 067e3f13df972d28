"""`neoctl visit` and `neoctl carry`. Each imports its machinery late, to keep other commands quick."""

import signal
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from agent_neo.blobs.cid import is_cid
from agent_neo.blobs.store import BlobStore
from agent_neo.carrying.cargo import Cargo, noted_needs, whole_size
from agent_neo.identity.credentials import Credentials, is_members
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.verify import describe_missing
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import CARGO_BYTES_MAX, MIB
from neoctl.dispatch import Dispatch
from neoctl.fleet import open_fleet
from neoctl.options import FleetOption, JsonOption, pass_fleet_down
from neoctl.printing import count_of, print_json, print_table, say, timestamp
from neoctl.session import Session, in_session

if TYPE_CHECKING:
    from agent_neo.carrying.exporting import Exported
    from neoctl.visiting import Outcome

MAX_MB = 512.0

app = typer.Typer()
carry = typer.Typer(no_args_is_help=True)
app.add_typer(carry, name="carry")

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The carried file.")]
StateOption = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", help="A node's folder, instead of the fleet's.")
]
BlobOption = Annotated[
    list[str] | None, typer.Option("--blob", metavar="CID", help="Carry this blob too; may be repeated.")
]
MaxOption = Annotated[float, typer.Option("--max-mb", metavar="N", help="The most MiB of blobs to move.")]


@app.command()
def visit(
    blob: BlobOption = None,
    max_mb: MaxOption = MAX_MB,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Collect what the nodes in reach have, and leave them what they lack. Run it at each side in turn."""
    from neoctl.visiting import Visit

    named, room = _checked(blob), _bytes(max_mb)

    async def work(session: Session) -> Outcome:
        outcome = await Visit(session, named, room).make()
        Dispatch(session).tidy()
        return outcome

    with open_fleet(fleet) as opened:
        outcome = in_session(opened, work, journals=True, offline=True)  # the visit connects by itself
    if as_json:
        print_json(outcome)
    if not outcome.nodes:
        raise NeoError("No node is in reach. `neoctl status` says why.")
    more = f" and {len(outcome.nodes) - 10:,} more" if len(outcome.nodes) > 10 else ""
    say(f"Visited {', '.join(outcome.nodes[:10])}{more}.")
    for verb, load in (("Took", outcome.took), ("Left", outcome.left)):
        say(f"{verb} {_load(load.fleet_records, load.journal_records, load.blobs, load.blob_bytes)}.")
    if lacking := outcome.blobs_lacking:
        say(f"Still to be found: {_some(lacking)}. The next visits will look for what is missing.")
    _say_over_limit(outcome.blobs_over_limit, max_mb)
    _finish(outcome.remarks, outcome.problems)


@carry.callback()
def group(fleet: FleetOption = None) -> None:
    """Move records and blobs between sides in a file, such as on a USB stick."""
    pass_fleet_down(fleet)


@carry.command()
def export(
    file: FileArgument,
    blob: BlobOption = None,
    max_mb: MaxOption = MAX_MB,
    state: StateOption = None,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Write every record held here, and the blobs worth carrying, to a file that only members can open."""
    from agent_neo.carrying.exporting import export_file

    named, room = _checked(blob), _bytes(max_mb)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no unfinished file stays on the stick

    def write(credentials: Credentials, ledger: Ledger, needed: list[str]) -> tuple[Exported, list[str]]:
        credentials.require_enrolment(ledger.membership.members)
        done = export_file(file, ledger, credentials.key, [*named, *needed], room)
        return done, [f"{loss}. See `neoctl ledger verify`." for loss in describe_missing(ledger)]

    async def blobs_of_jobs(session: Session) -> list[str]:
        return [cid for cid in Dispatch(session).pinned() if whole_size(session.blobs, cid) is not None]

    if state:
        node = _node(state)
        with closing(Ledger(state, node.founder, SystemClock(), writable=False)) as ledger:
            done, remarks = write(node, ledger, noted_needs(state))
    else:
        with open_fleet(fleet) as host:
            needed = [*in_session(host, blobs_of_jobs, offline=True), *Cargo(host.folder).cids()]
            done, remarks = write(host.credentials, host.ledger, needed)
    if as_json:
        print_json(done)
    contents = _load(done.fleet_records, done.journal_records, done.blobs, None)
    say(f"Wrote {contents} to {file} ({_size(done.file_bytes)}).")
    if done.blobs_lacking:
        say(f"Not held here, so the file only asks for {_some(done.blobs_lacking)}.")
    _say_over_limit(done.blobs_over_limit, max_mb)
    _finish(remarks, [])


@carry.command("import")
def import_(
    file: FileArgument,
    max_mb: MaxOption = CARGO_BYTES_MAX / MIB,
    state: StateOption = None,
    as_json: JsonOption = False,
    fleet: FleetOption = None,
) -> None:
    """Check a carried file, and take what is new in it. A node that is running takes it by itself."""
    from neoctl.node_import import import_into, import_into_node

    room, remarks = _bytes(max_mb), []
    if state:
        done = import_into_node(_node(state), file, room)
    else:
        with open_fleet(fleet) as host:
            done = import_into(host.credentials, host.ledger, host.settings, file, room)
            if dropped := Cargo(host.folder).trim():
                remarks.append(
                    f"The cargo is full, and let go of its oldest {count_of(len(dropped), 'blob')}."
                )
    made = None if done.made_ms is None else timestamp(done.made_ms)
    if as_json:
        print_json({"made": made} | {k: v for k, v in msgspec.to_builtins(done).items() if k != "made_ms"})
    source = f"the file that {done.maker} made at {made}" if done.maker else file
    say(f"Took {_load(done.fleet_records, done.journal_records, done.blobs, done.blob_bytes)} from {source}.")
    if not done.is_own_owners and not done.problems:
        remarks.append(
            "Its journals and blobs are another owner's, and stay sealed. Pass the file on as it is."
        )
    if state and done.journals_passed_over:
        whose = count_of(done.journals_passed_over, "other member")
        remarks.append(f"Passed over the journals of {whose}: a node takes those only if set to keep_all.")
    if not state and (done.fleet_records or done.journal_records or done.blobs):
        remarks.append("`neoctl visit` passes it on to the nodes in reach.")
    _finish(remarks, done.problems)


@carry.command("list")
def list_(as_json: JsonOption = False, fleet: FleetOption = None) -> None:
    """Show the cargo: the blobs that this host carries or looks for, the most recently needed first."""
    with open_fleet(fleet) as host:
        sizes = {cid: whole_size(BlobStore(host.folder), cid) for cid in Cargo(host.folder).cids()}
    if as_json:
        print_json([{"cid": cid, "bytes": size} for cid, size in sizes.items()])
    elif sizes:
        print_table(("BLOB", "SIZE"), ((c, "sought" if s is None else _size(s)) for c, s in sizes.items()))
    else:
        say("This host carries no blobs.")


@carry.command()
def drop(
    cids: Annotated[list[str] | None, typer.Argument(metavar="[CID]...", help="Default: all.")] = None,
    fleet: FleetOption = None,
) -> None:
    """Stop carrying blobs. The next visit or job frees their disk."""
    with open_fleet(fleet) as host:
        cargo = Cargo(host.folder)
        held = cargo.cids()
        if unknown := set(cids or ()).difference(held):
            raise BadInput(f"This host does not carry {min(unknown)[:80]!r}. See `neoctl carry list`.")
        cargo.drop(dropped := set(cids or held))
    say(f"Dropped {count_of(len(dropped), 'blob')} from the cargo.")


def _node(state: Path) -> Credentials:
    if not is_members(state):
        raise BadInput(f"{state} is not a node's folder. Give the one that `neod run --state` uses.")
    credentials = Credentials.load(state)
    if credentials.role != "node":
        raise BadInput(f"{state} is a fleet's folder, not a node's. Give it as --fleet, without --state.")
    return credentials


def _checked(cids: list[str] | None) -> list[str]:
    for cid in cids or ():
        if not is_cid(cid):
            raise BadInput(f"{cid[:80]!r} is not a CID. `neoctl ledger export` shows those of each job.")
    return cids or []


def _bytes(max_mb: float) -> int:
    if not 0 <= max_mb <= 1e7:
        raise BadInput(f"--max-mb cannot be {max_mb:g}. Give a number from 0 to 10,000,000.")
    return int(max_mb * MIB)


def _size(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.1f} MiB" if size_bytes >= MIB / 10 else count_of(size_bytes, "byte")


def _load(fleet_records: int, journal_records: int, blobs: list[str], blob_bytes: int | None) -> str:
    if not (fleet_records or journal_records or blobs or blob_bytes):
        return "nothing new"
    records = f"{count_of(fleet_records, 'fleet record')}, {count_of(journal_records, 'journal record')}"
    return f"{records} and {count_of(len(blobs), 'blob')}" + (f" ({_size(blob_bytes)})" if blob_bytes else "")


def _some(cids: list[str]) -> str:
    return f"the blob {cids[0]}" + (f" and {len(cids) - 1:,} more" if len(cids) > 1 else "")


def _say_over_limit(cids: list[str], max_mb: float) -> None:
    if cids:
        say(f"There was no room within {max_mb:g} MiB for {_some(cids)}. Raise --max-mb to carry more.")


def _finish(remarks: list[str], problems: list[str]) -> None:
    for sentence in (*remarks, *problems):
        say(sentence)
    if problems:
        raise typer.Exit(1)
