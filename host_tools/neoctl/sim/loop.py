"""An event loop with no I/O and no threads, whose time jumps ahead whenever it would wait."""

import asyncio
import random
import selectors
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from functools import lru_cache
from typing import Any
from unittest.mock import patch

from nacl import bindings

from agent_neo.runtime import chance

CARD_S = 0.01  # what a thread's work takes, which is nearly always a sync


class _Skipping(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        assert timeout is not None, "everything is waiting, and nothing is due"
        self.now_s += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._skipping = _Skipping()
        super().__init__(self._skipping)
        self._clock_resolution = 1e-6  # after a simulated year, floats are coarser than the default

    def time(self) -> float:
        return self._skipping.now_s

    def run_in_executor[T](  # type: ignore[override]
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        """It is done at once and known later, so power may fail in between."""
        future: asyncio.Future[T] = self.create_future()
        result = func(*args)
        self.call_later(CARD_S, lambda: None if future.done() else future.set_result(result))
        return future


def run_virtually[T](seed: int, main: Coroutine[Any, Any, T]) -> T:
    """Nothing is synced to disk, and a signature that many nodes check is worked out once."""
    with (
        patch.object(chance, "source", random.Random(seed)),
        patch.multiple("os", fsync=int, fdatasync=int, create=True),
        patch.object(bindings, "crypto_sign_open", lru_cache(2**16)(bindings.crypto_sign_open)),
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        return runner.run(main)
