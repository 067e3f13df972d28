"""What jobs and writes have taken of a node's rations, and whether one more input would fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from agent_neo.feature import Services
from agent_neo.hardware.board import Board
from agent_neo.metabolism.conditions import Conditions
from agent_neo.metabolism.energy import Energy
from agent_neo.metabolism.notebook import Notebook
from agent_neo.metabolism.ration import Ration
from agent_neo.metabolism.schedule import DAY_S
from agent_neo.metabolism.settings import BATTERY_FLOOR_PCT, FLASH_MB, JOB_CPU_PCT
from agent_neo.runtime.limits import MIB

CPU_PERIOD_S = 600.0


@dataclass(eq=False)
class Tab:
    """The CPU time of a run that is under way."""

    cpu_s: float = 0.0
    charged_s: float = 0.0
    meter: Callable[[], float] = float

    def watch(self, meter: Callable[[], float]) -> None:
        self.meter = meter


class Spending:
    def __init__(
        self, services: Services, board: Board, energy: Energy, notebook: Notebook, conditions: Conditions
    ) -> None:
        self._setting = services.mesh.setting
        self._board = board
        self._energy = energy
        self._conditions = conditions
        self._tabs: list[Tab] = []
        now_s = services.clock.now_s()
        off_s = max(services.time_s() - (notebook.saved_s or 0), 0)
        self.cpu = Ration(CPU_PERIOD_S, now_s)
        self.flash = Ration(DAY_S, now_s - off_s, notebook.flash_owed_bytes)
        #: What one busy core adds to the board's draw.
        self.core_w = (board.busy_w - board.idle_w) / conditions.cores

    def count(self, passed_s: float, now: Conditions) -> None:
        self.flash.owed += now.written_bytes - self._conditions.written_bytes
        self._energy.count(passed_s, now)
        for tab in self._tabs:
            tab.cpu_s = tab.meter()
            self._charge(tab.cpu_s - tab.charged_s)
            tab.charged_s = tab.cpu_s
        self._conditions = now

    def spent(self, now_s: float) -> Iterator[str]:
        """The rations that have run out."""
        cpu_pct, flash_mb = self._setting(JOB_CPU_PCT), self._setting(FLASH_MB)
        self.cpu.update(CPU_PERIOD_S * self._conditions.cores * cpu_pct / 100, now_s)
        self.flash.update(flash_mb * MIB, now_s)
        if self.cpu.is_spent and cpu_pct < 100:
            yield f"jobs have had their {cpu_pct:g}% of the processor"
        if self.flash.is_spent:
            yield f"it has written its {flash_mb:g} MiB a day to the card"

    def shortage_for(self, cpu_s: float) -> str | None:
        """Why one input of this cost could not be finished."""
        left_s = max(self.cpu.allowed - self.cpu.owed, 0)
        if self._setting(JOB_CPU_PCT) < 100 and cpu_s > left_s:
            return f"one input takes {cpu_s:.0f} s of CPU, and `job_cpu_pct` leaves {left_s:.0f} s"
        pct, battery_wh = self._conditions.battery_pct, self._board.battery_wh
        if pct is None or self._conditions.on_mains or not battery_wh:
            return None
        needed_wh = cpu_s * self.core_w / 3600
        left_wh = battery_wh * (pct - self._setting(BATTERY_FLOOR_PCT)) / 100
        if needed_wh <= max(left_wh, battery_wh / 100):  # a gauge sees nothing smaller
            return None
        return f"one input takes {needed_wh:.2f} Wh, and it has {left_wh:.2f} Wh above its floor"

    @contextmanager
    def running_job(self) -> Iterator[Tab]:
        """Charged while it runs. Put what it truly took in the tab, and the difference is settled."""
        self._tabs.append(tab := Tab())
        try:
            yield tab
        finally:
            self._tabs.remove(tab)
            self._charge(tab.cpu_s - tab.charged_s)

    def _charge(self, cpu_s: float) -> None:
        self.cpu.owed = max(self.cpu.owed + cpu_s, 0)
        self._energy.spend_on_job(cpu_s * self.core_w / 3600)
