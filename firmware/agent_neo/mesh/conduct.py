"""Scores down members that send malformed or excess data, cuts them off, and forgives them."""

from dataclasses import dataclass

from agent_neo.runtime.clock import Clock
from agent_neo.runtime.errors import Excessive, Invalid
from agent_neo.runtime.limits import SENDERS_MAX
from agent_neo.runtime.recent import Recent

# In faults. One alone may be a bit that flipped, or a fork that nobody has noticed yet.
CUT_OFF_AT = 8.0
HALF_LIFE_S = 600.0
FIRST_CUT_OFF_S = 300.0
LONGEST_CUT_OFF_S = 6 * 3600.0
FORGOTTEN_AFTER_S = 24 * 3600.0


@dataclass
class _Record:
    blamed_s: float
    faults: float = 0.0
    why: str = ""
    cut_off_for_s: float = 0.0
    cut_off_until_s: float = 0.0


class Conduct:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._records = Recent[str, _Record](SENDERS_MAX)

    def blame(self, did: str, error: Invalid) -> bool:
        """Returns whether this has cut the member off."""
        if self.is_cut_off(did):
            return False
        now_s, record = self._clock.now_s(), self._records.get(did)
        faults = self.faults_of(did) + (CUT_OFF_AT if isinstance(error, Excessive) else 1)
        if record is None or now_s - record.blamed_s > FORGOTTEN_AFTER_S:
            record = self._records.put(did, _Record(now_s))
        record.faults, record.blamed_s, record.why = faults, now_s, str(error)[:200]
        if round(faults) >= CUT_OFF_AT:
            record.cut_off_for_s = min(2 * record.cut_off_for_s or FIRST_CUT_OFF_S, LONGEST_CUT_OFF_S)
            record.cut_off_until_s, record.faults = now_s + record.cut_off_for_s, CUT_OFF_AT / 2
        return self.is_cut_off(did)

    def faults_of(self, did: str) -> float:
        record = self._records.get(did)
        return (
            record.faults * 0.5 ** ((self._clock.now_s() - record.blamed_s) / HALF_LIFE_S) if record else 0.0
        )

    def is_cut_off(self, did: str) -> bool:
        record = self._records.get(did)
        return bool(record and record.cut_off_for_s and self._clock.now_s() < record.cut_off_until_s)

    def cut_off(self) -> dict[str, tuple[float, str]]:
        """For how long in all, and why."""
        return {
            did: (one.cut_off_for_s, one.why) for did, one in self._records.items() if self.is_cut_off(did)
        }
