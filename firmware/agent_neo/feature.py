"""How a feature plugs in: it is given `Services`, and returns a `Feature`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_neo.blobs.store import BlobStore
from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.folding import Fold
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Ref
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.writer import Writer
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.scheduler import Chore, Scheduler

RESTART_AFTER_S = 10.0


@dataclass(frozen=True)
class Feature:
    """Whatever it raises is reported in the node's status, and stops no other feature."""

    folds: Sequence[Fold] = ()  # each names its record kinds
    signals: Mapping[type[Message], Callable[[Peer, Any], None]] = field(default_factory=dict)
    chores: Sequence[Chore] = ()
    start: Callable[[], None] | None = None  # called once the folds are up to date
    close: Callable[[], Awaitable[None]] | None = None
    pins: Callable[[], Sequence[str]] = tuple  # the blobs that it needs kept
    needs: Callable[[], Iterable[Ref]] = tuple  # the journal records that it needs kept, with those after
    faults: Callable[[], Iterable[str]] = tuple  # sentences for `neoctl status`
    stall: Callable[[], str | None] = lambda: None  # why the node can take no work until someone acts
    must_finish: Callable[[], bool] = lambda: False  # it is amid something that no halt may cut short


class Services:
    """The three primitives, as a host or a node holds them: records, signals and blobs."""

    def __init__(
        self, credentials: Credentials, ledger: Ledger, settings: Settings, clock: Clock, *, as_guest: bool
    ) -> None:
        self.key = credentials.key
        self.clock = clock
        self.scheduler = Scheduler(clock)
        self.ledger = ledger
        self.writer = Writer(ledger, credentials.key)
        self.settings = settings
        self.blobs = BlobStore(credentials.folder)
        self.mesh = Mesh(self.key, ledger, self.writer, settings, self.blobs, self.scheduler, as_guest)
        self._features: list[Feature] = []

    def plug_in(self, *features: Feature) -> None:
        self._features += features
        self.ledger.attach(*(fold for feature in features for fold in feature.folds))
        for feature in features:
            for kind, handler in feature.signals.items():
                self.mesh.on(kind, handler)
            for chore in feature.chores:
                self.scheduler.repeat(chore)
            if feature.start:
                self._start(feature.start)

    def _start(self, start: Callable[[], None]) -> None:
        async def again() -> None:
            await asyncio.sleep(RESTART_AFTER_S)
            self._start(start)

        with self.scheduler.contained("Starting a feature"):
            return start()
        self.scheduler.spawn("Starting a feature", again())
        return None

    def time_s(self) -> float:
        """The best estimate of the date, in seconds since 1970. It may jump."""
        return self.ledger.stamp().time_ms / 1000

    def pinned(self) -> list[str]:
        return [cid for feature in self._features for cid in feature.pins()]

    def needed(self) -> list[Ref]:
        return [ref for feature in self._features for ref in feature.needs()]

    def faults(self) -> list[str]:
        return [*(fault for feature in self._features for fault in feature.faults()), *self.scheduler.faults]

    def stall(self) -> str | None:
        return " and ".join(filter(None, (feature.stall() for feature in self._features))) or None

    def must_finish(self) -> bool:
        return any(feature.must_finish() for feature in self._features)

    async def close(self) -> None:
        self.mesh.close()
        await self.scheduler.close()
        self.writer.release()
        for feature in self._features:
            if feature.close:
                with self.scheduler.contained("Stopping a feature"):
                    await feature.close()
        await self.writer.close()
