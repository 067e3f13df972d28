"""Joins the ledger to the mesh: with whom records are exchanged, and how what comes gets onto the card."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.transaction import Diverged
from agent_neo.ledger.writer import Writer
from agent_neo.mesh.catchup import CatchUp
from agent_neo.mesh.extents import Compare, Differ, Heads, Pull, Runs
from agent_neo.mesh.keeping import choose_keepers, is_offered
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.offering import Offering
from agent_neo.mesh.settings import KEEP_ALL
from agent_neo.mesh.signal import Peer, did_of_peer, is_guest
from agent_neo.mesh.spreading import Push, Spreading
from agent_neo.runtime.errors import Invalid, Malformed, NeoError
from agent_neo.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from agent_neo.mesh.mesh import Mesh

log = logging.getLogger(__name__)

# A link that loses a frame is dropped, and met anew. So comparing on one that stays up is only a safety net.
COMPARE_EVERY_S = 600.0
GUEST_COMPARE_EVERY_S = 60.0  # a host leaves without a word
METERED_COMPARE_EVERY_S = 6 * 3600.0


class Replication:
    def __init__(
        self, mesh: Mesh, ledger: Ledger, writer: Writer, settings: Settings, scheduler: Scheduler
    ) -> None:
        #: Off for a command that has no use for journals, so that it need not wait for them.
        self.takes_journals = True
        self.send, self.changed, self.bulk_heard_from = mesh.send, mesh.changed, mesh.bulk_heard_from
        self._mesh = mesh
        self._ledger = ledger
        self._writer = writer
        self._settings = settings
        self._scheduler = scheduler
        self._revision = ledger.revision
        self._keepers: list[str] = []
        self._keeping_all: set[str] = set()
        self._offering = Offering(ledger, self._offers)
        self.catch_up = catch_up = CatchUp(ledger, self._offering, scheduler, self)
        self.spreading = Spreading(
            mesh.me, ledger, self._offering, catch_up, mesh.tree, mesh.links, scheduler, self
        )
        mesh.on(Compare, catch_up.on_compare, from_other_owners=True)
        mesh.on(Differ, catch_up.on_differ, from_other_owners=True)
        mesh.on(Heads, catch_up.on_heads, from_other_owners=True)
        mesh.on(Pull, catch_up.on_pull, from_other_owners=True)
        mesh.on(Runs, catch_up.on_runs, from_other_owners=True)
        mesh.on_link(Push, self.spreading.on_push)

    def grew(self, logs: set[LogId]) -> None:
        is_in_doubt, self._revision = self._revision != self._ledger.revision, self._ledger.revision
        self._offering.review(self._ledger.store.logs if is_in_doubt else logs)
        if is_in_doubt:  # first, so that a new host is behind before it hears that we have its enrolment
            self.catch_up.compare_again()
            self.changed()
        self.spreading.grew(logs)

    def review(self) -> None:
        mesh, catch_up = self._mesh, self.catch_up
        for peer in [peer for peer in catch_up.partners if not mesh.reaches(peer)]:
            catch_up.part(peer)
        # A node that has just become a keeper hears of our journals now, not at the next comparison.
        before = {*self._keepers, *self._keeping_all}
        free = [peer for peer, link in mesh.neighbours.items() if not link.is_metered]
        self._keepers = choose_keepers(mesh.membership, mesh.me, free, self._nearest_by_free_links)
        partners = filter(None, map(mesh.membership.active, catch_up.partners))
        self._keeping_all = {node.did for node in partners if self._settings.get(KEEP_ALL, node)}
        for node in sorted({*self._keepers, *self._keeping_all} - before):
            catch_up.compare_with(node)
        wanted = [*mesh.links.by_peer, *self._keepers]
        if self.takes_journals and (mesh.member.role == "host" or mesh.setting(KEEP_ALL)):
            wanted += mesh.own_nodes_in_reach()
        for peer in wanted:
            if peer != mesh.did and peer not in catch_up.partners:
                catch_up.meet(peer)

    # What catching up and spreading ask.

    def carries(self, peer: Peer) -> Carries:
        return self._mesh.router.carries(peer)

    def compare_every_s(self, peer: Peer) -> float:
        if is_guest(peer) or is_guest(self._mesh.me):
            return GUEST_COMPARE_EVERY_S
        return COMPARE_EVERY_S if self.carries(peer) == Carries.ALL else METERED_COMPARE_EVERY_S

    def blame(self, peer: Peer, error: Invalid) -> None:
        self._mesh.links.blame(peer, error)

    def takes(self, log_id: LogId) -> bool:
        return log_id.stream == "fleet" or (
            self.takes_journals and self._mesh.membership.same_owner(log_id.author, self._mesh.did)
        )

    def store(
        self, peer: Peer, batches: list[tuple[Batch, bool]], done: Callable[[NeoError | None], None]
    ) -> None:
        def written(write: asyncio.Future[None]) -> None:
            error = None if write.cancelled() else write.exception()
            if error is not None and not isinstance(error, NeoError):
                self._scheduler.report("Storing records", error)
                return done(NeoError(repr(error)))
            if isinstance(error, Invalid) and not isinstance(error, Diverged | Malformed):
                log.warning("Refused records from %s: %s", self._mesh.name_of(did_of_peer(peer)), error)
            return done(error)

        try:
            self._writer.receive(batches).add_done_callback(written)
        except NeoError as error:
            asyncio.get_running_loop().call_soon(done, error)

    def _nearest_by_free_links(self) -> list[str]:
        return list(filter(self._mesh.carries_bulk, self._mesh.own_nodes_in_reach()[:3]))

    def _offers(self, peer: Peer, log_id: LogId) -> bool:
        mesh = self._mesh
        return (log_id.stream == "fleet" or self.carries(peer) >= Carries.SMALL) and is_offered(
            log_id,
            did_of_peer(peer),
            me=mesh.did,
            keepers=self._keepers,
            membership=mesh.membership,
            settings=self._settings,
        )
