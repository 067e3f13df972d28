"""Keeps a node from forking its own logs: it asks its peers where they stand before it extends them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from agent_neo.feature import Feature, Services
from agent_neo.housekeeping.restored import is_restored, unmark_restored
from agent_neo.ledger.settings import SERIAL
from agent_neo.mesh import joining
from agent_neo.runtime.scheduler import Chore

ASK_PEERS_S = 10.0


class Continuity:
    def __init__(self, services: Services, serial: str | None) -> None:
        self._services = services
        self._serial = serial
        self._is_restored = is_restored(services.ledger.folder)
        self._lacks_history = self._is_restored or bool(services.ledger.incidents)
        self._is_claiming = False
        services.writer.hold()

    def feature(self) -> Feature:
        return Feature(
            start=self._start,
            chores=[Chore("Claiming the board", 2.0, self._settle_in)],
            faults=self._faults,
            stall=lambda: self._quarantines().get(self._services.key.did),
        )

    def _start(self) -> None:
        async def ask_peers() -> None:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(ASK_PEERS_S):
                        await joining.find_nodes(self._services.mesh)
                        await joining.catch_up(self._services.mesh, None)
            finally:
                self._services.writer.release()
            await self._settle_in()

        self._services.scheduler.spawn("Asking peers for our own records", ask_peers())

    async def _settle_in(self) -> None:
        services, mesh = self._services, self._services.mesh
        claimed = mesh.setting(SERIAL)
        if self._serial and claimed != self._serial and (self._is_restored or not claimed):
            if not self._is_claiming and not services.ledger.trouble:
                self._is_claiming = True
                try:
                    await services.writer.append(services.settings.change(SERIAL, mesh.member, self._serial))
                finally:
                    self._is_claiming = False
        elif self._lacks_history and self._has_heard_all():
            if self._is_restored:
                unmark_restored(services.ledger.folder)
            self._lacks_history = self._is_restored = False

    def _has_heard_all(self) -> bool:
        """From a node that may have kept our journal, or from a host if the owner has no other."""
        mesh, catch_up = self._services.mesh, self._services.mesh.catch_up
        others = {node.did for node in mesh.membership.nodes() if node.owner == mesh.member.owner} - {
            mesh.did
        }
        answered = [peer for peer in catch_up.partners if catch_up.has_answered(peer)]
        return any(peer in others or not others for peer in answered) and not any(
            map(catch_up.is_behind, answered)
        )

    def _quarantines(self) -> dict[str, str]:
        return self._services.ledger.standing.forks.describe(self._services.mesh.membership)

    def _faults(self) -> Iterator[str]:
        mesh = self._services.mesh
        if self._lacks_history and not self._has_heard_all():
            yield "It is waiting to fetch its own history from a neighbour. Meanwhile it goes on recording."
        yield from (f"{why}." for author, why in self._quarantines().items() if author != mesh.did)
        if mesh.statuses.has_rival:
            yield "Another machine is running with this node's key. Stop one, or revoke the node."
