"""The real `neod`, with one more feature: it records what it is told to, and reports what it folds."""

import asyncio
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from agent_neo import neod, node
from agent_neo.feature import Feature, Services
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Stamp
from agent_neo.metabolism.readings import Reading
from agent_neo.runtime.codec import decode, encode
from benchmarks.mesh.mailbox import NodeEnd
from benchmarks.mesh.tally import MESSAGE_BYTES

STATE = "state"


class Note(Body, frozen=True):
    kind = "bench.note"
    stream = "fleet"
    authors = ("node",)

    payload: bytes


class Publishing:
    kinds = (Note, Reading)

    def __init__(self, services: Services, mailbox: NodeEnd) -> None:
        self._services = services
        self._mailbox = mailbox
        self._loop = asyncio.get_running_loop()

    def feature(self) -> Feature:
        obeying = threading.Thread(target=self._mailbox.obey, args=[self._publish], daemon=True)
        return Feature(folds=[self], start=obeying.start)

    def reset(self) -> None:
        """It keeps no state."""

    def apply(self, entry: Entry[Note | Reading]) -> None:
        if entry.author.did != self._services.key.did:
            body = entry.body
            self._mailbox.received(
                body.payload if isinstance(body, Note) else encode((entry.time_ms, body.sensor, body.value))
            )

    def _publish(self, payloads: list[bytes]) -> None:
        asyncio.run_coroutine_threadsafe(self._record(payloads), self._loop).result()

    async def _record(self, payloads: list[bytes]) -> None:
        if len(payloads[0]) == MESSAGE_BYTES:
            await self._services.writer.append(*map(Note, payloads))
        else:
            rows = [decode(payload, tuple[int, str, float]) for payload in payloads]
            readings = (Reading(sensor, value) for _, sensor, value in rows)
            await self._services.writer.append(*readings, stamps=[Stamp(time_ms) for time_ms, _, _ in rows])


def main(folder: Path) -> int:
    usual_features = node._features

    def features(services: Services, *others: Any) -> Iterator[Feature]:
        yield from usual_features(services, *others)
        yield Publishing(services, NodeEnd(folder)).feature()

    sys.argv = ["neod", "run", "--state", str(folder / STATE)]
    with patch.object(node, "_features", features):
        return neod.main()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
