"""Fetches and keeps the skills of an owner's duties, on each of its nodes."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from agent_neo.carrying.cargo import whole_size
from agent_neo.feature import Services
from agent_neo.jobs.duty_work import skill_sizes
from agent_neo.jobs.skill import Skill
from agent_neo.metabolism.duties.roster import Roster
from agent_neo.runtime.errors import Unavailable

RETRY_S = 20.0


class DutySkills:
    def __init__(
        self, services: Services, roster: Roster, disk_shortage: Callable[[int], str | None]
    ) -> None:
        self._services, self._roster, self._disk_shortage = services, roster, disk_shortage
        self._sizes: dict[str, int] = {}
        self._known: tuple[object, ...] = ()
        self.has_looked = False
        self._held: set[str] = set()
        self._tried: tuple[float, object] = (-math.inf, None)  # when, and for what from whom

    def wanted(self) -> list[str]:
        mesh = self._services.mesh
        if (known := (self._roster.revision, mesh.membership)) != self._known:
            self._known, self._sizes = known, skill_sizes(self._roster, mesh.membership, mesh.member)
            self._held &= self._sizes.keys()
        return list(self._sizes)

    def lacking(self) -> list[str]:
        return [cid for cid in self.wanted() if cid not in self._held]

    def has(self, skill: Skill) -> bool:
        return self._held.issuperset(filter(None, (skill.code, skill.labels)))

    async def fetch(self) -> float:
        """Returns the seconds until it should be called again."""
        services, now_s = self._services, self._services.clock.now_s()
        peers = list(filter(services.mesh.carries_bulk, services.mesh.own_peers()))
        if (attempt := (self.lacking(), peers)) != self._tried[1] or now_s - self._tried[0] >= RETRY_S:
            self._tried = now_s, attempt
            for cid in self.lacking():
                is_whole = await asyncio.to_thread(whole_size, services.blobs, cid) is not None
                if is_whole or not self._disk_shortage(self._sizes.get(cid, 0)):
                    with suppress(Unavailable):
                        if not is_whole:
                            await services.mesh.transfer.fetch(cid, peers)
                        self._held.add(cid)
                        services.mesh.changed()
            self.has_looked = True
        return RETRY_S if self.lacking() else math.inf
