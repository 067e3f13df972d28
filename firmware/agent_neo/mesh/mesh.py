"""The mesh as the layers above see it, and the asyncio shell around its logic."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from agent_neo.blobs.store import BlobStore
from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId
from agent_neo.ledger.settings import Setting, Settings
from agent_neo.ledger.transaction import Diverged
from agent_neo.ledger.writer import Writer
from agent_neo.mesh.catchup import Batches, CatchUp, Heads, Pull
from agent_neo.mesh.dialing import Dialing
from agent_neo.mesh.keeping import choose_keepers, is_offered, ring_after
from agent_neo.mesh.links import Links
from agent_neo.mesh.router import Router
from agent_neo.mesh.settings import ADDRESS, KEEP_ALL, PEERS, Address
from agent_neo.mesh.signal import Message, Peer, Signal, did_of_peer
from agent_neo.mesh.transfer import Block, Transfer, Want
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import DiskTrouble, Invalid, Unavailable
from agent_neo.runtime.scheduler import Chore, Scheduler

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Message)
T = TypeVar("T")


class Mesh:
    def __init__(
        self,
        credentials: Credentials,
        ledger: Ledger,
        writer: Writer,
        settings: Settings,
        blobs: BlobStore,
        scheduler: Scheduler,
        clock: Clock,
        as_guest: bool,
    ) -> None:
        """A guest, such as a host, has a name for this run alone, and is in no node's status."""
        self.membership = ledger.membership
        self.did = credentials.key.did
        #: Off for a command that has no use for journals, so that it need not wait for them.
        self.takes_journals = True
        #: Called soon after a link, a status or the ledger changes.
        self.watchers: list[Callable[[], None]] = []
        self._ledger = ledger
        self._revision = ledger.revision
        self._writer = writer
        self._settings = settings
        self._scheduler = scheduler
        self._clock = clock
        self._handlers: dict[str, tuple[type[Message], Callable[[Peer, Any], None], bool]] = {}
        self._addresses: dict[str, Address] = {}
        self._keepers: list[str] = []
        self._keeping_all: set[str] = set()
        self._review_is_due = False
        self._is_open = False

        session = secrets.token_hex(4) if as_guest else ""
        self.links = Links(credentials, session, clock, self)
        self.router = Router(
            credentials.key, session, self.membership, self.links.transmit, self._deliver, self.changed
        )
        self.send = self.router.send
        self.catch_up = CatchUp(ledger, clock, self.send, self._offers, self._takes)
        self.transfer = Transfer(blobs, self.send, self.reaches)
        self.dialing = Dialing()

        self.on(Heads, self._on_heads, from_other_owners=True)
        self.on(Pull, self.catch_up.on_pull, from_other_owners=True)
        self.on(Batches, self._on_batches, from_other_owners=True)
        self.on(Want, self.transfer.on_want)
        self.on(Block, self.transfer.on_block)
        ledger.listeners.append(self._ledger_grew)
        self._read_addresses()

    def start(self) -> None:
        self._is_open = True
        self._review()
        self._scheduler.repeat(Chore("mesh", 1.0, self._tick))

    def close(self) -> None:
        self._is_open = False
        self.links.close()

    @property
    def member(self) -> Member:
        return self.membership.members[self.did]

    def setting(self, setting: Setting[T]) -> T:
        return self._settings.get(setting, self.member)

    def on(
        self, kind: type[M], handler: Callable[[Peer, M], None], *, from_other_owners: bool = False
    ) -> None:
        self._handlers[kind.kind] = (kind, handler, from_other_owners)

    def reaches(self, peer: Peer) -> bool:
        return self.router.route_to(peer) is not None

    def is_host(self, peer: Peer) -> bool:
        return self.membership.members[did_of_peer(peer)].role == "host"

    def own_peers(self) -> list[Peer]:
        """Our owner's other nodes in reach, nearest first, and then its hosts that are linked to us."""
        hosts = (p for p in self.router.neighbours if self.membership.same_owner(did_of_peer(p), self.did))
        return [
            peer for peer in dict.fromkeys([*self.own_nodes_in_reach(), *hosts]) if peer != self.router.me
        ]

    def own_nodes_in_reach(self) -> list[str]:
        """Nearest first."""
        routes = ((self.router.route_to(node), node) for node in self.router.reachable)
        nearest = sorted((len(route), node) for route, node in routes if route is not None)
        return [node for _, node in nearest if self.membership.same_owner(node, self.did)]

    def untried_nodes(self) -> set[str]:
        """Nodes that are out of reach so far, and that dialing may yet find."""
        return (
            self._addresses.keys()
            - self.router.reachable
            - self.dialing.failures.keys()
            - self.links.answered
        )

    def retry_now(self) -> None:
        """Dial again without waiting, for one who knows that nodes are starting."""
        self.dialing.forget_waits()
        self._dial()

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

    # What the links report.

    def admits(self, did: str) -> bool:
        return not self.membership.is_revoked(did)

    def link_up(self, peer: Peer) -> None:
        if peer == did_of_peer(peer) and peer not in self.router.neighbours:
            log.info("Linked to %s", self.membership.name_of(peer))
        self.router.link_up(peer)
        self.catch_up.meet(peer)

    def link_down(self, peer: Peer) -> None:
        if peer == did_of_peer(peer):
            log.info("Lost the link to %s", self.membership.name_of(peer))
        self.router.link_down(peer)
        self.catch_up.part(peer)
        self.transfer.give_up_on_unreachable()

    def receive(self, peer: Peer, data: bytes) -> None:
        with self._scheduler.contained(f"A packet from {self.membership.name_of(did_of_peer(peer))}"):
            self.router.receive(peer, data)

    def _deliver(self, sender: Peer, signal: Signal) -> None:
        if signal.kind not in self._handlers:
            return  # from a later release, or for a feature that is switched off
        kind, handler, from_other_owners = self._handlers[signal.kind]
        did = did_of_peer(sender)
        if self.membership.active(did):
            allowed = from_other_owners or self.membership.same_owner(did, self.did)
        else:
            allowed = kind.from_newcomers

        def handle() -> None:
            with self._scheduler.contained(f"The signal {signal.kind}"):
                handler(sender, decode(signal.body, kind))

        if allowed and sender == self.router.me:
            asyncio.get_running_loop().call_soon(handle)  # as from any other peer: never inside `send`
        elif allowed:
            handle()

    # Catching up.

    def _offers(self, peer: Peer, log_id: LogId) -> bool:
        return is_offered(
            log_id,
            did_of_peer(peer),
            me=self.did,
            keepers=self._keepers,
            membership=self.membership,
            settings=self._settings,
        )

    def _takes(self, log_id: LogId) -> bool:
        return log_id.stream == "fleet" or (
            self.takes_journals and self.membership.same_owner(log_id.author, self.did)
        )

    def _on_heads(self, peer: Peer, message: Heads) -> None:
        self.catch_up.on_heads(peer, message)
        self.changed()

    def _on_batches(self, peer: Peer, message: Batches) -> None:
        async def store() -> None:
            differing = None
            try:
                await self._writer.receive(self.catch_up.to_store(peer, message))
            except Diverged as diverged:
                differing = diverged.ref
            except DiskTrouble:
                pass  # it is reported already, and the peer will offer them again
            except Invalid as error:
                log.warning("Refused records from %s: %s", self.membership.name_of(did_of_peer(peer)), error)
            finally:
                self.catch_up.pull_ended(peer, message, differing)
                self.changed()

        self._scheduler.spawn("Storing records", store())

    def _ledger_grew(self, logs: set[LogId]) -> None:
        if self.membership is not self._ledger.membership:
            self.membership = self._ledger.membership
            self.links.drop_unadmitted()
            self.router.set_membership(self.membership)
        if self._revision != self._ledger.revision:
            self._revision = self._ledger.revision
            self.catch_up.compare_again()
            self.changed()
        self.catch_up.grew(logs)
        if any(grown.stream == "fleet" for grown in logs):
            self._read_addresses()
            self.changed()

    # Keeping links and partners as they should be.

    def _tick(self) -> None:
        self.links.tick()
        self.router.tick()
        if self.catch_up.tick():
            self.changed()
        self._dial()

    def changed(self) -> None:
        """Has the watchers called soon."""
        if self._is_open and not self._review_is_due:
            self._review_is_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._review_is_due = False
        if not self._is_open:
            return
        self._review_keepers()
        self.transfer.give_up_on_unreachable()
        for peer in [peer for peer in self.catch_up.partners if not self.reaches(peer)]:
            self.catch_up.part(peer)
        if self.takes_journals and (self.member.role == "host" or self.setting(KEEP_ALL)):
            for node in self.own_nodes_in_reach():
                if node != self.did and node not in self.catch_up.partners:
                    self.catch_up.meet(node)
        self._dial()
        for watcher in list(self.watchers):
            with self._scheduler.contained("Reacting to a change in the fleet"):
                watcher()

    def _review_keepers(self) -> None:
        """A node that has just become a keeper hears of our journals now, not at the next comparison."""
        before = {*self._keepers, *self._keeping_all}
        self._keepers = choose_keepers(self.membership, self.did, self.router.neighbours)
        partners = filter(None, map(self.membership.active, self.catch_up.partners))
        self._keeping_all = {node.did for node in partners if self._settings.get(KEEP_ALL, node)}
        for node in {*self._keepers, *self._keeping_all} - before:
            self.catch_up.compare_with(node)

    def _read_addresses(self) -> None:
        only = self.setting(PEERS) if self.member.role == "node" else ()
        nodes = {
            n.did: n for n in self.membership.nodes() if n.did != self.did and (not only or n.name in only)
        }
        found = ((did, self._settings.get(ADDRESS, nodes[did])) for did in ring_after(self.did, nodes))
        self._addresses = {did: address for did, address in found if address}

    def _dial(self) -> None:
        now_s = self._clock.now_s()
        for node in self.dialing.start(
            now_s, list(self._addresses), self.links.answered, self.router.reachable
        ):
            self._scheduler.spawn("Dialing", self._dial_node(node, self._addresses[node]))

    async def _dial_node(self, node: str, address: Address) -> None:
        try:
            await self.links.dial(node, address)
        except Unavailable as error:
            self.dialing.failed(node, self._clock.now_s(), str(error))
        else:
            self.dialing.succeeded(node, self._clock.now_s())
        self.changed()
