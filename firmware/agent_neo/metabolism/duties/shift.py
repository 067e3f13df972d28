"""Runs a duty's command through one slot, and tells the account how that went."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from agent_neo.hardware.machine import Exit, Process
from agent_neo.metabolism.duties.account import JUMP_S, WRITES_TO_A_HABIT, Account
from agent_neo.metabolism.duties.duty import Duty
from agent_neo.metabolism.duties.folder import Folder
from agent_neo.metabolism.schedule import Slot
from agent_neo.runtime.errors import NeoError

LOOK_EVERY_S = 60.0  # for new files
WATCH_EVERY_S = 2.0  # for a full disk
PACE_S, PACE_S_MAX = 1.0, 60.0
OUTPUT_CHARS = 160

NO_FILES = "it has stopped producing files"
NODE_STOPPED = "the node was shutting down"


class Post(Protocol):
    """What a shift is given by its runner."""

    account: Account

    def now_s(self) -> float: ...

    def time_s(self) -> float: ...

    def why_not(self, duty: Duty) -> str | None: ...

    async def sleep(self, seconds: float, unless: asyncio.Future[Exit] | None = None) -> None:
        """Ends early if `why_not` or the clock may have changed."""

    async def launch(self, duty: Duty, environment: dict[str, str]) -> Process: ...

    async def save_if_due(self) -> None: ...


class _End(NamedTuple):
    """Neither, if the command succeeded."""

    failure: str | None = None
    stopped_because: str | None = None


class Shift:
    def __init__(self, post: Post, duty: Duty, slot: Slot, folder: Folder, from_s: float) -> None:
        self._post, self._account = post, post.account
        self._duty, self._slot, self._folder = duty, slot, folder
        self._terms = post.account.state.terms
        self._length_s = slot.end_s - slot.start_s
        self._look_s = min(LOOK_EVERY_S, self._length_s / 2, (duty.silence_s or self._length_s) / 2)
        self._noted_s = from_s  # all before is in the account
        self._began_s = self._started_s = self._looked_s = self._wrote_s = post.now_s()
        self._fingerprint: int | None = None

    async def work(self) -> None:
        await self._has_written()
        try:
            await (self._run_once() if self._duty.timing.cron else self._run_throughout())
        except asyncio.CancelledError:
            is_proven = not self._expects_files or self._post.now_s() - self._wrote_s < 2 * self._look_s
            is_covered = is_proven and not self._duty.timing.cron and not self._account.state.strikes
            self._note(None if is_covered else NODE_STOPPED)
            raise

    async def _run_once(self) -> None:
        post, account = self._post, self._account
        from_s, deadline_s = self._slot.start_s - account.origin_s, post.now_s() + self._length_s
        overdue = f"it was stopped at its time limit of {self._length_s:g} s"

        async def why_stop() -> str | None:
            return overdue if post.now_s() >= deadline_s else post.why_not(self._duty)

        failure, stopped = await self._command(lambda: deadline_s - post.now_s(), why_stop)
        if stopped and stopped != overdue:
            return self._note(stopped)  # and it may yet be run in this slot
        account.finish(self._slot)
        account.note_slot(from_s, from_s + self._length_s, stopped or failure)
        if stopped or failure:
            account.strike(stopped or f"it keeps failing: {failure}", at_once=bool(stopped))
        elif (has_written := await self._has_written()) or not self._expects_files:
            account.succeed(post.now_s(), has_written=has_written)
        else:
            account.strike(NO_FILES)
        return None

    async def _run_throughout(self) -> None:
        post, pace_s, failure = self._post, PACE_S, None
        while not self._why_leave():
            self._started_s = post.now_s()
            end = await self._command(self._left_s, self._why_stop_in_window)
            if end.failure:
                if self._noted_s < self._started_s - PACE_S and await self._has_written():
                    self._account.note(self._noted_s, self._started_s, None)
                    self._noted_s = self._started_s
                self._account.strike(f"it keeps failing: {(failure := end.failure)}")
                await post.sleep(min(pace_s, self._left_s()))
                self._note(failure)
                pace_s = min(2 * pace_s, PACE_S_MAX)
            elif not end.stopped_because:
                await post.sleep(min(self._started_s + PACE_S - post.now_s(), self._left_s()))
                pace_s, failure = PACE_S, None
                await self._credit(looking=post.now_s() - self._looked_s >= self._look_s)
            await post.save_if_due()
        if failure and post.now_s() - self._started_s < self._look_s:
            self._note(failure)  # this last try was too short to show a recovery
        elif self._noted_s < post.now_s():
            await self._settle()
        if -self._length_s < self._left_s() <= 0:
            self._account.finish(self._slot)

    async def _why_stop_in_window(self) -> str | None:
        is_due = self._post.now_s() - max(self._looked_s, self._started_s) >= self._look_s
        if is_due and not await self._credit(looking=True):
            return NO_FILES
        await self._post.save_if_due()
        return self._why_leave()

    async def _credit(self, *, looking: bool) -> bool:
        """Counts the time so far as covered, once there is a sign of that. False after too long a silence."""
        has_written, now_s = looking and await self._has_written(), self._post.now_s()
        if has_written or not self._expects_files:
            self._account.succeed(now_s, has_written=has_written)
            self._note(None)
        elif looking and now_s - max(self._wrote_s, self._noted_s) >= (self._duty.silence_s or 0):
            self._account.strike(NO_FILES, at_once=True)
            self._note(NO_FILES)
            return False
        return True

    async def _settle(self) -> None:
        """A window may be too short for any silence to count, so one without a file counts too."""
        await self._credit(looking=True)
        is_barren = self._expects_files and self._wrote_s == self._began_s
        if is_barren and self._post.now_s() - self._began_s > self._length_s / 2:
            self._account.strike(NO_FILES, at_once=True)
        self._note(NO_FILES if is_barren else self._account.state.stall or None)

    async def _command(
        self, left_s: Callable[[], float], why_stop: Callable[[], Awaitable[str | None]]
    ) -> _End:
        started = datetime.fromtimestamp(self._post.time_s(), UTC)
        environment = {
            "NEO_STARTED": started.strftime("%Y%m%dT%H%M%SZ"),
            "NEO_SECONDS_LEFT": str(max(1, round(left_s()))),
        }
        try:
            process = await self._post.launch(self._duty, environment)
        except NeoError as error:
            return _End(failure=f"it could not be started: {error}".rstrip("."))
        ended = asyncio.ensure_future(process.wait())
        try:
            while True:
                await self._post.sleep(min(WATCH_EVERY_S, left_s()), unless=ended)
                if ended.done():
                    return _End(failure=_failure(ended.result()))
                if reason := await why_stop():
                    process.stop()
                    await ended
                    return _End(stopped_because=reason)
        except NeoError as error:
            return _End(failure=str(error).rstrip("."))
        except BaseException:
            ended.cancel()
            process.stop()
            raise

    @property
    def _expects_files(self) -> bool:
        has_habit = self._account.state.writes == WRITES_TO_A_HABIT
        return self._duty.silence_s is not None and (has_habit or self._duty.then is not None)

    async def _has_written(self) -> bool:
        before, self._fingerprint = self._fingerprint, await asyncio.to_thread(self._folder.fingerprint)
        self._looked_s = self._post.now_s()
        if has_written := before not in (None, self._fingerprint):
            self._wrote_s = self._looked_s
        return has_written

    def _left_s(self) -> float:
        return self._slot.end_s - self._post.time_s()

    def _why_leave(self) -> str | None:
        is_open = 0 < self._left_s() <= self._length_s + JUMP_S and self._account.state.terms == self._terms
        return self._post.why_not(self._duty) or (None if is_open else "the window is over")

    def _note(self, reason: str | None) -> None:
        from_s, self._noted_s = self._noted_s, self._post.now_s()
        self._account.note(from_s, self._noted_s, reason)


def _failure(exit: Exit) -> str | None:
    if not exit.status:
        return None
    how = f"it exited with status {exit.status}" if exit.status > 0 else f"signal {-exit.status} killed it"
    last_line = exit.output.strip().rpartition("\n")[2].strip()[-OUTPUT_CHARS:]
    return f"{how} ({last_line})" if last_line else how
