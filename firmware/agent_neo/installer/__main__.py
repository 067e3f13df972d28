"""The second half of install.sh, run as root by the Python that it has just unpacked.

Every step can be repeated, and the last one ends the repeating. So a power cut only costs time.
"""

import compileall
import os
import shutil
import sys
import tarfile
from pathlib import Path

import msgspec

from agent_neo.helper import units
from agent_neo.helper.install import commands_for, run_commands, write_files
from agent_neo.identity.credentials import Credentials, is_members
from agent_neo.installer import access, system
from agent_neo.installer.order import CURRENT, ORDER_FILE, STATE_FOLDER, Order
from agent_neo.runtime.durable import sync_folder, write_file
from agent_neo.runtime.errors import NeoError
from agent_neo.update.release import FILES
from agent_neo.update.slots import seed

ROOT = Path("/")
STATE = Path("/var/lib/neo")
PYTHON = Path(CURRENT, "python/bin/python3")
BASE = Path(CURRENT, "base")

_NEOD = f'#!/bin/sh\nPYTHONPATH={BASE / FILES} exec {PYTHON} -sP -m agent_neo.neod "$@"\n'


def install(secrets: tarfile.TarFile, unpacked: Path) -> None:
    order = _read_order(secrets)
    _require_no_other_node(order, brings_folder=STATE_FOLDER in {n.split("/")[0] for n in secrets.getnames()})
    if order.card:  # first, so that a board on which a later step fails can be reached
        access.set_up(order.card, ROOT)
        system.quieten(ROOT)
    system.spare_card(ROOT)
    system.set_earliest_time(order.made_s, ROOT)

    _switch_to(unpacked)
    if not is_members(STATE):
        _make_state(secrets)
    if order.board_toml is not None:
        write_file(STATE / "board.toml", order.board_toml)
    write_files({"/usr/local/bin/neod": _NEOD}, ROOT, 0o755)
    write_files(units.system_files(PYTHON, STATE, [BASE / FILES]), ROOT)
    run_commands(commands_for(STATE, starts_now=not order.card))
    if order.card:
        system.end_first_boot(ROOT)
    print(f"{order.name} is installed.")


def _read_order(secrets: tarfile.TarFile) -> Order:
    file = secrets.extractfile(ORDER_FILE)
    assert file
    try:
        return msgspec.json.decode(file.read(), type=Order)
    except msgspec.DecodeError as error:
        raise NeoError(f"This release cannot read what neoctl wrote ({error}). Sign a newer one.") from None


def _require_no_other_node(order: Order, *, brings_folder: bool) -> None:
    if is_members(STATE):
        if Credentials.load(STATE).key.did != order.did:
            raise NeoError(f"{STATE} holds another node than {order.name}. Give that one's name, or move it.")
    elif STATE.exists() or not brings_folder:
        raise NeoError(f"{STATE} is not a node's folder. Move it away, and flash again with --rebuild.")


def _switch_to(unpacked: Path) -> None:
    compileall.compile_dir(unpacked, quiet=2)  # the node cannot write here; usually the host has done it
    _flush(unpacked)
    link = Path(f"{CURRENT}.new")
    link.unlink(missing_ok=True)
    link.symlink_to(unpacked.name)
    link.replace(CURRENT)
    sync_folder(link.parent)


def _make_state(secrets: tarfile.TarFile) -> None:
    """It appears whole, so a folder that is there is never touched again."""
    scratch = STATE.with_suffix(".new")
    if scratch.exists():
        shutil.rmtree(scratch)
    scratch.mkdir(0o700)
    secrets.extractall(scratch, filter="data")
    seed(scratch / STATE_FOLDER, BASE)
    _flush(scratch)
    (scratch / STATE_FOLDER).rename(STATE)
    shutil.rmtree(scratch)
    sync_folder(STATE.parent)


def _flush(folder: Path) -> None:
    run_commands([["sync", "--file-system", str(folder)]])


def main() -> int:
    archive, unpacked = map(Path, sys.argv[1:])
    os.umask(0o022)
    try:
        with tarfile.open(archive) as secrets:
            install(secrets, unpacked)
    except (NeoError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
