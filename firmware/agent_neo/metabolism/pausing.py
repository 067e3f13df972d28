"""Pauses. One made by the button ends by itself, since whoever pressed it may have walked away."""

import asyncio

from agent_neo.feature import Services
from agent_neo.ledger.record import Ref
from agent_neo.ledger.settings import PAUSED
from agent_neo.metabolism.settings import BUTTON_PAUSE_MIN

RETRY_S = 10.0


class Pausing:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._changing = asyncio.Lock()
        self._pressed: tuple[Ref, float] | None = None  # its record, and when by the steady clock
        self._ending = services.scheduler.alarm("The pause", self._end_if_due)

    def reason(self) -> str | None:
        if not self._services.mesh.setting(PAUSED):
            return None
        if (left_s := self._left_s()) is not None:
            self._ending.within(max(left_s, 0) or RETRY_S)
        return "paused by its button" if self._press() else "paused by its owner"

    def toggle(self) -> None:
        async def flip() -> None:
            async with self._changing:
                await self._set("false" if self._services.mesh.setting(PAUSED) else "true")

        self._services.scheduler.spawn("The button", flip())

    def _press(self) -> Ref | None:
        """The record of the press that paused it, if one did."""
        services, me = self._services, self._services.mesh.member
        ref = services.settings.origin(PAUSED, me)
        is_its_own = (
            ref and ref.log.author == me.did and services.settings.lookup(PAUSED, me) == ("true", "node")
        )
        return ref if is_its_own else None

    def _left_s(self) -> float | None:
        services, ref = self._services, self._press()
        if not ref or not (lasts_s := 60 * services.mesh.setting(BUTTON_PAUSE_MIN)):
            return None
        now_s = services.clock.now_s()
        if not self._pressed or self._pressed[0] != ref:
            record = services.ledger.record(ref)
            # After a reboot the clock may be behind the press. The pause then starts over.
            age_s = max(services.ledger.stamp().time_ms - record.time_ms, 0) / 1000 if record else 0
            self._pressed = (ref, now_s - age_s)
        return self._pressed[1] + lasts_s - now_s

    def _end_if_due(self) -> None:
        async def end() -> None:
            async with self._changing:
                if (left_s := self._left_s()) is not None and left_s < 0.01:
                    await self._set(None)

        self._services.scheduler.spawn("Ending the pause", end())

    async def _set(self, text: str | None) -> None:
        services = self._services
        await services.writer.append(services.settings.change(PAUSED, services.mesh.member, text))
