"""Turns any driver's samples into a level that the budget can act on."""

from agent_neo.hardware.batteries.chemistry import Pack
from agent_neo.hardware.batteries.estimate import Estimate
from agent_neo.hardware.batteries.sample import PLAUSIBLE_PCT_MAX, Sample
from agent_neo.hardware.batteries.scrutiny import Freezes, Jumps
from agent_neo.hardware.board import Board
from agent_neo.hardware.interfaces import BatteryReading, Sensor
from agent_neo.runtime.clock import Clock

NEARLY_FLAT_PCT = 10.0  # where every chemistry's voltage can be trusted
DISAGREEMENT_PCT = 25.0


class Gauge:
    def __init__(
        self,
        driver: Sensor[Sample],
        pack: Pack | None,
        board: Board,
        clock: Clock,
        last_pct: float | None = None,
    ) -> None:
        self._driver = driver
        self._pack = pack
        self._clock = clock
        self._estimate = Estimate(pack, board.battery_wh, last_pct) if pack else None
        self._jumps = Jumps()
        self._freezes = Freezes(board.idle_w, board.battery_wh)
        self._is_scrutinised = not board.simulated  # whose level is whatever a person last typed

    def read(self) -> BatteryReading | None:
        if (sample := self._driver.read()) is None:
            return None
        now_s = self._clock.now_s()
        by_volts = None
        if self._pack and self._estimate and sample.volts is not None:
            by_volts = self._estimate.update(sample, self._pack.cell_v(sample.volts), now_s)
        if self._is_scrutinised:
            self._freezes.check(sample, now_s)
        if sample.pct is not None:
            pct, doubt = self._scrutinised(sample.pct, by_volts, now_s)
        elif by_volts is not None:
            pct, doubt = by_volts, None
        elif sample.volts is not None:
            raise ValueError("it tells volts but no level, so [battery] needs `chemistry` and `cells`")
        else:
            raise ValueError("it tells neither a level nor volts")
        is_estimate = sample.pct is None
        return BatteryReading(
            round(pct, 1), sample.charging, sample.on_mains, sample.volts, is_estimate, doubt
        )

    def _scrutinised(self, said_pct: float, by_volts: float | None, now_s: float) -> tuple[float, str | None]:
        if not 0 <= said_pct <= PLAUSIBLE_PCT_MAX:
            raise ValueError(f"it says {said_pct:.0f}%")
        pct, doubt = min(said_pct, 100.0), None
        if by_volts is not None and by_volts <= NEARLY_FLAT_PCT and pct - by_volts > DISAGREEMENT_PCT:
            pct, doubt = by_volts, "the voltage is that of a flat battery, so the node goes by the voltage"
        if self._is_scrutinised and (believed := self._jumps.believed(pct, now_s)) != pct:
            return (
                believed,
                "its level jumped, so the node keeps the earlier one until the new one has lasted",
            )
        return pct, doubt
