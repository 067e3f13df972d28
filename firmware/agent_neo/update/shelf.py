"""The signed metadata of releases, as fleet records. The fold only collects it; `vouching` judges it."""

from typing import Any

from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body


class Shelf:
    kinds: tuple[type[Body], ...] = ()

    def __init__(self, founder: str) -> None:
        #: Goes up at every change.
        self.revision = 0

    def reset(self) -> None:
        self.revision += 1

    def apply(self, entry: Entry[Any]) -> None:
        raise NotImplementedError
