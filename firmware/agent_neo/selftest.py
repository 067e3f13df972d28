"""`neod check`: tries each part that a node depends on, and says what is wrong."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import Struct

from agent_neo.catalogue import KINDS
from agent_neo.hardware.board import salvage_board
from agent_neo.hardware.checks import check_devices, held_by_neod
from agent_neo.helper.checks import check_machine
from agent_neo.housekeeping.verifying import verify_with_blobs
from agent_neo.identity.credentials import Credentials, describe_damaged_credentials
from agent_neo.jobs.sandbox.pool import Sandbox
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.metabolism.metabolism import BOARD_FILE
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.child import run_module
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.version import RELEASE_NAME
from agent_neo.update.running import Running
from agent_neo.update.shelf import Offer
from agent_neo.update.tools import Task, Tools
from agent_neo.update.trust import Trust


class Check(Struct):
    name: str
    ok: bool
    detail: str


async def check_node(folder: Path, *, is_running: bool) -> list[Check]:
    credentials = Credentials.load(folder)
    with closing(Ledger(folder, credentials.founder, SystemClock(), writable=False)) as ledger:
        settings = Settings()
        ledger.attach(settings, kinds=KINDS)
        me = ledger.membership.active(credentials.key.did)

        async def identity() -> str:
            _raise_any(describe_damaged_credentials(folder))
            credentials.tls(server=True)
            if credentials.key_file.stat().st_mode & 0o077:
                raise NeoError(f"Other users can read the key. Run: chmod 600 {credentials.key_file}")
            if me is None or me.role != "node":
                raise NeoError("This key is not a node of the fleet. Enroll the node anew.")
            return f"{me.name}, {me.did}"

        async def records() -> str:
            verdict = verify_with_blobs(ledger)
            _raise_any(verdict.problems)
            return f"{verdict.records} records verify"

        return [
            await _check("identity", identity),
            await _check("ledger", records),
            *await _hardware(settings.get(BOARD, me) if me else BOARD.default, folder, is_running),
            await _check("sandbox", _sandbox),
            await _check("release", partial(_release, credentials.founder)),
        ]


async def _hardware(profile: str, folder: Path, is_running: bool) -> list[Check]:
    board, mistakes = salvage_board(profile, folder / BOARD_FILE)
    summary = board.name
    if is_running and (held := held_by_neod(board)):
        summary += f"; not tested while neod holds them: {', '.join(held)}"
    lines = [("board", False, mistake) for mistake in mistakes] or [("board", True, summary)]
    lines += await asyncio.to_thread(check_devices, board, folder, is_running=is_running)
    if board.wake and not board.battery and not board.is_battery_unknown:
        lines.append(("battery", False, "Nothing protects the battery. Name its gauge under [battery]."))
    lines += await check_machine(board, folder, is_running=is_running)
    return [Check(*line) for line in lines]


async def _sandbox() -> str:
    sandbox = Sandbox()
    try:
        _raise_any(await sandbox.self_test())
    finally:
        await sandbox.close()
    return "files, sockets, processes and signals are refused"


async def _release(founder: str) -> str:
    """A release that could not take the next one would be the node's last."""
    await run_module("agent_neo.update.verifier", encode((Offer(founder, [], []), Trust())))
    folder, release = Running.here()
    if not (folder and release):
        return f"{RELEASE_NAME}, installed by pip"
    found = await Tools(folder, Running(folder, release), lambda: None).perform(
        Task("verify", release, b"", bytes(folder))
    )
    if found.trouble or found.names:
        raise NeoError(f"{found.detail or f'{found.names[0]} is damaged'}. A running node fetches it again.")
    return f"{release.name}; its {release.file_count:,} files verify"


def _raise_any(problems: list[str]) -> None:
    if problems:
        raise NeoError(" ".join(problem.rstrip(".") + "." for problem in problems))


async def _check(name: str, attempt: Callable[[], Awaitable[str]]) -> Check:
    try:
        return Check(name, True, await attempt())
    except NeoError as error:
        return Check(name, False, str(error))
