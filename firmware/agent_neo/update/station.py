"""The node as its updater sees it: the parts that installing and judging a release both need."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from agent_neo.feature import Services
from agent_neo.proposals.queue import ProposalQueue
from agent_neo.runtime.durable import write_file
from agent_neo.runtime.guarded import pack_state
from agent_neo.update.consent import followed, permitted
from agent_neo.update.diary import DIARY_FILE, load_diary
from agent_neo.update.release import Release
from agent_neo.update.rollouts import Rollout, Rollouts
from agent_neo.update.shelf import Shelf
from agent_neo.update.slots import Boot, Slots
from agent_neo.update.tools import Tools
from agent_neo.update.witness import Witness

log = logging.getLogger(__name__)


class Step(NamedTuple):
    """Where the node is in a rollout. A reason's words stay the same while it lasts, since it is gossiped."""

    name: str
    reason: str = ""
    again_s: float = 60.0
    is_fault: bool = False  # it will last until somebody acts
    is_imminent: bool = False  # only a duty can hold it up, so a sleeper must not halt as that ends


class Conditions(Protocol):
    @property
    def is_in_danger(self) -> bool: ...

    @property
    def has_slept(self) -> bool:
        """It was started by its alarm, and had not halted for a low battery."""

    def shortage(self, release: Release | None) -> str | None: ...

    def clash(self) -> str | None: ...


class Station:
    def __init__(self, services: Services, tools: Tools, conditions: Conditions) -> None:
        self.services = services
        self.tools = tools
        self.conditions = conditions
        self.slots = Slots(tools.state)
        self.boot = self.slots.read()
        self.diary = load_diary(tools.state)
        self.witness = Witness(services, self.diary)
        self.shelf = Shelf(services.mesh.membership.founder)
        self.proposals = ProposalQueue()
        self.fold = Rollouts()
        self.is_leaving = False
        self._known: tuple[object, list[Rollout]] = (None, [])

    @property
    def me(self) -> str:
        return self.services.key.did

    @property
    def owner(self) -> str:
        return self.services.mesh.member.owner

    @property
    def running_cid(self) -> str:
        return self.tools.running.release.cid if self.tools.running.release else ""

    @property
    def runs_what_is_named(self) -> bool:
        """Not if the launcher had to roll back on a card that it could not write to."""
        return self.boot.active.cid in ("", self.running_cid)

    @property
    def rollouts(self) -> list[Rollout]:
        membership = self.services.mesh.membership
        if self._known[0] != (version := (self.fold.revision, membership)):
            self._known = version, self.fold.newest_first(membership)
        return self._known[1]

    @property
    def followed(self) -> Rollout | None:
        """If the latest has failed, a node that is behind catches up with the last that did not."""
        latest = followed(self.rollouts, self.owner, self.proposals)
        if latest is None or latest.is_live_for(self.owner):
            return latest
        allowed = permitted(self.rollouts, self.owner, self.proposals)
        good = next((one for one in allowed if one.is_through and one.is_live_for(self.owner)), None)
        if good is None:
            return latest
        number = self.tools.running.release.number if self.tools.running.release else 0
        is_behind = number < good.plan.release.number and self.running_cid != good.plan.release.cid
        is_catching_up = self.boot.trial and self.boot.active.rollout == good.id
        has_news = (
            self.boot.setback
            and self.boot.setback.choice.rollout == latest.id
            and self.me not in latest.failures
        )
        return good if (is_behind and not has_news) or is_catching_up else latest

    def rollout(self, id: str) -> Rollout | None:
        return next((rollout for rollout in self.rollouts if rollout.id == id), None)

    async def change_boot(self, how: Callable[[Boot], Boot]) -> None:
        self.boot = await asyncio.to_thread(self.slots.change, how)

    async def restart(self, how: Callable[[Boot], Boot], why: str) -> Step:
        await self.save_diary()
        await self.change_boot(how)
        log.info("Restarting, %s", why)
        self.is_leaving = True
        self.tools.restart()
        return Step("installing", f"restarting, {why}")

    async def save_diary(self) -> None:
        with suppress(OSError):  # the ledger reports a failing card
            await asyncio.to_thread(write_file, self.tools.state / DIARY_FILE, pack_state(self.diary))
