"""The mesh as the layers above see it. It wires the parts together, and is given its transports."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agent_neo.blobs.store import BlobStore
from agent_neo.identity.keys import Key
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId
from agent_neo.ledger.settings import Setting, Settings
from agent_neo.ledger.writer import Writer
from agent_neo.mesh import statuses
from agent_neo.mesh.link import Link
from agent_neo.mesh.linking import Linking
from agent_neo.mesh.links import Links
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.replication import Replication
from agent_neo.mesh.router import Router
from agent_neo.mesh.settings import METERED, PEERS, names_link
from agent_neo.mesh.signal import Lane, Message, Near, Peer, did_of_peer, is_guest, peer_of
from agent_neo.mesh.transfer import Block, Transfer, Want
from agent_neo.mesh.tree import Graft, Notices, Prune, Tree
from agent_neo.runtime import chance
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid, Malformed
from agent_neo.runtime.scheduler import Scheduler

log = logging.getLogger(__name__)


class Mesh:
    def __init__(
        self,
        key: Key,
        ledger: Ledger,
        writer: Writer,
        settings: Settings,
        blobs: BlobStore,
        scheduler: Scheduler,
        as_guest: bool,
    ) -> None:
        """A guest, such as a host, has a name for this run alone, and is in no node's status."""
        self.membership = ledger.membership
        self.did = key.did
        self.session = chance.token_hex(4) if as_guest else ""
        self.me = peer_of(key.did, self.session)
        #: The peers that are linked to us, and members in good standing.
        self.neighbours: dict[Peer, Link] = {}
        #: Called soon after a link, a status or a fleet log changes.
        self.watchers: list[Callable[[], None]] = []
        self._ledger = ledger
        self._writer = writer
        self._settings = settings
        self._scheduler = scheduler
        self._handlers: dict[str, tuple[type[Message], Callable[[Peer, Any], None], bool]] = {}
        self._is_open = False
        self._terms_known: tuple[object, ...] = ()
        self._reviewing = scheduler.alarm("The mesh", self._review)
        self._telling = scheduler.alarm("The mesh", self._tell_watchers)

        self.links = Links(self.me, scheduler, self)
        self.tree = Tree(scheduler, self.send, lambda peer: self.neighbours[peer].is_congested)
        self.statuses = statuses.Statuses(
            key, self.me, self.membership, self.tree, scheduler, self.send, self.changed
        )
        self.chart = self.statuses.chart
        self.router = Router(key, self.me, self.membership, self.links, self.statuses, self._deliver)
        self.linking = Linking(self.me, self.links, self.statuses, scheduler, self.changed)
        self.replication = Replication(self, ledger, writer, settings, scheduler)
        self.catch_up = self.replication.catch_up
        self.transfer = Transfer(blobs, self.send, self.carries_bulk, self.bulk_heard_from)
        self.transfer.affords = self.links.affords
        self.tree.sources += [self.statuses, self.replication.spreading]

        self.on_link(Notices, self.tree.on_notices)
        self.on_link(Graft, self.tree.on_graft)
        self.on_link(Prune, self.tree.on_prune)
        self.on_link(statuses.Told, self.statuses.on_told)
        self.on_link(statuses.Compare, self.statuses.on_compare)
        self.on(Want, self._on_want, from_other_owners=True)
        self.on(Block, self.transfer.on_block, from_other_owners=True)
        ledger.listeners.append(self._ledger_grew)

    def start(self) -> None:
        self._is_open = True
        self._read_settings()
        self._review()

    def close(self) -> None:
        self._is_open = False
        with suppress(ValueError):
            self._ledger.listeners.remove(self._ledger_grew)
        self.statuses.say_goodbye()
        self.links.close()
        for transport in self.linking.transports:
            transport.close()

    @property
    def member(self) -> Member:
        return self.membership.members[self.did]

    @property
    def reachable(self) -> set[str]:
        """The nodes joined to us by live links."""
        return self.chart.reachable

    @property
    def duplicates(self) -> int:
        """The copies that came of what had come already."""
        return self.tree.duplicates + self.router.replays.refused

    def setting[T](self, setting: Setting[T]) -> T:
        return self._settings.get(setting, self.member)

    def setting_of[T](self, setting: Setting[T], member: Member) -> T:
        return self._settings.get(setting, member)

    def on[M: Message](
        self, kind: type[M], handler: Callable[[Peer, M], None], *, from_other_owners: bool = False
    ) -> None:
        self._handlers[kind.kind] = (kind, handler, from_other_owners)

    def on_link[M: Message](self, kind: type[M], handler: Callable[[Peer, M], None]) -> None:
        """For what only a neighbour may say."""

        def handle(peer: Peer, message: M) -> None:
            if peer in self.neighbours:
                handler(peer, message)

        self.on(kind, handle, from_other_owners=True)

    def send(self, to: Peer, message: Message, lane: Lane | None = None, patience_s: float = 0.0) -> None:
        self.router.send(to, message, lane, patience_s)

    def reaches(self, peer: Peer) -> bool:
        return self.router.route_to(peer) is not None

    def carries_bulk(self, peer: Peer) -> bool:
        """Whether it is in reach other than by a metered link."""
        return self.router.carries(peer) == Carries.ALL

    def bulk_heard_from(self, peer: Peer) -> int:
        """Grows while anything large is arriving from that direction."""
        route = self.router.route_to(peer)
        link = self.links.by_peer[route[0]] if route else None
        return 0 if link is None else link.received_bytes if link.is_metered else link.bulk_received_bytes

    def is_host(self, peer: Peer) -> bool:
        return self.membership.members[did_of_peer(peer)].role == "host"

    def own_peers(self) -> list[Peer]:
        """Our owner's other nodes in reach, nearest first, and then its hosts that are linked to us."""
        hosts = (p for p in self.neighbours if self.membership.same_owner(did_of_peer(p), self.did))
        return [peer for peer in dict.fromkeys([*self.own_nodes_in_reach(), *hosts]) if peer != self.me]

    def own_nodes_in_reach(self) -> list[str]:
        """Nearest first."""
        own = (node for node in self.reachable if self.membership.same_owner(node, self.did))
        costs = ((self.chart.cost_to(node), node) for node in own)
        return [node for _, node in sorted((cost, node) for cost, node in costs if cost is not None)]

    def retry_now(self) -> None:
        """Dial again without waiting, for one who knows that nodes are starting."""
        for node in list(self.linking.dialing.failures):
            self.linking.found(node)

    async def until(self, condition: Callable[[], object], timeout_s: float | None) -> bool:
        met = asyncio.Event()

        def check() -> None:
            if condition():
                met.set()

        check()
        self.watchers.append(check)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await met.wait()
        finally:
            self.watchers.remove(check)
        return met.is_set()

    def changed(self) -> None:
        """Has the watchers called soon."""
        if self._is_open:
            self._reviewing.within(0)

    # What the links ask and report.

    def is_revoked(self, did: str) -> bool:
        return self.membership.is_revoked(did)

    def name_of(self, did: str) -> str:
        return self.membership.name_of(did)

    def is_metered_by(self, did: str, via: str) -> bool:
        node = self.membership.active(did)
        return bool(
            node and node.role == "node" and names_link(self.setting_of(METERED, node), self.member, via)
        )

    def is_overloaded(self) -> bool:
        return self._writer.is_overloaded

    def link_up(self, link: Link) -> None:
        if not is_guest(link.peer):
            log.info("Linked to %s", self.name_of(link.peer))
        link.was_unknown = not self.membership.active(did_of_peer(link.peer))
        self._review_neighbours()
        self.linking.link_up(link)
        self.catch_up.meet(link.peer)

    def link_down(self, link: Link) -> None:
        if not is_guest(link.peer):
            log.info("Lost the link to %s", self.name_of(link.peer))
        self._review_neighbours()
        self.linking.link_down(link)
        self.catch_up.part(link.peer)

    def terms_changed(self, link: Link) -> None:
        self._review_neighbours()
        self.statuses.compare_with([link.peer])
        self.catch_up.compare_again()

    def receive(self, peer: Peer, packet: bytes) -> None:
        try:
            self.router.receive(peer, packet)
        except Invalid as error:
            self.links.blame(peer, error)

    def _on_want(self, peer: Peer, want: Want) -> None:
        self.transfer.on_want(peer, want, is_ours=self.membership.same_owner(did_of_peer(peer), self.did))

    def _deliver(self, sender: Peer, near: Near) -> None:
        if near.kind not in self._handlers:
            return  # from a later release, or for a feature that is switched off
        kind, handler, from_other_owners = self._handlers[near.kind]
        did = did_of_peer(sender)
        if self.membership.active(did):
            allowed = from_other_owners or self.membership.same_owner(did, self.did)
        else:
            allowed = kind.from_newcomers

        def handle() -> None:
            try:
                handler(sender, decode(near.body, kind))
            except Malformed as error:
                self.links.blame(sender, error)
            except Exception as error:
                self._scheduler.report(f"The signal {near.kind}", error)

        if allowed and sender == self.me:
            asyncio.get_running_loop().call_soon(handle)  # as from any other peer: never inside `send`
        elif allowed and (sender in self.links.by_peer or not self.links.conduct.is_cut_off(did)):
            handle()

    def _review_neighbours(self) -> None:
        before, links = self.neighbours, self.links.by_peer.items()
        self.neighbours = now = {p: link for p, link in links if self.membership.active(did_of_peer(p))}
        for peer in [peer for peer in before if peer not in now]:
            self.tree.leave(peer)
        for peer in [peer for peer in now if peer not in before and not is_guest(peer)]:
            self.tree.join(peer)
        self.statuses.set_neighbours(now)
        self.changed()

    def _ledger_grew(self, logs: set[LogId]) -> None:
        if self.membership is not self._ledger.membership:
            self.membership = self.router.membership = self._ledger.membership
            self.statuses.set_membership(self.membership)
            self.links.review()
            self._review_neighbours()
        self.replication.grew(logs)
        if any(grown.stream == "fleet" for grown in logs):
            self._read_settings()
            self._telling.within(0)

    def _read_settings(self) -> None:
        known = (self.membership, self._settings.revision)
        if known != self._terms_known and self.did in self.membership.members:
            self._terms_known = known
            only = self.setting(PEERS) if self.member.role == "node" else ()
            self.linking.named = {n.did for n in self.membership.nodes() if n.name in only} if only else None
            self.links.review()
            self.linking.reconsider()
            self.changed()

    def _review(self) -> None:
        if not self._is_open:
            return
        self.replication.review()
        self.transfer.give_up_on_unreachable()
        self.linking.dial()
        self._tell_watchers()

    def _tell_watchers(self) -> None:
        for watcher in list(self.watchers) if self._is_open else ():
            with self._scheduler.contained("Reacting to a change in the fleet"):
                watcher()
