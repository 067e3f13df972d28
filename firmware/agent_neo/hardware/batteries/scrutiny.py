"""Catches a gauge that answers, but cannot be right. In doubt, the lower level wins."""

from agent_neo.hardware.batteries.sample import Sample

JUMP_PCT = 15.0  # gauges do correct themselves by less
FASTEST_PCT_PER_H = 200.0
FALL_BELIEVED_AFTER_S = 30.0
RISE_BELIEVED_AFTER_S = 600.0

FROZEN_AFTER_PCT = 5.0  # of the battery, drawn with no sign of it
FROZEN_AFTER_S_MIN = 3600.0
FROZEN_AFTER_S_UNSIZED = 12 * 3600.0


class Jumps:
    """Holds the last believable level until a sudden new one has lasted."""

    def __init__(self) -> None:
        self._pct: float | None = None
        self._at_s = 0.0
        self._jumped_s: float | None = None

    def believed(self, pct: float, now_s: float) -> float:
        possible_pct = JUMP_PCT + FASTEST_PCT_PER_H * (now_s - self._at_s) / 3600
        self._at_s = now_s
        if self._pct is not None and abs(pct - self._pct) > possible_pct:
            if self._jumped_s is None:
                self._jumped_s = now_s
            if now_s - self._jumped_s < (FALL_BELIEVED_AFTER_S if pct < self._pct else RISE_BELIEVED_AFTER_S):
                return self._pct
        self._pct, self._jumped_s = pct, None
        return pct


class Freezes:
    def __init__(self, idle_w: float, battery_wh: float | None) -> None:
        self._after_s = FROZEN_AFTER_S_UNSIZED
        if battery_wh:
            self._after_s = max(FROZEN_AFTER_S_MIN, 3600 * battery_wh * FROZEN_AFTER_PCT / 100 / idle_w)
        self._sample: Sample | None = None
        self._since_s = 0.0

    def check(self, sample: Sample, now_s: float) -> None:
        """Raises ValueError once no figure has moved for longer than the node's own draw allows."""
        is_held_up = sample.on_mains or sample.is_full or (sample.charging and (sample.pct or 0) >= 95)
        if sample != self._sample or is_held_up:
            self._sample, self._since_s = sample, now_s
        elif now_s - self._since_s >= self._after_s:
            raise ValueError(f"it is stuck, with the same figures for over {self._after_s / 3600:.0f} h")
