"""Puts a release into a slot: from a patch where there is one, and otherwise block by block."""

import asyncio
from collections.abc import Sequence
from os import fsencode
from pathlib import Path
from typing import Literal

from agent_neo.feature import Services
from agent_neo.runtime.errors import Damaged, DiskTrouble, Invalid, NeoError, Unavailable
from agent_neo.runtime.limits import BLOCKS_IN_FLIGHT_MAX, DISK_RESERVE_BYTES, MIB
from agent_neo.update.release import Release, release_in
from agent_neo.update.tools import Task, Tools

SLACK_BYTES_A_FILE = 4096
_TROUBLES = {kind.__name__: kind for kind in (Invalid, Damaged, DiskTrouble, Unavailable)}


class Installer:
    """Each method raises a `NeoError` that says why not."""

    def __init__(self, services: Services, tools: Tools) -> None:
        #: The blobs that it needs kept.
        self.pins: list[str] = []
        self._turn = asyncio.Lock()
        self._services = services
        self._tools = tools

    def require_room(self, release: Release, slot: Path, fetched_bytes: int) -> None:
        held = release_in(slot)
        needed_bytes = (
            _on_card(release) - (_on_card(held) if held else 0) + fetched_bytes + DISK_RESERVE_BYTES
        )
        if needed_bytes > self._tools.free_bytes():
            raise DiskTrouble(f"it needs {-(-needed_bytes // MIB):,} MiB free on its card")

    async def damaged_files(self, release: Release, slot: Path) -> list[str]:
        try:
            return await self._do("verify", release, slot)
        except Damaged:
            return ["the list of its files"]

    async def holds_sound(self, release: Release, slot: Path) -> bool:
        return release_in(slot) == release and not await self.damaged_files(release, slot)

    async def from_patch(self, release: Release, slot: Path, patch: str, *, is_whole: bool) -> None:
        await self._do("patch", release, slot, None if is_whole else self._tools.running.folder, patch)

    async def from_blocks(self, release: Release, slot: Path, peers: Sequence[str]) -> None:
        base = self._tools.running.folder

        async def store(cid: str) -> None:
            await self._services.mesh.transfer.fetch(cid, peers, of_release=True)

        self.pins = [release.cid]
        try:
            lacking = await self._do("list", release, slot, base)
        except Unavailable:  # the slot does not have its tree
            await store(release.cid)
            lacking = await self._do("list", release, slot, base)
        self.pins += lacking
        for start in range(0, len(lacking), BLOCKS_IN_FLIGHT_MAX):
            await asyncio.gather(*map(store, lacking[start : start + BLOCKS_IN_FLIGHT_MAX]))
        await self._do("assemble", release, slot, base)
        self.pins = []

    async def preflight(self, release: Release, slot: Path) -> None:
        """Raises `Invalid` if the release is to blame."""
        await self._do("preflight", release, slot)

    async def _do(
        self,
        do: Literal["verify", "patch", "list", "assemble", "preflight"],
        release: Release,
        slot: Path,
        base: Path | None = None,
        patch: str = "",
    ) -> list[str]:
        task = Task(
            do, release, fsencode(self._tools.state), fsencode(slot), fsencode(base) if base else None, patch
        )
        async with self._turn:
            outcome = await self._tools.perform(task)
        if outcome.trouble:
            raise _TROUBLES.get(outcome.trouble, NeoError)(outcome.detail)
        return outcome.names


def _on_card(release: Release) -> int:
    return release.size_bytes + SLACK_BYTES_A_FILE * release.file_count
