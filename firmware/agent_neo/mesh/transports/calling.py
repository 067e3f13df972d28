"""What dialing is like on any broker, a node's own or a cluster."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from agent_neo.mesh.signal import Peer

DIAL_TIMEOUT_S = 5.0
GREETING_TIMEOUT_S = 20.0  # once something answers, a lossy link needs time for resends
HELLO_EVERY_S = 0.25

SESSION = rb"([0-9a-f]{0,16})"


@dataclass(eq=False)
class BrokeredChannel:
    peer: Peer
    is_dialled: bool
    via: str
    publish: Callable[[bytes], None]
    hang_up: Callable[[], None]

    def send(self, frame: bytes) -> None:
        self.publish(frame)

    def close(self) -> None:
        self.hang_up()


async def repeat_until(answered: asyncio.Event, say_hello: Callable[[], None]) -> None:
    """A broker drops what nobody has subscribed to yet, and does not say so."""
    wait_s = HELLO_EVERY_S
    while not answered.is_set():
        say_hello()
        await happens_within(answered, wait_s)
        wait_s *= 1.5


async def happens_within(event: asyncio.Event, timeout_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()
