"""How much charge jobs must leave at each time of day. No I/O and no clock."""

from typing import NamedTuple

from agent_neo.metabolism.forecast import HOUR_S, Forecast

_ADVANCE_IN_SUN = 0.2  # enough to ride out a cloud without a boot
_SAVED_IN_DARK = 0.5  # of the windows' work: left for the next window, where it goes further


class JobBar(NamedTuple):
    """Nothing foretells a dark spell, so jobs get only what the sun is about to put back.

    They get it where it does most. In a window the board is up anyway, so they pay for no idling. In the
    sun they escape the loss of charging, and a frozen battery's refusal. In the dark they only make room.
    """

    forecast: Forecast
    busy_w: float
    least_wh: float
    most_wh: float
    top_wh: float
    last_surplus_wh: float  # yesterday's, as far as a day's windows can use it
    dull_surplus_wh: float  # the same, of the dullest recent day

    def at_wh(self, now_s: float, *, is_up: bool) -> float:
        bar_wh = min(self.top_wh - self.forecast.room_wh(now_s, self.busy_w), self.most_wh)
        direct_wh = min(self.forecast.bright_wh(now_s, now_s + HOUR_S), self.busy_w)
        advance_wh = self.last_surplus_wh + self.dull_surplus_wh
        if is_up:
            return max(bar_wh - max(direct_wh, advance_wh), self.least_wh)
        sun_share = direct_wh / self.busy_w
        saved_wh = _SAVED_IN_DARK * self.last_surplus_wh * (1 - sun_share)
        return max(bar_wh - direct_wh - _ADVANCE_IN_SUN * advance_wh * sun_share, self.least_wh + saved_wh)
