"""What a node asks of the machine that it runs on. Each failure is a `NeoError` with a sentence."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Exit(NamedTuple):
    status: int  # negative for a signal
    output: str  # the end of what it printed, on either stream


class Process(Protocol):
    async def wait(self) -> Exit:
        """Returns once its children are gone too. Cancelling the wait leaves it running."""

    def stop(self) -> None:
        """Asks it and all its children to end, and kills them if they do not."""


class Launcher(Protocol):
    """Runs duties, with the node's devices and without its keys. They end when `neod` does."""

    async def folder_of(self, duty: str) -> Path:
        """Where it runs. The node can read and delete what it leaves there."""

    async def launch(self, duty: str, command: Sequence[str], environment: Mapping[str, str]) -> Process: ...


class Power(Protocol):
    @property
    def can_wake(self) -> bool:
        """Whether the board names a device that can start it."""

    async def clock_s(self) -> float:
        """The wake device's own time, in seconds since 1970. Nobody may ever have set it."""

    async def arm(self, in_s: float) -> float:
        """Returns the seconds until the alarm, as read back. Fewer if the device cannot wait so long."""

    async def disarm(self) -> None:
        """Also writes again whatever settings the device forgets without power."""

    async def halt(self) -> None:
        """Returns once the shutdown has begun."""

    async def until_off(self) -> None:
        """Only a simulated board's process is there to see it."""

    async def until_on(self) -> None: ...


class Machine(Launcher, Power, Protocol):
    async def close(self) -> None: ...
