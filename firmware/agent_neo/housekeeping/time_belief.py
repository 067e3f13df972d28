"""Whom a node believes about the time. Every such decision is made here, with no I/O.

Only a node whose clock is set speaks for the time, and it takes two of them to set another. So one
liar's time never reaches an honest witness, and cannot come back as a second opinion.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_neo.housekeeping.time_estimate import Estimate, agreement

Source = Literal["network", "host", "peers", "rtc", "unconfirmed", "unset"]

#: A disagreement this small is put down to drift. A larger one is for a person to settle.
TOLERANCE_MS = 60_000
#: A peer that is less sure than this is no witness.
WITNESS_ERROR_MS = 6 * 3_600_000


class Witness(NamedTuple):
    name: str
    estimate: Estimate
    is_trusted: bool = False  # by the owner, to need no second opinion


class Dispute(NamedTuple):
    names: tuple[str, ...]
    ahead_ms: int  # of us


class Belief:
    def __init__(self) -> None:
        self.source: Source = "unset"
        self.by: tuple[str, ...] = ()
        #: Peers that agree with each other, and not with us.
        self.dispute: Dispute | None = None
        self._estimate: Estimate | None = None

    @property
    def is_set(self) -> bool:
        return self.source not in ("unset", "unconfirmed")

    def at(self, steady_ms: int) -> Estimate | None:
        """Its bounds mean something only once it `is_set`."""
        return self._estimate.at(steady_ms) if self._estimate else None

    def hear_kernel(self, reading: Estimate) -> None:
        """The node's own NTP, which it follows wherever it goes."""
        ours = self._sure_at(reading.steady_ms)
        if not ours or reading.error_ms < ours.error_ms or ours.gap_ms(reading):
            self._take(reading, "network", ())
        elif self.source != "network":
            self._take(reading.within(ours), "network", ())

    def recall(self, kept: Estimate) -> None:
        """What it believed before a halt, moved on by the wake device's clock."""
        self._take(kept, "rtc", ())

    def needs_sample(self, offered: Estimate) -> bool:
        """Whether a host's offer, which may have been delayed, is worth timing."""
        ours = self._sure_at(offered.steady_ms)
        return not ours or bool(ours.gap_ms(offered)) or is_much_better(offered.error_ms, ours.error_ms)

    def hear_host(self, name: str, sample: Estimate, *, overrules: bool = False) -> bool:
        """Returns whether the two can now both be right."""
        ours = self._sure_at(sample.steady_ms)
        gap_ms = ours.gap_ms(sample) if ours else 0
        if not ours or overrules or (sample.error_ms < ours.error_ms and gap_ms <= TOLERANCE_MS):
            self._take(sample, "host", (name,))
            return True
        return gap_ms <= TOLERANCE_MS

    def hear_peers(self, witnesses: Sequence[Witness], steady_ms: int) -> None:
        """No two of `witnesses` may be under one outsider's control."""
        aged = (witness._replace(estimate=witness.estimate.at(steady_ms)) for witness in witnesses)
        heard = [witness for witness in aged if witness.estimate.error_ms <= WITNESS_ERROR_MS]
        ours = self._sure_at(steady_ms)
        agreed = agreement([w.estimate for w in heard for _ in range(2 if w.is_trusted else 1)])
        if not agreed:
            self.dispute = None
            if not ours:
                lone = heard[0] if len(heard) == 1 else None
                self._estimate, self.source = (lone.estimate, "unconfirmed") if lone else (None, "unset")
                self.by = tuple(sorted(witness.name for witness in heard))
            return
        names = tuple(sorted(w.name for w in heard if not w.estimate.gap_ms(agreed)))
        gap_ms = ours.gap_ms(agreed) if ours else 0
        self.dispute = None
        if not ours:
            self._take(agreed, "peers", names)
        elif gap_ms > TOLERANCE_MS:
            self.dispute = Dispute(names, agreed.best_ms - ours.best_ms)
        elif not gap_ms and is_much_better(agreed.error_ms, ours.error_ms):
            self._take(agreed.within(ours), "peers", names)

    def _sure_at(self, steady_ms: int) -> Estimate | None:
        return self.at(steady_ms) if self.is_set else None

    def _take(self, estimate: Estimate, source: Source, by: tuple[str, ...]) -> None:
        if self._estimate and self._estimate.at(estimate.steady_ms).gap_ms(estimate):
            self.dispute = None
        self._estimate, self.source, self.by = estimate, source, by


def is_much_better(error_ms: int, than_ms: int) -> bool:
    return 2 * error_ms + 1000 < than_ms
