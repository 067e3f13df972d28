"""The time on a node's records. A Pi boots late by however long it was off, and may never be told.

Until it is told, the time runs on steadily from boot, whatever the system's clock does. So one offset,
recorded afterwards, corrects every record of that spell.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator

from agent_neo.feature import Feature, Services
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.records import ClockGuess, ClockSet
from agent_neo.housekeeping.time_belief import TOLERANCE_MS, Belief
from agent_neo.housekeeping.time_estimate import Estimate
from agent_neo.housekeeping.time_kept import KeptTime
from agent_neo.housekeeping.time_signals import (
    ClockReport,
    Questions,
    TimeIs,
    TimeOffer,
    TimeWanted,
    Verdict,
    steady_ms,
)
from agent_neo.housekeeping.time_witnesses import Witnesses
from agent_neo.ledger.record import Stamp
from agent_neo.mesh.signal import Peer, did_of_peer
from agent_neo.runtime import chance

log = logging.getLogger(__name__)

STEP_MS = 2000
ROUNDING_MS = 2
SAVE_RETRY_S = 10.0
#: Between two polls of NTP the kernel's bound rises and falls. A status names one that covers that.
NETWORK_ERROR_MS = 5000


class Timekeeper:
    def __init__(
        self, services: Services, read_clock: Callable[[], ClockReading], kept: KeptTime | None = None
    ) -> None:
        self._services = services
        self._read_clock = read_clock
        self._belief = Belief()
        self._questions = Questions(services.mesh.send, services.clock)
        self._witnesses = Witnesses(services, self._belief, self._questions, self._look)
        self._spell = 1 + chance.source.getrandbits(31)
        self._spell_origin_ms = self._system_origin_ms = read_clock().wall_ms - self._steady_ms()
        self._is_spell_used = self._has_guessed = self._is_synchronised = False
        if kept:
            self._resume(kept)
        self._origin_ms: int | None = None  # once the clock is set
        self._report = ClockReport("unset")
        self._unsaved: ClockSet | ClockGuess | None = None
        self._saving = asyncio.Lock()
        self._save_alarm = services.scheduler.alarm("The clock", self._start_saving)
        self._look()
        services.ledger.stamp = self.stamp

    @property
    def is_set(self) -> bool:
        """And the correction, if one is needed, is there to be collected."""
        self._look()
        return self._belief.is_set and not self._unsaved

    def feature(self) -> Feature:
        mesh = self._services.mesh
        mesh.on(TimeWanted, self._on_wanted, from_other_owners=True)
        mesh.on(TimeIs, self._on_time, from_other_owners=True)
        mesh.watchers.append(self._witnesses.on_change)
        return Feature(signals={TimeOffer: self._on_offer}, faults=self._faults)

    def stamp(self) -> Stamp:
        self._look()
        if self._origin_ms is None:
            return self._spell_stamp()
        return Stamp(self._origin_ms + self._steady_ms())

    def to_keep(self) -> KeptTime:
        now = self.estimate()
        if now and not self._unsaved:
            return KeptTime(now.best_ms, now.error_ms)
        return KeptTime(self._spell_origin_ms + self._steady_ms(), None, self._spell)

    def estimate(self) -> Estimate | None:
        """The time and its bounds, if the clock is set."""
        self._look()
        return self._belief.at(self._steady_ms()) if self._belief.is_set else None

    def report(self) -> ClockReport:
        """For the node's status. It stays the same for as long as it is true, and not far too modest."""
        self._look()
        told, exact = self._report, self._exact_report()
        if exact.is_set and self._is_synchronised:
            is_true = told.as_of_ms is None and told.is_set and exact.error_ms <= told.error_ms
            if not is_true:
                self._report = ClockReport("network", (), max(NETWORK_ERROR_MS, 2 * exact.error_ms))
        elif told.source != exact.source or told.as_of_ms is None or exact.as_of_ms is None:
            self._report = exact
        else:
            told_ms = told.error_at(exact.as_of_ms) + ROUNDING_MS
            self._report = told if exact.error_ms <= told_ms <= 2 * exact.error_ms + TOLERANCE_MS else exact
        return self._report

    def _resume(self, kept: KeptTime) -> None:
        now_ms = self._steady_ms()
        if kept.error_ms is not None:
            self._belief.recall(Estimate.around(kept.time_ms, kept.error_ms, now_ms))
        if kept.spell:  # so that one correction covers all the boots since the time was lost
            self._spell, self._is_spell_used, self._spell_origin_ms = kept.spell, True, kept.time_ms - now_ms
        else:
            self._spell_origin_ms = max(self._spell_origin_ms, kept.time_ms - now_ms)

    def _exact_report(self) -> ClockReport:
        belief, now = self._belief, self._belief.at(self._steady_ms())
        if not (now and belief.is_set):
            return ClockReport(belief.source, belief.by)
        return ClockReport(belief.source, belief.by, now.error_ms, max(0, now.best_ms))

    def _faults(self) -> Iterator[str]:
        if dispute := self._belief.dispute:
            yield (
                f"Its clock is {'behind' if dispute.ahead_ms > 0 else 'ahead of'} that of "
                f"{', '.join(dispute.names)}. `neoctl clock show` compares each with this computer's."
            )

    def _steady_ms(self) -> int:
        return steady_ms(self._services.clock)

    def _spell_stamp(self) -> Stamp:
        self._is_spell_used = True
        return Stamp(self._spell_origin_ms + self._steady_ms(), self._spell)

    def _look(self) -> None:
        """Reads the system's clock, and acts on whatever is now believed."""
        reading, now_ms, belief = self._read_clock(), self._steady_ms(), self._belief
        system_origin_ms, self._is_synchronised = reading.wall_ms - now_ms, reading.is_set
        if reading.is_set:
            belief.hear_kernel(Estimate.around(reading.wall_ms, reading.error_ms + 1, now_ms))
        elif abs(system_origin_ms - self._system_origin_ms) > STEP_MS and not belief.is_set:
            self._record(ClockSet(self._spell, system_origin_ms - self._spell_origin_ms, "step"))
        self._system_origin_ms = system_origin_ms
        if now := belief.at(now_ms):
            self._follow(now.best_ms - now_ms)

    def _follow(self, origin_ms: int) -> None:
        source, offset_ms = self._belief.source, origin_ms - self._spell_origin_ms
        if source == "unconfirmed" or source == "unset":
            if self._is_spell_used and not self._has_guessed and not self._unsaved:
                self._has_guessed = True  # once, or a liar could fill the card
                self._record(ClockGuess(self._spell, offset_ms, self._belief.by[0]))
            return
        before_ms, self._origin_ms = self._origin_ms, origin_ms
        if before_ms is None or abs(origin_ms - before_ms) > TOLERANCE_MS:
            log.info(
                "The clock is set by %s",
                ", ".join(self._belief.by) or ("NTP" if source == "network" else "its wake device"),
            )
            self._report = ClockReport("unset")  # so that the next is made afresh
            self._services.mesh.changed()
            if self._is_spell_used or self._unsaved:
                self._record(ClockSet(self._spell, offset_ms, source))

    def _record(self, correction: ClockSet | ClockGuess) -> None:
        self._unsaved = correction
        self._save_alarm.within(0)

    def _start_saving(self) -> None:
        self._services.scheduler.spawn("The clock", self._save())

    async def _save(self) -> None:
        async with self._saving:
            if correction := self._unsaved:
                self._save_alarm.within(SAVE_RETRY_S)
                if not self._services.ledger.trouble:
                    # Readers take the latest correction, and only the spell's own time never runs backwards.
                    await self._services.writer.append(correction, stamps=[self._spell_stamp()])
                    self._unsaved = None if self._unsaved is correction else self._unsaved
                    self._services.mesh.changed()

    def _on_wanted(self, peer: Peer, question: TimeWanted) -> None:
        if now := self.estimate():
            self._services.mesh.send(peer, TimeIs.of(question.nonce, now))

    def _on_offer(self, host: Peer, offer: TimeOffer) -> None:
        mesh = self._services.mesh
        if mesh.is_host(host) and not self._questions.is_open(host):
            self._look()
            offered = Estimate.around(offer.wall_ms, offer.error_ms, self._steady_ms())
            if offer.insists or self._belief.needs_sample(offered):
                self._questions.ask(host)
            else:
                mesh.send(host, Verdict(self._exact_report()))

    def _on_time(self, peer: Peer, answer: TimeIs) -> None:
        if not (sample := self._questions.sample_of(peer, answer)):
            return
        if self._services.mesh.is_host(peer):
            self._hear_host(peer, sample, answer.overrules)
        else:
            self._witnesses.on_sample(peer, sample)

    def _hear_host(self, host: Peer, sample: Estimate, overrules: bool) -> None:
        self._look()
        overrules = overrules and not self._is_synchronised  # its NTP would undo that at once
        name, ahead_ms = self._services.mesh.name_of(did_of_peer(host)), 0
        if self._belief.hear_host(name, sample, overrules=overrules):
            self._look()
            if overrules:
                self._witnesses.forget()
        elif ours := self._belief.at(sample.steady_ms):
            ahead_ms = sample.best_ms - ours.best_ms
            log.warning("Refused the time of %s, which differs from ours by %+.0f s", name, ahead_ms / 1000)
        self._services.scheduler.spawn("The clock", self._give_verdict(host, ahead_ms))

    async def _give_verdict(self, host: Peer, ahead_ms: int) -> None:
        mesh = self._services.mesh
        try:
            if self._unsaved:
                await self._save()
                mesh.catch_up.compare_with(host)  # so that this visit collects the correction too
        finally:
            mesh.send(host, Verdict(self._exact_report(), ahead_ms))
