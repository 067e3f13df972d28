"""Counts what a node's metered links carry each month, and closes them down step by step as it runs out."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

from agent_neo.feature import Feature, Services
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.settings import METERED, METERED_EXTRA_MB, METERED_MB, names_link
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import DiskTrouble
from agent_neo.runtime.limits import KIB
from agent_neo.runtime.scheduler import Chore

MB = 1_000_000  # as carriers count
RESERVE = 0.1  # of the allowance, so that an approval can still get through
SAVE_EVERY_BYTES = 64 * KIB
SAVE_EVERY_S = 6 * 3600.0

Usage = tuple[int, int]  # bytes of the allowance, and of what an owner approved besides


class Metered(Body, frozen=True):
    """The month's totals so far."""

    kind = "mesh.metered"
    stream = "journal"
    authors = ("node",)

    month: Annotated[str, Meta(max_length=7)]
    allowance_bytes: int
    extra_bytes: int
    is_guessed: bool = False  # the month is by a clock that was not set


class MeterBook:
    kinds = (Metered,)

    def __init__(self, journal_of: str) -> None:
        self.journal_of: str | None = journal_of
        self.reset()

    def reset(self) -> None:
        self.months: dict[str, Usage] = {}
        self.latest_sure_month = ""

    def apply(self, entry: Entry[Metered]) -> None:
        body, (allowance_bytes, extra_bytes) = entry.body, self.months.get(entry.body.month, (0, 0))
        self.months[body.month] = (
            max(allowance_bytes, body.allowance_bytes),
            max(extra_bytes, body.extra_bytes),
        )
        if not body.is_guessed:
            self.latest_sure_month = max(self.latest_sure_month, body.month)

    def save(self) -> bytes:
        return encode((self.months, self.latest_sure_month))

    def load(self, saved: bytes) -> None:
        self.months, self.latest_sure_month = decode(saved, tuple[dict[str, Usage], str])


def month_of(time_ms: int) -> str:
    return datetime.fromtimestamp(min(max(time_ms, 0) / 1000, 2**35), UTC).strftime("%Y-%m")


class Allowance:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._mesh = services.mesh
        self._book = MeterBook(services.key.did)
        self._month = ""
        self._guessed_bytes: int | None = None  # spent since the start, while the clock has not been set
        self._used_bytes = self._extra_used_bytes = self._unsaved_bytes = 0
        self._saving = services.scheduler.alarm("The meter", self._save_soon)

    def feature(self) -> Feature:
        return Feature(
            folds=[self._book],
            start=self._start,
            chores=[Chore("The meter", 600.0, self._turn_month)],
            faults=self._faults,
            close=self._save,
        )

    @property
    def carries(self) -> Carries:
        if self._extra_used_bytes < self._extra_bytes():
            return Carries.ALL
        share = self._used_bytes / (self._mesh.setting(METERED_MB) * MB)
        return Carries.SMALL if share < 1 - RESERVE else Carries.FLEET if share < 1 else Carries.NOTHING

    @property
    def spare_bytes(self) -> float:
        """Half of what is left, since records must cross for the rest of the month."""
        return (self._mesh.setting(METERED_MB) * MB * (1 - RESERVE) - self._used_bytes) / 2

    def covers(self, did: str, via: str) -> bool:
        names = self._mesh.setting(METERED)
        return bool(names) and names_link(names, self._mesh.membership.members.get(did), via)

    def spend(self, size_bytes: int) -> None:
        if self._extra_used_bytes < self._extra_bytes():
            self._extra_used_bytes += size_bytes
        else:
            self._used_bytes += size_bytes
        if self._guessed_bytes is not None:
            self._guessed_bytes += size_bytes
        self._unsaved_bytes += size_bytes
        self._saving.within(1.0 if self._unsaved_bytes >= SAVE_EVERY_BYTES else SAVE_EVERY_S)

    def usage(self) -> Metered:
        return Metered(self._month, self._used_bytes, self._extra_used_bytes, self._guessed_bytes is not None)

    def _extra_bytes(self) -> float:
        month, extra_mb = self._mesh.setting(METERED_EXTRA_MB)
        return extra_mb * MB if month == self._month else 0

    def _start(self) -> None:
        self._mesh.links.meter = self
        self._mesh.watchers.append(self._turn_month)  # as when a host has just set the clock
        self._turn_month()

    def _turn_month(self) -> None:
        if not self._mesh.setting(METERED):
            return
        time_ms, unset_clock = self._services.ledger.stamp()
        # An unset clock is usually behind, and must not win back a month that is spent.
        month = max(month_of(time_ms), self._book.latest_sure_month if unset_clock else "")
        misdated_bytes = 0 if unset_clock else self._guessed_bytes or 0
        self._guessed_bytes = (self._guessed_bytes or 0) * (month == self._month) if unset_clock else None
        if month != self._month:
            self._month, self._unsaved_bytes = month, 0
            self._used_bytes, self._extra_used_bytes = self._book.months.get(month, (0, 0))
            self.spend(misdated_bytes)
            self._mesh.links.review()
            self._mesh.retry_now()

    def _save_soon(self) -> None:
        self._services.scheduler.spawn("The meter", self._save())

    async def _save(self) -> None:
        if self._unsaved_bytes:
            self._unsaved_bytes = 0
            with suppress(DiskTrouble):
                await self._services.writer.append(self.usage())

    def _faults(self) -> Iterator[str]:
        if self._mesh.setting(METERED) and self.carries <= Carries.FLEET:
            state = "carry only fleet records" if self.carries == Carries.FLEET else "are closed"
            yield (
                f"Its metered links {state}: this month's {self._mesh.setting(METERED_MB):g} MB are "
                f"{'nearly ' * (self.carries == Carries.FLEET)}spent. `neoctl allow` approves more."
            )
