"""When to use mDNS: a node announces itself when it starts or moves, and is asked for when lost."""

import asyncio
import math
from typing import TYPE_CHECKING

from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.settings import ADDRESS, MDNS, Address
from agent_neo.mesh.transports.addresses import AddressBook
from agent_neo.mesh.transports.aliases import alias_of
from agent_neo.runtime import chance
from agent_neo.runtime.bucket import Bucket
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import HINTS_A_MINUTE_MAX, MDNS_QUESTIONS_MAX
from agent_neo.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from agent_neo.mesh.transports.mdns import Mdns

LOOK_AT_NETWORKS_EVERY_S = 4.0
ASK_FIRST_S, ASK_LAST_S = 0.25, 60.0
ASK_LAST_S_A_NODE = 10.0  # all in reach ask for a lost node, so each does it less often as they grow
# A responder repeats itself only after a second. Once some node has answered, the rest are probably off.
FIRST_ANSWER_S, OTHER_ANSWERS_S = 2.0, 0.5


class Discovery:
    def __init__(self, mesh: Mesh, settings: Settings, book: AddressBook, scheduler: Scheduler) -> None:
        self._mesh = mesh
        self._settings = settings
        self._book = book
        self._scheduler = scheduler
        self._now_s = scheduler.clock.now_s
        self._read_at: tuple[object, ...] = ()
        self._our_port: int | None = None
        self._others: dict[str, str] = {}  # the nodes that announce themselves, by alias
        self._hints: dict[str, Bucket] = {}
        self._running: asyncio.Task[None] | None = None
        self._mdns: Mdns | None = None
        self._began_asking_s = math.inf  # not yet
        self._ask_after_s = ASK_FIRST_S
        self._asking = scheduler.alarm("Asking by mDNS", self._ask)

    def review(self) -> None:
        self._read_settings()
        if not self._running and (self._our_port or self._others):
            self._began_asking_s = math.inf
            self._running = self._scheduler.spawn("mDNS", self._run())

    def expects_addresses(self) -> bool:
        """Whether a node is out of reach, and its answer could still be on the way."""
        self._read_settings()  # a restored node asks before its mesh has started
        patience_s = OTHER_ANSWERS_S if self._mesh.neighbours else FIRST_ANSWER_S
        is_early = self._now_s() < self._began_asking_s + patience_s
        return is_early and any(alias not in self._hints for alias in self._lost())

    def why_unheard(self, node: str) -> str | None:
        """For a node that there is no address to dial."""
        address = self._settings.get(ADDRESS, self._mesh.membership.members[node])
        if not address or not address.is_auto or node in self._book.all():
            return None
        if node not in self._others.values():
            return "its address is auto, but mdns is off"
        return "no answer by mDNS" if self._mdns else "this computer is on no network that carries mDNS"

    def _read_settings(self) -> None:
        mesh = self._mesh
        if self._read_at == (now := (mesh.membership, self._settings.revision)):
            return
        self._read_at, before = now, self._others
        nodes = mesh.membership.nodes() if mesh.membership.active(mesh.did) and mesh.setting(MDNS) else []
        ports = {node.did: port for node in nodes if (port := self._announced_port(node))}
        self._our_port = ports.pop(mesh.did, None)
        self._others = {alias_of(mesh.membership.founder, node): node for node in ports}
        if self._mdns and self._others.keys() - before.keys():
            self._ask_after_s = ASK_FIRST_S
            self._asking.within(chance.source.uniform(0, 1 + len(mesh.reachable) / 10))

    def _announced_port(self, node: Member) -> int | None:
        address = self._settings.get(ADDRESS, node)
        listens_on_ipv4 = address and not address.is_loopback and ":" not in address.host
        return address.port if address and listens_on_ipv4 and self._settings.get(MDNS, node) else None

    def _lost(self) -> list[str]:
        reachable = self._mesh.reachable
        return [alias for alias, node in self._others.items() if node not in reachable]

    async def _run(self) -> None:
        try:
            while self._our_port or self._others:
                with self._scheduler.contained("mDNS"):
                    await self._serve_present_networks()
                    continue
                self._stop_expecting()
                await asyncio.sleep(ASK_LAST_S)
        finally:
            self._running = None

    async def _serve_present_networks(self) -> None:
        """Returns when they, or what we announce, have changed."""
        from agent_neo.mesh.transports.mdns import Mdns, local_networks

        networks, port, mdns = local_networks(), self._our_port, None
        try:
            if networks:
                mdns = Mdns(networks, self._heard)
                await mdns.start()
                self._begin_asking(mdns)
                if port:
                    await mdns.announce(alias_of(self._mesh.membership.founder, self._mesh.did), port)
            else:
                self._stop_expecting()
            while (port or self._others) and (networks, port) == (local_networks(), self._our_port):
                # On a multiple, so as to wake together with the chores.
                await asyncio.sleep(LOOK_AT_NETWORKS_EVERY_S - self._now_s() % LOOK_AT_NETWORKS_EVERY_S)
        except OSError as error:
            raise NeoError(
                f"UDP port 5353 cannot be used ({error.strerror or error}). Free it, or set `mdns` to false."
            ) from None
        finally:
            self._mdns = None
            if mdns:
                await mdns.close()

    def _stop_expecting(self) -> None:
        self._began_asking_s = -math.inf
        self._mesh.changed()

    def _begin_asking(self, mdns: Mdns) -> None:
        self._mdns, self._began_asking_s, self._ask_after_s = mdns, self._now_s(), ASK_FIRST_S
        if self._others:  # nodes often start together, and then one public answer serves them all
            mdns.ask_everyone(in_private=self._mesh.member.role == "host")
        self._asking.within(ASK_FIRST_S)
        for patience_s in (OTHER_ANSWERS_S, FIRST_ANSWER_S):
            self._scheduler.alarm("Waiting for mDNS", self._mesh.changed).within(patience_s + 0.02)

    def _ask(self) -> None:
        if not self._mdns:
            return
        lost = self._lost()
        if len(lost) > MDNS_QUESTIONS_MAX and not self._mesh.neighbours:
            self._mdns.ask_everyone(in_private=False)
        elif lost:
            self._mdns.ask_for(chance.source.sample(lost, min(len(lost), MDNS_QUESTIONS_MAX)))
        longest_s = ASK_LAST_S + ASK_LAST_S_A_NODE * len(self._mesh.reachable)
        self._ask_after_s = min(4 * self._ask_after_s, longest_s)
        self._asking.within(self._ask_after_s)

    def _heard(self, alias: str, address: Address) -> None:
        if node := self._others.get(alias):
            rate = Bucket(HINTS_A_MINUTE_MAX / 60, HINTS_A_MINUTE_MAX, self._now_s())
            if self._hints.setdefault(alias, rate).take(self._now_s()):
                self._book.heard_of(node, address)
