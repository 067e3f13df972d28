"""How far placement should favour each node."""

from typing import Protocol


class Reputation(Protocol):
    def standing(self, did: str) -> float:
        """Higher is better."""


class EqualReputation:
    """With no market, no node has earned more than another."""

    def standing(self, did: str) -> float:
        return 1.0
