"""`neoctl backup` and `restore`. Each imports its machinery late, to keep other commands quick."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_neo.identity.credentials import is_members
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import MIB
from neoctl.fleet import load_credentials
from neoctl.inputs import shown
from neoctl.options import FleetOption, JsonOption, fleet_folder
from neoctl.passphrase import PASSPHRASE_VARIABLE, existing_passphrase, new_passphrase
from neoctl.printing import count_of, print_json, say

if TYPE_CHECKING:
    from neoctl.packing import Contents

app = typer.Typer()

FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")]
StateOption = Annotated[
    Path | None, typer.Option("--state", metavar="DIR", help="A node's folder, instead of the fleet's.")
]


@app.command()
def backup(
    file: FileArgument, state: StateOption = None, as_json: JsonOption = False, fleet: FleetOption = None
) -> None:
    """Save the fleet's folder, or a node's, as one encrypted file. Safe while they are in use.

    Asks for a passphrase for the file, or reads NEO_PASSPHRASE.
    """
    from neoctl import packing

    folder = state or fleet_folder(fleet)
    if state and not is_members(state):
        raise BadInput(f"{state} is not a node's folder. Give the one that `neod run --state` uses.")
    role = load_credentials(folder).role
    if state and role != "node":
        raise BadInput(f"{folder} is a fleet's folder, not a node's. Give it as --fleet, without --state.")
    if not state and role != "host":
        raise BadInput(f"{folder} is a node's folder, not a fleet's. Give it as --state.")
    packing.require_free(file, folder)
    passphrase = new_passphrase("this backup", PASSPHRASE_VARIABLE)
    _clean_up_when_terminated()
    contents = packing.pack(folder, role, file, passphrase)
    remarks = [shown(remark) for remark in contents.remarks]
    if as_json:
        print_json(_summary(file, folder, role, contents) | {"remarks": remarks})
    for remark in remarks:
        say(remark)
    say(f"Saved {_extent(contents)} from {folder} in {file}. Nothing opens it without its passphrase.")


@app.command()
def restore(
    file: FileArgument, state: StateOption = None, as_json: JsonOption = False, fleet: FleetOption = None
) -> None:
    """Fill an empty fleet folder, or with --state a node's, from a backup.

    Asks for the file's passphrase, or reads NEO_PASSPHRASE.
    """
    from neoctl import unpacking
    from neoctl.vault import Decrypter

    folder, role = state or fleet_folder(fleet), "node" if state else "host"
    try:
        opened = file.open("rb")
    except OSError as error:
        raise BadInput(f"{file} cannot be read: {error.strerror}. Give the backup's path.") from None
    with opened:
        vault = Decrypter(opened, str(file))
        if vault.label != role and state:
            raise BadInput(f"{file} is a fleet's backup, not a node's. Give --fleet DIR instead of --state.")
        if vault.label != role:
            raise BadInput(f"{file} is a node's backup, not a fleet's. Restore it with --state DIR.")
        unpacking.require_empty(folder)
        vault.unlock(existing_passphrase("The backup's"))
        _clean_up_when_terminated()
        contents, nodes = unpacking.unpack(vault, folder)
    if as_json:
        print_json(_summary(file, folder, role, contents) | {"nodes": [shown(node) for node in nodes]})
    say(f"Restored {_extent(contents)} to {folder.absolute()}.")
    if state:
        say("Stop the node on its old board for good, then start this one with `neod run --state DIR`.")
    elif nodes:
        say(f"That includes the folders of {count_of(len(nodes), 'node')}. Start none that runs elsewhere.")


def _clean_up_when_terminated() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _extent(contents: Contents) -> str:
    return f"{count_of(contents.files, 'file')} ({contents.size_bytes / MIB:,.1f} MiB)"


def _summary(file: Path, folder: Path, role: str, contents: Contents) -> dict[str, object]:
    place = {"file": shown(file), "folder": shown(folder), "role": role}
    return {**place, "files": contents.files, "bytes": contents.size_bytes}
