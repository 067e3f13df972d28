"""The daemon's command line."""

import argparse
import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from agent_neo import __version__
from agent_neo.identity.credentials import is_members
from agent_neo.logs import LOG_FORMAT, RecentLines
from agent_neo.node import run_node
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.process import PID_FILE, AlreadyRunning, sole_user

PID_RETRY_S = 4.0


def main() -> int:
    parser = argparse.ArgumentParser(prog="neod", description="An Agent Neo node.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run the node until a signal stops it")
    check = commands.add_parser("check", help="test the node's keys, ledger, board and sandbox")
    check.add_argument("--json", action="store_true", help="print JSON")
    for command in (run, check):
        command.add_argument("--state", type=Path, required=True, metavar="DIR", help="the node's folder")
    arguments = parser.parse_args()
    folder = arguments.state.absolute()
    try:
        if not is_members(folder):
            raise BadInput(f"{folder} is not a node's folder. Make one with `neoctl enroll NAME`.")
        return _run(folder) if arguments.command == "run" else _check(folder, arguments.json)
    except (NeoError, OSError) as error:
        print(error, file=sys.stderr)
        return error.exit_status if isinstance(error, NeoError) else 1


def _run(folder: Path) -> int:
    recent, console = RecentLines(), logging.StreamHandler()
    console.setFormatter(LOG_FORMAT)
    logging.basicConfig(level=logging.INFO, handlers=[recent, console])

    async def until_signalled() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        announcing = asyncio.create_task(leave_pid(folder))
        await asyncio.sleep(0)  # its first try comes before the node's slow start
        try:
            await run_node(folder, SystemClock(), recent, stop)
        finally:
            announcing.cancel()

    with sole_user(folder):
        try:
            asyncio.run(until_signalled())
        finally:
            with suppress(OSError):
                (folder / PID_FILE).unlink()
    return 0


async def leave_pid(folder: Path) -> None:
    """On a full or read-only card the node must still start, so this waits for the card to recover."""
    while True:
        with suppress(OSError):
            return write_file(folder / PID_FILE, b"%d\n" % os.getpid())
        await asyncio.sleep(PID_RETRY_S)


def _check(folder: Path, as_json: bool) -> int:
    from agent_neo.selftest import check_node

    try:
        with sole_user(folder):
            checks = asyncio.run(check_node(folder, is_running=False))
    except AlreadyRunning:
        checks = asyncio.run(check_node(folder, is_running=True))
    if as_json:
        print(msgspec.json.encode({"checks": checks}).decode())
    else:
        for check in checks:
            print(f"{'ok' if check.ok else 'FAILED':6}  {check.name:8}  {check.detail}")
    return 0 if all(check.ok for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
