"""Keeps one duty: waits for each slot, starts a shift in it unless it is held, and saves the account."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from agent_neo.feature import Services
from agent_neo.hardware.machine import Exit, Launcher, Process
from agent_neo.metabolism.duties.account import JUMP_S, Account
from agent_neo.metabolism.duties.duty import Duty
from agent_neo.metabolism.duties.folder import Folder
from agent_neo.metabolism.duties.records import DutyState, Terms
from agent_neo.metabolism.duties.roster import DutyStates
from agent_neo.metabolism.duties.shift import Shift
from agent_neo.metabolism.schedule import Slot
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import DISK_RESERVE_BYTES

SAVE_EVERY_S = 240.0  # with a shift's looks, a power cut loses about five minutes of coverage
RETRY_S = 30.0
IDLE_S = 3600.0
STOPPING_S = 30.0
# Above the ledger's reserve, to leave room for jobs and for what is written before the next look.
DISK_STOP_BYTES, DISK_RESUME_BYTES = 3 * DISK_RESERVE_BYTES, 4 * DISK_RESERVE_BYTES
DISK_FULL = "the node's disk is nearly full"


class Node(Protocol):
    launcher: Launcher
    states: DutyStates
    hold: Callable[[str], str | None]
    why_off: Callable[[float], str]

    def tell(self) -> None: ...


class Runner:
    def __init__(self, services: Services, node: Node, name: str) -> None:
        self._services, self._node = services, node
        self.name = name
        self.duty: Duty | None = None
        self.folder: Folder | None = None
        #: Odd during a shift, so that one who has listed the folder can tell whether it was at rest.
        self.phase = 0
        self._trouble = ""  # that keeps it from running, and is not the command's doing
        state, _, written_ms = node.states.latest.get(name, (DutyState(name), None, 0))
        self.account = Account(state, written_ms / 1000, self.now_s(), self.time_s())
        self.account.note_time_off(node.why_off)
        self._wake: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._hold: str | None = None
        self._held: tuple[float, str] | None = None  # since when and why, within a slot
        self._process: Process | None = None
        self._saved_s = self.now_s()

    @property
    def stall(self) -> str:
        terms = self.account.state.terms
        if terms and terms.place is None and terms.timing.schedule().needs_place:
            return "its window follows the sun, and the node has no `location`"
        return self._trouble or self.account.state.stall

    @property
    def last_ok_ms(self) -> int | None:
        """As last recorded, since a status that changed with every clip would flood the fleet."""
        known = self._node.states.latest.get(self.name)
        return known[0].last_ok_ms if known else None

    def reconsider(self, duty: Duty | None, terms: Terms | None) -> bool:
        """Returns whether anything that it goes by has changed."""
        hold, before = self._node.hold(self.name), (self.duty, self.account.state.terms, self._hold)
        has_jumped = self._follow_clock()
        self.account.take(terms)
        self.duty, self._hold = duty, hold
        if (has_changed := has_jumped or (duty, terms, hold) != before) and not self._wake.done():
            self._wake.set_result(None)
        return has_changed

    async def run(self) -> None:
        """Until the duty is removed."""
        while self.duty or not self.account.is_saved:
            with self._services.scheduler.contained(f"The duty {self.name}"):
                await self._step()
                continue
            await asyncio.sleep(RETRY_S)

    async def close(self) -> None:
        """After `run` has been cancelled."""
        self._note_held(None)
        await self._save()
        if self._process:
            with suppress(TimeoutError, NeoError):
                await asyncio.wait_for(self._process.wait(), STOPPING_S)

    def now_s(self) -> float:
        return self._services.clock.now_s()

    def time_s(self) -> float:
        return self._services.time_s()

    def why_not(self, duty: Duty) -> str | None:
        if duty != self.duty:
            return "the duty was changed"
        if self.folder:
            least_bytes = DISK_RESUME_BYTES if self._trouble == DISK_FULL else DISK_STOP_BYTES
            self._set_trouble(DISK_FULL if self.folder.free_bytes() < least_bytes else "")
        return self._node.hold(self.name) or self._trouble or None

    async def sleep(self, seconds: float, unless: asyncio.Future[Exit] | None = None) -> None:
        events: list[asyncio.Future[Any]] = [self._wake, *filter(None, [unless])]
        # A millisecond more, since the time of day is rounded down to one.
        await asyncio.wait(events, timeout=max(seconds, 0) + 0.001, return_when=asyncio.FIRST_COMPLETED)
        if self._wake.done():
            self._wake = asyncio.get_running_loop().create_future()
        self._follow_clock()

    async def launch(self, duty: Duty, environment: dict[str, str]) -> Process:
        names = {"NEO_DUTY": self.name, "NEO_NODE": self._services.mesh.member.name}
        self._process = await self._node.launcher.launch(self.name, duty.command, names | environment)
        return self._process

    async def save_if_due(self) -> None:
        if self.account.has_news or self.now_s() - self._saved_s >= SAVE_EVERY_S:
            await self._save()

    async def _step(self) -> None:
        await self._open_folder()
        self._follow_clock()
        duty, time_s = self.duty, self.time_s()
        slot = next(self.account.unfinished(time_s, time_s + IDLE_S), None)
        if not (duty and slot and slot.start_s <= time_s):
            self._note_held(None)
            await self._save()
            await self.sleep((slot.start_s if slot else time_s + IDLE_S) - self.time_s() if duty else 1)
            return
        late_s = time_s - slot.start_s
        from_s = self.now_s() - (late_s if late_s < JUMP_S and not self._held else 0)
        self._note_held(reason := self.why_not(duty), from_s)
        if self.folder and not reason:
            await self._work(duty, slot, self.folder, from_s)
        else:
            await self.save_if_due()
            await self.sleep(min(slot.end_s - self.time_s(), RETRY_S))

    async def _work(self, duty: Duty, slot: Slot, folder: Folder, from_s: float) -> None:
        self.phase += 1
        try:
            self._node.tell()
            shift = Shift(self, duty, slot, folder, from_s)
            await self._save()  # the gap before it, if any
            await shift.work()
            await self._save()
        finally:
            self.phase += 1
            self._node.tell()

    async def _open_folder(self) -> None:
        try:
            if self.duty and not self.folder:
                self.folder = Folder(await self._node.launcher.folder_of(self.name))
                self._trouble = ""
                self._node.tell()
        except NeoError as error:
            self._set_trouble(f"it cannot be started: {error}".rstrip("."))

    async def _save(self) -> None:
        """A duty goes on when the ledger cannot be written: its files may still have somewhere to go."""
        self._saved_s = self.now_s()
        if not self.account.is_saved:
            known = self._node.states.latest.get(self.name)
            records = self.account.records(self.now_s(), known[0].serial + 1 if known else 0)
            with self._services.scheduler.contained(f"Recording the duty {self.name}"):
                await self._services.writer.append(*records)
                self.account.confirm(records)
            self._node.tell()

    def _note_held(self, reason: str | None, at_s: float | None = None) -> None:
        at_s = self.now_s() if at_s is None else at_s
        if self._held:
            self.account.note(self._held[0], at_s, self._held[1])
        self._held = (at_s, reason) if reason else None

    def _follow_clock(self) -> bool:
        return self.account.follow_clock(self.now_s(), self.time_s(), self._node.why_off)

    def _set_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._node.tell()
