"""What the mesh asks of a network: channels that keep frames in order, to members whose keys it checks."""

from collections.abc import Collection
from typing import Protocol

from agent_neo.mesh.signal import Peer


class Channel(Protocol):
    """It may lose frames, which the link notices. It never calls back from inside `send` or `close`."""

    @property
    def peer(self) -> Peer: ...

    @property
    def is_dialled(self) -> bool:
        """By us."""

    @property
    def via(self) -> str:
        """Its transport, for people and for the `metered` setting."""

    def send(self, frame: bytes) -> None: ...

    def close(self) -> None:
        """Tells the other end, if it can."""


class ChannelEvents(Protocol):
    def admits(self, did: str) -> bool: ...
    def opened(self, channel: Channel) -> None: ...
    def heard(self, channel: Channel, frame: bytes) -> None: ...
    def closed(self, channel: Channel) -> None: ...


class Transport(Protocol):
    via: str

    def dialable(self) -> Collection[str]:
        """The nodes that it knows a way to try. Called often."""

    async def dial(self, node: str) -> None:
        """Returns once the channel is reported as opened. Raises `Unavailable`, with the cause."""

    def close(self) -> None: ...
