"""The solar nodes of a trial: their winter sun, their duty, and how much of it they keep."""

import asyncio
import math
import random
from collections.abc import Sequence
from functools import partial

from agent_neo.hardware.board import Board
from agent_neo.metabolism.duties.duty import Duty, Timing
from agent_neo.metabolism.duties.records import DutySet
from agent_neo.metabolism.schedule import DAY_S, Site
from neoctl.sim.members import FOUNDER, START_MS, Member, key_of
from neoctl.sim.outpost import Outpost

BOARD = Board("solar", idle_w=0.85, busy_w=3.0, battery_wh=37)
DUTY = Duty("listen", ("listen",), Timing(("07:00-09:00", "15:00-17:00")), silence_s=None)
NOON_W = 4.0  # into the battery, on a clear day and out of the shade
DAYLIGHT_H = 8


def true_time_s() -> float:
    return START_MS / 1000 + asyncio.get_running_loop().time()


class Survey:
    def __init__(self, members: Sequence[Member], draw: random.Random) -> None:
        self.outposts = {
            member.did: Outpost(member, BOARD, partial(self._charging_w, draw.uniform(0.2, 1)))
            for member in members
        }
        self.coverage: float | None = None
        self._draw = draw
        self._clear: dict[float, float] = {}  # the share of each day's sun that the clouds let through
        self._lives: list[asyncio.Task[None]] = []
        self._began_s = math.inf

    def begin(self, office: Member) -> None:
        if self.outposts:
            office.services.writer.append(DutySet(DUTY, tuple(self.outposts), 1), key=key_of(FOUNDER))
        self._lives = [asyncio.create_task(one.live()) for one in self.outposts.values()]
        self._began_s = true_time_s()

    async def bring_in(self) -> None:
        """Counts the duty by when the commands really ran, and puts every node on mains."""
        now_s, slots = true_time_s(), DUTY.timing.schedule().slots
        due = [(max(a, self._began_s), min(b, now_s)) for a, b in slots(Site(), self._began_s, now_s)]
        runs = [command for one in self.outposts.values() for command in one.hardware.commands]
        times = [(START_MS / 1000 + run.began_s, START_MS / 1000 + run.ended_s) for run in runs]
        kept_s = sum(max(min(b, end_s) - max(a, start_s), 0) for a, b in due for start_s, end_s in times)
        if due_s := len(self.outposts) * sum(b - a for a, b in due):
            self.coverage = round(kept_s / due_s, 4)
        for one in self.outposts.values():
            one.hardware.plug_in()
        if self.outposts:
            await asyncio.sleep(3 * BOARD.boot_s)

    def end(self) -> None:
        for life in self._lives:
            life.cancel()

    def _charging_w(self, unshaded: float) -> float:
        day, second = divmod(true_time_s(), DAY_S)
        if day not in self._clear:
            self._clear[day] = self._draw.betavariate(1, 2)
        from_noon = abs(second / 3600 - 12) / DAYLIGHT_H
        return NOON_W * unshaded * self._clear[day] * math.cos(math.pi * min(from_noon, 0.5))
