"""Group commit: whatever is written while the card is busy shares the next sync."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, Ref, Stamp
from agent_neo.ledger.storage.scribe import Scribe
from agent_neo.ledger.transaction import Transaction
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import COMMIT_QUEUE_MAX

_Queue = list[tuple[Callable[[Transaction], Any], "asyncio.Future[Any]"]]


class Writer:
    def __init__(self, ledger: Ledger, key: Key) -> None:
        self._ledger = ledger
        self._key = key
        self._queue: _Queue = []
        self._held: _Queue | None = None
        self._draining: asyncio.Task[None] | None = None
        #: Held by whoever is changing the ledger's files.
        self.turn = asyncio.Lock()

    def append(
        self, *bodies: Body, after: Sequence[Ref] = (), key: Key | None = None, stamps: Sequence[Stamp] = ()
    ) -> asyncio.Future[Ref]:
        """Done once the records are durable and folded. Records keep the order and time of these calls."""
        stamps = stamps or [self._ledger.stamp()] * len(bodies)
        queue = self._queue if self._held is None else self._held
        return self._submit(queue, lambda t: t.append(key or self._key, *bodies, after=after, stamps=stamps))

    @property
    def is_overloaded(self) -> bool:
        return len(self._queue) > COMMIT_QUEUE_MAX // 8

    def receive(self, batches: Sequence[tuple[Batch, bool]]) -> asyncio.Future[None]:
        """Each comes with whether its sender has the record before. Fails at the first that is wrong."""

        def step(change: Transaction) -> None:
            for batch, sender_has_earlier in batches:
                change.receive(batch, sender_has_earlier=sender_has_earlier)

        return self._submit(self._queue, step)

    def hold(self) -> None:
        """Keeps our own records back, while peers are asked where our logs stand."""
        self._held = []

    def release(self) -> None:
        self._queue += self._held or []
        self._held = None
        self._wake()

    async def upkeep[T](self, prepare: Callable[[Scribe], Callable[[], T]]) -> T:
        """Runs what `prepare` returns in a thread, between two commits."""

        async def work() -> T:
            async with self.turn:
                with self._ledger.writing() as scribe:
                    return await asyncio.to_thread(prepare(scribe))

        return await asyncio.shield(work())  # a thread cannot be stopped, so it must keep its turn

    def abandon(self) -> None:
        """As a power cut would, for a simulation."""
        if self._draining:
            self._draining.cancel()

    async def close(self) -> None:
        self.release()
        if self._draining:
            await self._draining
        async with self.turn:
            pass

    def _submit[T](self, queue: _Queue, step: Callable[[Transaction], T]) -> asyncio.Future[T]:
        if len(queue) >= COMMIT_QUEUE_MAX:
            raise NeoError("The ledger's disk is not keeping up. Check the card.")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        queue.append((step, done))
        self._wake()
        return done

    def _wake(self) -> None:
        self._draining = self._draining or asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._queue or await self._moved_strays():
            group, self._queue = self._queue, []
            try:
                results = await self._commit([step for step, _ in group]) if group else []
            except Exception as error:
                results = [error] * len(group)
            for (_, done), result in zip(group, results, strict=True):
                if not done.cancelled():
                    (done.set_exception if isinstance(result, Exception) else done.set_result)(result)
        self._draining = None

    async def _moved_strays(self) -> bool:
        """Whether there may be more to do."""
        if any(self._ledger.standing.forks.strays()):
            with suppress(NeoError):
                if await self._commit([Transaction.move_strays]) == [None]:
                    return True
        return bool(self._queue)

    async def _commit(self, steps: list[Callable[[Transaction], Any]]) -> list[Any]:
        results = []
        async with self.turn:
            with self._ledger.transaction() as transaction:
                for step in steps:
                    try:
                        results.append(step(transaction))
                    except NeoError as error:
                        results.append(error)
                if transaction.batches:
                    # A sync on an SD card can take a second, and the loop must not.
                    await asyncio.to_thread(self._ledger.flush, transaction)
        return results
