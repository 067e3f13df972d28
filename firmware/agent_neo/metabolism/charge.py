"""What a node believes of its battery, from a gauge that may be coarse, noisy or biased."""

import math

from msgspec import Struct

from agent_neo.metabolism.forecast import HOUR_S
from agent_neo.metabolism.schedule import DAY_S

_SMOOTHING_S, _SMOOTHING_S_A_POINT = 60.0, 1200.0  # the noisier the gauge, the longer the reckoning leads
_JITTER_RATE = 0.02
_HALF_TRUSTED_JITTER_PCT = 2.0
_SWAP_PCT = 35.0  # more than two readings can differ by error
_FULL_WITHIN_PCT = 1.0
_TOP_FADE_PCT_A_DAY = 0.02  # any faster, and jobs would follow it down, and never let the battery fill


class Charge(Struct):
    """In the gauge's own points.

    Its bias near empty is not learned. A gauge that shows 15% of an empty battery, on one that has lost
    15% to age, gives the very readings of a sound pair until the power fails. The planner keeps a margin.
    """

    seen_s: float
    pct: float
    top_pct: float  # what this gauge shows of a full battery
    jitter_pct: float = 0.0  # how far a reading falls short of the reckoning, on average

    @property
    def is_full(self) -> bool:
        return self.pct >= self.top_pct - _FULL_WITHIN_PCT

    @property
    def trust(self) -> float:
        """From 1 down. A forecast that follows the brightest hours would take a gauge's noise for sun."""
        return 1 / (1 + self.jitter_pct / _HALF_TRUSTED_JITTER_PCT)

    def follow(self, now_s: float, gauge_pct: float, spent_pct: float, top_pct_min: float) -> float | None:
        """The points harvested since the last reading. None after a long gap, a clock set back or a swap."""
        passed_s, reckoned_pct = now_s - self.seen_s, self.pct - spent_pct
        surprise_pct = gauge_pct - reckoned_pct
        is_swapped = not -_SWAP_PCT <= surprise_pct <= _SWAP_PCT + 100 * passed_s / HOUR_S
        harvest_pct, self.pct, self.seen_s = None, gauge_pct, now_s
        if 0 <= passed_s <= DAY_S + HOUR_S and not is_swapped:
            smoothing_s = _SMOOTHING_S + _SMOOTHING_S_A_POINT * self.jitter_pct
            harvest_pct = surprise_pct * -math.expm1(-passed_s / smoothing_s)
            self.pct = max(reckoned_pct + harvest_pct, 0.0)
            # The sun explains any rise, so only a fall shows the noise.
            self.jitter_pct += _JITTER_RATE * (max(-surprise_pct, 0.0) - self.jitter_pct)
            self.top_pct -= _TOP_FADE_PCT_A_DAY * passed_s / DAY_S
        self.top_pct = max(self.top_pct, self.pct, top_pct_min)
        return harvest_pct
