"""The daemon's command line. Each command imports its own parts, so that the root helper stays small."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from agent_neo import __version__
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.process import PID_FILE, AlreadyRunning, sole_user

PID_RETRY_S = 4.0


def main() -> int:
    arguments = _parser().parse_args()
    try:
        if arguments.command == "helper":
            return _help_once(arguments)
        folder = _node_folder(arguments.state)
        if arguments.command == "install":
            return _install(folder, arguments.root, arguments.dry_run)
        return _run(folder) if arguments.command == "run" else _check(folder, arguments.json)
    except (NeoError, OSError) as error:
        print(error, file=sys.stderr)
        return error.exit_status if isinstance(error, NeoError) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="neod", description="An Agent Neo node.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run the node until a signal stops it")
    check = commands.add_parser("check", help="test the node's keys, ledger, devices and sandbox")
    install = commands.add_parser("install", help="as root: start the node at every boot, under systemd")
    for command in (run, check, install):
        command.add_argument("--state", type=Path, required=True, metavar="DIR", help="the node's folder")
    check.add_argument("--json", action="store_true", help="print JSON")
    install.add_argument("--root", type=Path, metavar="DIR", help="write the files under DIR; run nothing")
    install.add_argument("--dry-run", action="store_true", help="print the files and commands, and stop")

    # No defaults: only the unit that `install` writes points it at the real machine.
    helper = commands.add_parser("helper", help="for systemd: answer one request of the node's, as root")
    helper.add_argument("--node-user", required=True, metavar="USER", help="who may ask")
    helper.add_argument("--duty-user", required=True, metavar="USER", help="who runs duties")
    helper.add_argument("--duties", type=Path, required=True, metavar="DIR", help="holds their folders")
    helper.add_argument("--systemctl", type=Path, required=True, metavar="FILE", help="halts the board")
    helper.add_argument("--root", type=Path, required=True, metavar="DIR", help="holds sys, dev and proc")
    return parser


def _node_folder(given: Path) -> Path:
    from agent_neo.identity.credentials import is_members

    folder = given.absolute()
    try:
        if is_members(folder):
            return folder
    except PermissionError:
        raise NeoError(f"{folder} is another user's. After `neod install`, use `sudo -u neo`.") from None
    raise BadInput(f"{folder} is not a node's folder. Make one with `neoctl enroll NAME`.")


def _help_once(given: argparse.Namespace) -> int:
    from agent_neo.helper.server import Helper

    Helper(given.node_user, given.duty_user, given.duties, given.systemctl, given.root).serve_stdin()
    return 0


def _install(folder: Path, root: Path | None, is_dry_run: bool) -> int:
    from agent_neo.helper.install import install
    from agent_neo.identity.credentials import Credentials

    if Credentials.load(folder).role != "node":
        raise BadInput(f"{folder} is a host's fleet folder. Give the folder that `neoctl enroll` made.")
    install(folder.resolve(), root, is_dry_run=is_dry_run)
    return 0


def _run(folder: Path) -> int:
    import asyncio
    import logging

    from agent_neo.hardware.watchdog import Watchdog
    from agent_neo.logs import LOG_FORMAT, RecentLines
    from agent_neo.node import run_node
    from agent_neo.runtime.clock import SystemClock

    recent, console = RecentLines(), logging.StreamHandler()
    console.setFormatter(LOG_FORMAT)
    logging.basicConfig(level=logging.INFO, handlers=[recent, console])

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        announcing = asyncio.create_task(leave_pid(folder))
        await asyncio.sleep(0)  # its first try comes before the node's slow start
        watchdog, ready = Watchdog(os.environ), asyncio.Event()

        async def feed_once_started() -> None:
            await ready.wait()
            await watchdog.feed(stop)

        feeding = asyncio.create_task(feed_once_started())
        try:
            await run_node(folder, SystemClock(), recent, stop, ready.set)
        finally:
            announcing.cancel()
            feeding.cancel()

    with sole_user(folder):
        try:
            asyncio.run(until_signalled())
        finally:
            with suppress(OSError):
                (folder / PID_FILE).unlink()
    return 0


async def leave_pid(folder: Path) -> None:
    """On a full or read-only card the node must still start, so this waits for the card to recover."""
    import asyncio

    while True:
        with suppress(OSError):
            return write_file(folder / PID_FILE, b"%d\n" % os.getpid())
        await asyncio.sleep(PID_RETRY_S)


def _check(folder: Path, as_json: bool) -> int:
    import asyncio

    from agent_neo.selftest import check_node

    try:
        with sole_user(folder):
            checks = asyncio.run(check_node(folder, is_running=False))
    except AlreadyRunning:
        checks = asyncio.run(check_node(folder, is_running=True))
    if as_json:
        print(msgspec.json.encode({"checks": checks}).decode())
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            print(f"{'ok' if check.ok else 'FAILED':6}  {check.name:{width}}  {check.detail}")
    return 0 if all(check.ok for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
