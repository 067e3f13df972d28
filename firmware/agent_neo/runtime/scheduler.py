"""A thin layer over asyncio: periodic chores that wake together, alarms, and tasks that fail alone."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from agent_neo.runtime.clock import Clock
from agent_neo.runtime.errors import NeoError

log = logging.getLogger(__name__)

FAULT_SHOWN_S = 600.0


class Priority(IntEnum):
    """What gives way to what when the budget is short. Lower is more important."""

    SURVIVAL = 0
    JOBS = 1
    LEARNING = 2


class Unaffordable(NeoError):
    """The budget for some work ran out while it was under way."""


@dataclass(frozen=True)
class Chore:
    name: str
    period_s: float
    run: Callable[[], Awaitable[None] | None]
    priority: Priority = Priority.SURVIVAL
    deadline_s: float | None = None
    mends: bool = False  # a run that succeeds shows that its earlier fault is over


class Scheduler:
    def __init__(self, clock: Clock) -> None:
        self.affords: Callable[[Priority], bool] = lambda priority: True
        self.clock = clock
        self.is_closed = False
        self.failure_count = 0
        self._tasks: dict[asyncio.Task[None], None] = {}  # in order, so that a simulation repeats
        self._faults: dict[str, tuple[float, str]] = {}
        self._budgeted: dict[asyncio.Timeout, Priority] = {}

    @property
    def faults(self) -> list[str]:
        """A sentence for each part that failed lately."""
        since = self.clock.now_s() - FAULT_SHOWN_S
        return [sentence for when, sentence in self._faults.values() if when >= since]

    @contextmanager
    def contained(self, name: str) -> Iterator[None]:
        """Report whatever goes wrong inside, and let everything else carry on."""
        try:
            yield
        except Exception as error:
            self.report(name, error)

    def report(self, name: str, error: BaseException) -> None:
        self.failure_count += 1
        expected = isinstance(error, NeoError)
        sentence = f"{name} failed: {error if expected else repr(error)}"
        if sentence not in self.faults:
            log.error("%s", sentence, exc_info=None if expected else error)
        self._faults[name] = (self.clock.now_s(), sentence)

    @asynccontextmanager
    async def within_budget(self, priority: Priority) -> AsyncIterator[None]:
        """Cancels what runs inside, and raises `Unaffordable`, if `enforce` finds that it must stop."""
        try:
            async with asyncio.timeout(None) as tripwire:
                self._budgeted[tripwire] = priority
                yield
        except TimeoutError:
            if tripwire.expired():
                raise Unaffordable from None
            raise
        finally:
            del self._budgeted[tripwire]

    def enforce(self) -> None:
        for tripwire, priority in self._budgeted.items():
            if tripwire.when() is None and not self.affords(priority):
                tripwire.reschedule(0)

    def alarm(self, name: str, ring: Callable[[], None]) -> Alarm:
        return Alarm(self, name, ring)

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def supervised() -> None:
            with self.contained(name):
                await work

        def forget(task: asyncio.Task[None]) -> None:
            del self._tasks[task]
            work.close()  # a task cancelled before its first step never awaited it

        task = asyncio.create_task(supervised(), name=name)
        self._tasks[task] = None
        task.add_done_callback(forget)
        return task

    def repeat(self, chore: Chore) -> None:
        self.spawn(chore.name, self._repeat(chore))

    async def _repeat(self, chore: Chore) -> None:
        while True:
            # Waking on multiples of the period makes chores share wake-ups, so the CPU sleeps longer.
            await asyncio.sleep(chore.period_s - self.clock.now_s() % chore.period_s)
            with self.contained(chore.name):
                if self.affords(chore.priority) and (work := chore.run()) is not None:
                    with suppress(Unaffordable):
                        async with self.within_budget(chore.priority):
                            await _finish(work, chore.deadline_s)
                if chore.name in self._faults and chore.mends:
                    del self._faults[chore.name]

    async def close(self) -> None:
        self.is_closed = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)


class Alarm:
    """Rings once, at the earliest time that anyone has asked for. So what is idle never wakes the CPU."""

    def __init__(self, scheduler: Scheduler, name: str, ring: Callable[[], None]) -> None:
        self._scheduler = scheduler
        self._name = name
        self._on_ring = ring
        self._handle: asyncio.Handle | None = None
        self._due_s = math.inf

    @property
    def is_set(self) -> bool:
        return self._handle is not None

    def within(self, delay_s: float) -> None:
        due_s = self._scheduler.clock.now_s() + delay_s if delay_s > 0 else -math.inf
        if due_s < self._due_s:
            self.cancel()
            loop, self._due_s = asyncio.get_running_loop(), due_s
            self._handle = loop.call_later(delay_s, self._ring) if delay_s > 0 else loop.call_soon(self._ring)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self._handle, self._due_s = None, math.inf

    def _ring(self) -> None:
        self._handle, self._due_s = None, math.inf
        try:
            if not self._scheduler.is_closed:
                self._on_ring()
        except Exception as error:
            self._scheduler.report(self._name, error)


async def _finish(work: Awaitable[None], deadline_s: float | None) -> None:
    try:
        async with asyncio.timeout(deadline_s) as deadline:
            await work
    except TimeoutError:
        if deadline.expired():
            raise NeoError(f"it took longer than its {deadline_s:g} s.") from None
        raise
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and not task.cancelling():  # nobody stopped the chore, so it must not end in silence
            raise NeoError("what it waited for was cancelled.") from None
        raise
