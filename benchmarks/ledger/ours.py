"""Our side: enrolled nodes' folders, and a node's ledger as a store of readings."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.settings import Setting
from agent_neo.ledger.storage.audit import LEDGER_FOLDER, SPARE_FOLDER
from agent_neo.mesh.settings import ADDRESS, BROKER
from agent_neo.metabolism.settings import BOARD
from agent_neo.runtime.limits import RING_PAGES_MAX
from benchmarks.ledger.device import allocated_bytes
from benchmarks.ledger.opening import open_with_folds
from benchmarks.ledger.readings import Commit
from neoctl import enrolment
from neoctl.fleet import open_fleet

OURS = "Agent Neo"


def enroll(host: Path, nodes: Sequence[Path], broker: str = "auto") -> None:
    """Founds a fleet of simulated boards on loopback."""
    owner = enrolment.found_fleet(host, "owner", secrets.token_urlsafe())
    with open_fleet(host) as fleet:
        for number, folder in enumerate(nodes, 1):
            address = enrolment.trial_address(fleet)
            settings: dict[Setting[Any], str] = {BOARD: "simulated", ADDRESS: address, BROKER: broker}
            enrolment.enroll_machine(fleet, owner, "node", f"node-{number}", folder, settings)
        for folder in nodes:
            enrolment.brief(fleet, Credentials.load(folder))


class NeoStore:
    name = OURS

    def __init__(self, folder: Path) -> None:
        self.node = Credentials.load(folder)
        self.ledger = open_with_folds(self.node)

    @classmethod
    def create(cls, folder: Path) -> NeoStore:
        enroll(folder / "host", [folder / "node"])
        return cls(folder / "node")

    @property
    def lap(self) -> int:
        return self.ledger.store.ring.lap

    @property
    def is_ring_grown(self) -> bool:
        return self.ledger.store.ring.pages == RING_PAGES_MAX

    @property
    def journal(self) -> LogId:
        (log,) = (log for log in self.ledger.store.logs if log.stream == "journal")
        return log

    def append(self, commit: Commit) -> None:
        bodies, stamps = commit
        with self.ledger.transaction() as transaction:
            transaction.append(self.node.key, *bodies, stamps=stamps)
        if self.ledger.checkpoints.are_due:
            self._checkpoint(all_folds=False)

    def start_afresh(self) -> None:
        """Leaves the ring empty and of full size, and the checkpoints up to date."""
        lap = self.lap
        while self.lap == lap or not self.is_ring_grown:
            with self.ledger.writing() as scribe:
                scribe.seal()
        self._checkpoint(all_folds=True)

    def close(self) -> None:
        self.ledger.close()

    def batches(self) -> Iterator[Batch]:
        return NeoStore(self.node.folder).ledger.store.batches(self.journal)

    def ring_bytes(self) -> int:
        return allocated_bytes(self.ledger.store.ring.path)

    def resting_bytes(self) -> int:
        folder = self.node.folder
        return allocated_bytes(folder / LEDGER_FOLDER, folder / SPARE_FOLDER) - self.ring_bytes()

    def _checkpoint(self, *, all_folds: bool) -> None:
        with self.ledger.writing():
            self.ledger.checkpoints.prepare(all_folds=all_folds)()
