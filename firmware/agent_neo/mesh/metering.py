"""What a link may carry, and the meter that decides it for links that are paid for by the byte."""

from enum import IntEnum
from typing import Protocol

#: What TCP/IP, TLS and MQTT add to a frame, its TCP acknowledgement included, and what a dial costs.
FRAME_OVERHEAD_BYTES = 160
DIAL_BYTES = 6000


class Carries(IntEnum):
    NOTHING = 0
    FLEET = 1  # fleet records, so that an owner's approval can still arrive
    SMALL = 2  # small journal records and signals too
    ALL = 3


class Meter(Protocol):
    @property
    def carries(self) -> Carries: ...

    @property
    def spare_bytes(self) -> float:
        """What one transfer may take of the allowance."""

    def covers(self, did: str, via: str) -> bool: ...

    def spend(self, size_bytes: int) -> None: ...


class NoMeter:
    carries = Carries.ALL
    spare_bytes = float("inf")

    def covers(self, did: str, via: str) -> bool:
        return False

    def spend(self, size_bytes: int) -> None:
        raise AssertionError("no link is metered")
