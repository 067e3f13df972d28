"""A charge level for a device that tells only volts, or volts and amps.

The voltage allows a range of levels, and the estimate is kept inside it. Where current is counted, the range
allows for the table's error: it is then wide where the curve is flat, so the count rules, and narrow at the
ends, which anchor it. With no count nothing is allowed for load, so a busy node reads low rather than high.
"""

import math
from collections import deque
from statistics import median_low

from agent_neo.hardware.batteries.chemistry import Pack
from agent_neo.hardware.batteries.sample import Sample

RISE_PCT_PER_H = 20.0  # sunshine lifts the voltage at once, and the charge only slowly
CHARGE_EFFICIENCY = 0.9
COUNT_GAP_S_MAX = 600.0
_FULL_LIFT_C = 0.05  # a weaker charge lifts the voltage in proportion
_SMOOTHED_SAMPLES = 5  # so that a modem's burst does not read as a flat battery


class Estimate:
    def __init__(self, pack: Pack, battery_wh: float | None, last_pct: float | None = None) -> None:
        """`last_pct` is from before a halt."""
        self._pack = pack
        nominal_v = pack.cells * pack.chemistry.resting_v[4]
        self._capacity_ah = battery_wh / nominal_v if battery_wh else None
        self._ranges: deque[tuple[float, float]] = deque(maxlen=_SMOOTHED_SAMPLES)
        self._pct = last_pct
        self._at_s = -math.inf

    def update(self, sample: Sample, cell_v: float, now_s: float) -> float:
        rate_c = sample.amps / self._capacity_ah if sample.amps is not None and self._capacity_ah else None
        elapsed_s, self._at_s = now_s - self._at_s, now_s
        if self._pct is None or elapsed_s > COUNT_GAP_S_MAX:
            self._ranges.clear()
            lowest, highest = self._range(sample, cell_v, rate_c, is_counted=False)
            # On charge the range is wide, and its foot would halt a healthy node at every dawn.
            guess = (lowest + highest) / 2 if sample.charging else lowest
            self._pct, elapsed_s = min(max(guess if self._pct is None else self._pct, lowest), highest), 0.0
        self._ranges.append(self._range(sample, cell_v, rate_c, is_counted=rate_c is not None))
        lowest, highest = map(median_low, zip(*self._ranges, strict=True))
        hours = elapsed_s / 3600
        if rate_c is not None:
            self._pct += 100 * hours * rate_c * (CHARGE_EFFICIENCY if rate_c > 0 else 1)
        if self._pct < lowest:
            self._pct = min(lowest, self._pct + RISE_PCT_PER_H * hours)
        self._pct = max(0.0, min(self._pct, highest))
        return self._pct

    def _range(
        self, sample: Sample, cell_v: float, rate_c: float | None, *, is_counted: bool
    ) -> tuple[float, float]:
        chemistry = self._pack.chemistry
        if sample.is_full and chemistry.pct_at(cell_v) >= 90:
            return 100.0, 100.0
        lift_v = sag_v = 0.0
        if sample.charging and rate_c is not None:
            lift_v = chemistry.lift_v * min(1.0, max(0.0, rate_c) / _FULL_LIFT_C)
        elif sample.charging:
            lift_v = chemistry.lift_v
        elif (excess_v := cell_v - chemistry.resting_v[-1]) > 0:  # only a charger holds it far above full
            lift_v = min(chemistry.lift_v, 3 * excess_v)
        elif rate_c is not None:
            sag_v = chemistry.sag_v_per_c * max(0.0, -rate_c)
        error_v = chemistry.error_v if is_counted else 0.0
        return chemistry.pct_at(cell_v - lift_v - error_v), chemistry.pct_at(cell_v + sag_v + error_v)
