"""A thin layer over asyncio: periodic chores that wake together, and tasks that fail alone."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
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


@dataclass(frozen=True)
class Chore:
    name: str
    period_s: float
    run: Callable[[], Awaitable[None] | None]
    priority: Priority = Priority.SURVIVAL
    deadline_s: float | None = None


class Scheduler:
    def __init__(self, clock: Clock) -> None:
        self.affords: Callable[[Priority], bool] = lambda priority: True
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._faults: dict[str, tuple[float, str]] = {}

    @property
    def faults(self) -> list[str]:
        """A sentence for each part that failed lately."""
        since = self._clock.now_s() - FAULT_SHOWN_S
        return [sentence for when, sentence in self._faults.values() if when >= since]

    @contextmanager
    def contained(self, name: str) -> Iterator[None]:
        """Report whatever goes wrong inside, and let everything else carry on."""
        try:
            yield
        except Exception as error:
            expected = isinstance(error, NeoError)
            sentence = f"{name} failed: {error if expected else repr(error)}"
            if sentence not in self.faults:
                log.error("%s", sentence, exc_info=not expected)
            self._faults[name] = (self._clock.now_s(), sentence)

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        async def supervised() -> None:
            with self.contained(name):
                await work

        def forget(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            work.close()  # a task cancelled before its first step never awaited it

        task = asyncio.create_task(supervised(), name=name)
        self._tasks.add(task)
        task.add_done_callback(forget)
        return task

    def repeat(self, chore: Chore) -> None:
        self.spawn(chore.name, self._repeat(chore))

    async def _repeat(self, chore: Chore) -> None:
        while True:
            # Waking on multiples of the period makes chores share wake-ups, so the CPU sleeps longer.
            await asyncio.sleep(chore.period_s - self._clock.now_s() % chore.period_s)
            with self.contained(chore.name):
                if self.affords(chore.priority) and (work := chore.run()) is not None:
                    await _finish(work, chore.deadline_s)

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)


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
