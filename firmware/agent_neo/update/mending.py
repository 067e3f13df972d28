"""Finds damaged files in the release that runs, and fetches them again."""

from collections.abc import Iterator

from agent_neo.feature import Services
from agent_neo.runtime.errors import NeoError
from agent_neo.update.diary import Diary
from agent_neo.update.installer import Installer
from agent_neo.update.running import Running

VERIFY_EVERY_S = 86_400.0
AFTER_ERRORS_S = 3600.0
PEERS_ASKED = 8


class Mending:
    def __init__(self, services: Services, diary: Diary, installer: Installer, running: Running) -> None:
        self._services = services
        self._diary = diary
        self._installer = installer
        self._running = running
        self._damaged: list[str] = []
        self._errors = 0
        self._asked: list[str] | None = None

    def faults(self) -> Iterator[str]:
        if self._damaged:
            yield f"Its release has {self._described()}, and no peer in reach gave a good copy."

    def doubt(self) -> None:
        self._diary.verified_s = None

    async def attend(self) -> None:
        (folder, release), services, diary = self._running, self._services, self._diary
        if not (folder and release):
            return
        errors, time_s = services.scheduler.failure_count, services.time_s()
        every_s = AFTER_ERRORS_S if errors > self._errors else VERIFY_EVERY_S
        if not 0 <= time_s - (diary.verified_s or 0) < every_s:
            self._errors, self._damaged = errors, await self._installer.damaged_files(release, folder)
            diary.verified_s, self._asked = time_s, None
        peers = sorted(services.mesh.own_peers()[:PEERS_ASKED]) if self._damaged else []
        if not self._damaged or peers == self._asked:
            return
        self._asked = peers
        try:
            await self._installer.from_blocks(release, folder, peers)
        except NeoError:
            return
        services.ledger.report([f"Its release had {self._described()}, now fetched again."])
        self._damaged = []

    def close(self) -> None:
        if self._damaged:
            self.doubt()  # so that the next start looks again

    def _described(self) -> str:
        first, *others = self._damaged
        return f"a damaged file, {first}" + (f", and {len(others)} more" if others else "")
