"""The daemon's command line. Each command imports its own parts, so that the root helper stays small."""

import argparse
import importlib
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
        if arguments.command == "preflight":
            return _preflight()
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

    commands.add_parser("preflight", help="for updates: load this release, and print its storage formats")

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


def _preflight() -> int:
    """Any earlier release may call this. Loading also compiles, while the old one still runs the node."""
    for module in ("node", "selftest", "mesh.transports.embedded"):
        importlib.import_module(f"agent_neo.{module}")
    from agent_neo.update.formats import WRITES

    print(msgspec.json.encode(WRITES).decode())
    return 0


def _install(folder: Path, root: Path | None, is_dry_run: bool) -> int:
    from agent_neo.helper.install import install
    from agent_neo.identity.credentials import Credentials

    if Credentials.load(folder).role != "node":
        raise BadInput(f"{folder} is a host's fleet folder. Give the folder that `neoctl enroll` made.")
    install(folder.resolve(), root, is_dry_run=is_dry_run)
    return 0


def _run(folder: Path) -> int:
    """As the launcher, as the node that a launcher has started, or as a node that has never been updated."""
    from agent_neo.update.running import LAUNCHER_VARIABLE, RESTART
    from agent_neo.update.slots import Slots

    if launcher_pid := os.environ.pop(LAUNCHER_VARIABLE, None):
        return RESTART if _serve(folder, int(launcher_pid)) else 0
    environment = dict(os.environ)
    with sole_user(folder):
        try:
            if Slots(folder).is_in_use():
                from agent_neo.update.launcher import Launcher

                with suppress(OSError):
                    _write_pid(folder, os.getpid())
                Launcher(folder).run()
                return 0
            if not _serve(folder, os.getpid()):
                return 0
        finally:
            with suppress(OSError):
                (folder / PID_FILE).unlink()
    return _start_again(environment)  # as the launcher, without the node's memory


def _start_again(environment: dict[str, str]) -> int:
    from agent_neo.update.running import NEOD

    os.execve(sys.executable, [*NEOD, *sys.argv[1:]], environment)


def _serve(folder: Path, pid: int) -> bool:
    """Returns whether it stopped in order to switch releases."""
    import asyncio
    import logging

    from agent_neo.hardware.watchdog import Watchdog
    from agent_neo.logs import LOG_FORMAT, RecentLines
    from agent_neo.node import run_node
    from agent_neo.runtime.clock import SystemClock

    recent, console = RecentLines(), logging.StreamHandler()
    console.setFormatter(LOG_FORMAT)
    logging.basicConfig(level=logging.INFO, handlers=[recent, console])

    async def until_stopped() -> bool:
        stop, signalled = asyncio.Event(), asyncio.Event()

        def on_signal() -> None:
            signalled.set()
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        announcing = asyncio.create_task(leave_pid(folder, pid))
        await asyncio.sleep(0)  # its first try comes before the node's slow start
        watchdog, ready = Watchdog(os.environ), asyncio.Event()

        async def feed_once_started() -> None:
            await ready.wait()
            await watchdog.feed(signalled)

        feeding = asyncio.create_task(feed_once_started())
        try:
            await run_node(folder, SystemClock(), recent, stop, ready.set)
        finally:
            announcing.cancel()
            feeding.cancel()
        return not signalled.is_set()

    return asyncio.run(until_stopped())


async def leave_pid(folder: Path, pid: int) -> None:
    """On a full or read-only card the node must still start, so this waits for the card to recover."""
    import asyncio

    while True:
        with suppress(OSError):
            return _write_pid(folder, pid)
        await asyncio.sleep(PID_RETRY_S)


def _write_pid(folder: Path, pid: int) -> None:
    write_file(folder / PID_FILE, b"%d\n" % pid)


def _check(folder: Path, as_json: bool) -> int:
    import asyncio

    from agent_neo.update.running import LAUNCHER_VARIABLE, environment_for
    from agent_neo.update.slots import Slots

    slots = Slots(folder)
    if not os.environ.pop(LAUNCHER_VARIABLE, None) and slots.release_of(active := slots.read().active):
        if slots.folder.stat().st_uid == os.geteuid():  # root must not run what the node's user can change
            return _start_again(environment_for(slots.folder / active.slot) | {LAUNCHER_VARIABLE: "0"})
        print("This is the base's check. To check the release, run it as the node's user.", file=sys.stderr)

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
