"""A simulated node that lives by the sun: its duties, planner, halts and clock are the real ones."""

import asyncio
from collections.abc import Callable, Iterator

from agent_neo.feature import Feature, Services
from agent_neo.hardware.board import Board
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.time_kept import KeptTime
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.metabolism import Metabolism
from agent_neo.metabolism.notebook import Notebook, recall
from neoctl.sim.members import Member
from neoctl.sim.solar_board import SolarBoard


class Outpost:
    metabolism: Metabolism

    def __init__(self, member: Member, board: Board, charging_w: Callable[[], float]) -> None:
        self.member = member
        self.hardware = SolarBoard(board, member.credentials.folder, charging_w)
        self.boots = self.brownouts = 0
        self.faults: set[str] = set()
        self._past: tuple[Notebook, KeptTime | None] = (Notebook(), None)
        member.describe = None

    def features(self, services: Services) -> Iterator[Feature]:
        def read_clock() -> ClockReading:
            """It is set where it is installed, and never again."""
            return ClockReading(self.member.clock.wall_ms(), is_set=self.boots == 1)

        (notebook, kept_time), hardware = self._past, self.hardware
        timekeeper, duties = Timekeeper(services, read_clock, kept_time), Duties(services, hardware)
        self.metabolism = Metabolism(
            services, hardware.board, hardware, hardware, duties, timekeeper, notebook
        )
        yield from (timekeeper.feature(), self.metabolism.feature(), duties.feature())

    async def live(self) -> None:
        member, hardware = self.member, self.hardware
        while True:
            self.boots += 1
            self._past = await recall(member.credentials.folder, hardware)
            member.start()
            await hardware.until_off()
            self.faults.update(member.services.scheduler.faults)
            self.brownouts += hardware.pct <= 0
            await (member.stop() if hardware.pct > 0 else member.lose_power())
            off_s = asyncio.get_running_loop().time()
            await hardware.until_on()
            member.clock.error_ms -= round(
                1000 * (member.clock.now_s() - off_s)
            )  # a Pi resumes where it stopped
