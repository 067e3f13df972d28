"""What the updater does outside its own process. A simulation does the same inside it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from msgspec import Struct

from agent_neo.ledger.record import Stamp
from agent_neo.runtime.child import run_module
from agent_neo.runtime.codec import decode, encode
from agent_neo.update.release import Release, this_platform
from agent_neo.update.running import Running
from agent_neo.update.shelf import Shelf
from agent_neo.update.vitals import Usage
from agent_neo.update.vouching import follow, vouch


class Task(Struct, frozen=True):
    do: Literal["verify", "patch", "list", "assemble", "preflight"]
    release: Release
    state: bytes  # paths need not be UTF-8
    slot: bytes
    base: bytes | None = None
    patch: str = ""


class Outcome(Struct, frozen=True):
    trouble: str = ""  # the name of a kind of `NeoError`
    detail: str = ""
    names: list[str] = []  # of damaged files, or of lacking blocks


class Tools:
    def __init__(self, state: Path, running: Running, restart: Callable[[], None]) -> None:
        self.state = state
        self.running = running
        self.restart = restart
        self.platform = this_platform()

    async def follow(self, shelf: Shelf) -> None:
        if shelf.offer().by_founder:
            await follow(shelf, self.state)

    async def vouch(self, shelf: Shelf, cid: str, now: Stamp) -> Release:
        return await vouch(shelf, self.state, cid, now)

    async def perform(self, task: Task) -> Outcome:
        return decode(await run_module("agent_neo.update.stager", encode(task)), Outcome)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.state).free

    def usage(self) -> Usage:
        us, cpu_s, children_bytes = psutil.Process(), 0.0, 0
        for child in us.children(recursive=True):
            with suppress(psutil.Error):
                cpu_s += sum(child.cpu_times()[:4])
                children_bytes += child.memory_info().rss
        return Usage(cpu_s + sum(us.cpu_times()[:4]), us.memory_info().rss, children_bytes)
