"""Takes the board down so that it is sure to come up again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from agent_neo.feature import Services
from agent_neo.hardware.board import Board
from agent_neo.hardware.machine import Power
from agent_neo.hardware.wake.alarm import SHUTDOWN_S
from agent_neo.ledger.kinds import Body
from agent_neo.metabolism.notebook import Halt
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import ERROR_CHARS_MAX

log = logging.getLogger(__name__)

SHUTDOWN_BOOTS = 2  # a shutdown may take as long as this many boots, and an alarm during it is lost
EARLY_SHARE = 0.2  # of a boot, since some take longer than others
GONE_WITHIN_S = 300.0
TRIAL_ALARM_S = 3600.0
LAST_WORDS_S = 0.5


class Halted(Body, frozen=True):
    kind = "power.halted"
    stream = "journal"
    authors = ("node",)

    reason: Annotated[str, Meta(max_length=ERROR_CHARS_MAX)]
    until_ms: int | None
    battery_pct: float | None


class Halting:
    def __init__(
        self, services: Services, board: Board, power: Power, note: Callable[[Halt | None], Awaitable[None]]
    ) -> None:
        #: From when the alarm has been read back.
        self.halt: Halt | None = None
        self.fault: str | None = None
        self.shortest_s = max(SHUTDOWN_BOOTS * board.boot_s, 2 if board.simulated else SHUTDOWN_S + 15)
        self._early_s = EARLY_SHARE * board.boot_s
        self._services = services
        self._power = power
        self._note = note

    async def prepare(self) -> None:
        """At each boot, since a wake device that lost power has lost its settings."""
        try:
            await self._power.disarm()
            self.fault = None
        except NeoError as error:
            self.fault = f"Its wake device cannot be set up, so it stays up. {error}"

    async def try_alarm(self) -> None:
        """After a fault, since no halt may come to show that it is over."""
        with suppress(NeoError):
            await self._power.arm(TRIAL_ALARM_S)
            await self.prepare()

    async def go_down(
        self, reason: str, wake_s: float | None, pct: float | None, is_wanted: Callable[[], bool]
    ) -> None:
        """Returns only if the node is to stay up after all. With no `wake_s`, a person will start it."""
        services = self._services
        try:
            until_s = None if wake_s is None else await self._arm(wake_s)
            if wake_s is not None and until_s is None:
                return
            halt = Halt(self._services.time_s(), until_s, reason)
            await self._note(halt)
            if is_wanted() and (until_s is None or until_s - self._services.time_s() >= self.shortest_s):
                await self._leave(halt, pct)
        except NeoError as error:
            self.fault = f"It could not halt, so it stays up and takes no jobs. {error}"
            log.error("%s", self.fault)
        self.halt = None
        services.mesh.changed()
        await self._note(None)
        with suppress(NeoError):
            await self._power.disarm()

    async def _arm(self, wake_s: float) -> float | None:
        """When it will ring. None if that is too soon, as when a duty has overrun."""
        if (in_s := wake_s - self._early_s - self._services.time_s()) < self.shortest_s:
            return None
        in_s = await self._power.arm(in_s)
        self.fault = None
        return self._services.time_s() + in_s

    async def _leave(self, halt: Halt, pct: float | None) -> None:
        services, self.halt = self._services, halt
        until_ms = None if halt.until_s is None else round(halt.until_s * 1000)
        log.info(
            "Halting%s: %s", f" for {halt.until_s - halt.at_s:,.0f} s" if halt.until_s else "", halt.reason
        )
        services.mesh.changed()
        with suppress(NeoError, TimeoutError):  # a failing card must not run the battery flat
            async with asyncio.timeout(self.shortest_s / 4):
                await asyncio.shield(services.writer.append(Halted(halt.reason, until_ms, pct)))
        await asyncio.sleep(LAST_WORDS_S)
        await self._power.halt()
        await asyncio.sleep(GONE_WITHIN_S)
        raise NeoError("The system did not shut down when asked. See `systemctl list-jobs`.")
