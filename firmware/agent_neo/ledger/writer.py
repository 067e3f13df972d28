"""Group commit: whatever is written while the card is busy shares the next sync."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from agent_neo.identity.keys import Key
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, Ref
from agent_neo.ledger.transaction import Transaction
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import COMMIT_QUEUE_MAX

T = TypeVar("T")


class Writer:
    def __init__(self, ledger: Ledger, key: Key) -> None:
        self._ledger = ledger
        self._key = key
        self._queue: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]] = []
        self._draining: asyncio.Task[None] | None = None

    def append(
        self, *bodies: Body, after: Sequence[Ref] = (), key: Key | None = None
    ) -> "asyncio.Future[Ref]":
        """Done once the records are durable and folded. Records keep the order of these calls."""
        return self._submit(lambda change: change.append(key or self._key, *bodies, after=after))

    async def receive(self, batches: Sequence[Batch]) -> None:
        """Stores `batches` up to the first that cannot be right, and raises for that one."""

        def step(change: Transaction) -> None:
            for batch in batches:
                change.receive(batch)

        await self._submit(step)

    async def close(self) -> None:
        if self._draining:
            await self._draining

    def _submit(self, step: Callable[[Transaction], T]) -> "asyncio.Future[T]":
        if len(self._queue) >= COMMIT_QUEUE_MAX:
            raise NeoError("The ledger's disk is not keeping up. Check the card.")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((step, done))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return done

    async def _drain(self) -> None:
        while self._queue:
            group, self._queue = self._queue, []
            try:
                results = await self._commit([step for step, _ in group])
            except Exception as error:
                results = [error] * len(group)
            for (_, done), result in zip(group, results, strict=True):
                if not done.cancelled():
                    (done.set_exception if isinstance(result, Exception) else done.set_result)(result)
        self._draining = None

    async def _commit(self, steps: list[Callable[[Transaction], Any]]) -> list[Any]:
        results = []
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
