"""Channels through a broker cluster: whom to dial there, and through which servers."""

from collections.abc import Collection
from itertools import islice

from agent_neo.identity.credentials import Credentials
from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Settings
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.settings import CLUSTER, METERED, names_link
from agent_neo.mesh.transports.switchboard import VIA, Switchboard
from agent_neo.mesh.transports.uplink import Uplink
from agent_neo.runtime import chance
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import CLUSTER_SERVERS_MAX, DIALS_MAX
from agent_neo.runtime.scheduler import Scheduler


class Cluster:
    via = VIA

    def __init__(
        self, credentials: Credentials, mesh: Mesh, settings: Settings, scheduler: Scheduler
    ) -> None:
        self._credentials = credentials
        self._mesh = mesh
        self._settings = settings
        self._scheduler = scheduler
        self._is_host = credentials.role == "host"
        self._line: tuple[Uplink, Switchboard] | None = None  # made once a cluster is set
        self._nodes: dict[str, None] = {}
        self._read_at: tuple[object, ...] = ()
        self._few: set[str] = set()
        self._few_at: tuple[object, ...] = ()
        self._calls_at_once = 1

    def review(self) -> None:
        mesh, settings = self._mesh, self._settings
        if self._read_at == (now := (mesh.membership, settings.revision)):
            return
        self._read_at, me = now, mesh.membership.active(mesh.did)
        # The text, since parsing one list for each of thousands of nodes would hold up the loop.
        nodes = [n for n in mesh.membership.nodes() if settings.lookup(CLUSTER, n)[0] and n.did != mesh.did]
        servers = settings.get(CLUSTER, me) if me else ()
        if me and self._is_host and not servers:  # it is set for some nodes only
            named = (server for n in nodes if n.owner == me.owner for server in settings.get(CLUSTER, n))
            servers = tuple(dict.fromkeys(named))[:CLUSTER_SERVERS_MAX]
        if self._is_host:
            chance.source.shuffle(nodes)
            nodes.sort(
                key=lambda node: (self._is_metered(node), not mesh.membership.same_owner(node.did, mesh.did))
            )
        self._nodes = dict.fromkeys(node.did for node in nodes) if servers else {}
        if servers or self._line:
            uplink, _ = self._line = self._line or self._make_line()
            uplink.is_metered = bool(me and not self._is_host and self._is_metered(me))
            uplink.use(servers)
            if not self._is_host:  # a host joins only when it finds no better way to a node
                uplink.start()

    def dialable(self) -> Collection[str]:
        self.review()
        return self._enough_for_a_host() if self._is_host and self._nodes else self._nodes

    async def dial(self, node: str) -> None:
        if not self._line:
            raise Unavailable("no cluster is set")
        uplink, switchboard = self._line
        await uplink.ready()
        await switchboard.dial(node, on_silence=self._widen)

    def close(self) -> None:
        if self._line:
            self._line[0].close()

    def _make_line(self) -> tuple[Uplink, Switchboard]:
        mesh, credentials = self._mesh, self._credentials
        switchboard = Switchboard(
            credentials, mesh.session, mesh.links, lambda *sent: uplink.publish(*sent), lambda: uplink.doubt()
        )
        uplink: Uplink = Uplink(credentials.tls(server=False), switchboard.topics, self, self._scheduler)
        uplink.reports_outages = not self._is_host
        return uplink, switchboard

    def _is_metered(self, node: Member) -> bool:
        return names_link(self._settings.get(METERED, node), None, self.via)

    def _enough_for_a_host(self) -> set[str]:
        """One link describes the fleet, so a host calls one node, and then only those still out of reach."""
        reachable, failed = self._mesh.reachable, set(self._mesh.linking.dialing.failures)
        if self._few_at != (now := (self._read_at, reachable, failed, self._calls_at_once)):
            untried = (node for node in self._nodes if node not in reachable and node not in failed)
            wanting = (failed - reachable) | set(filter(self._mesh.chart.is_thin, reachable))
            self._few_at = now
            self._few = {*islice(untried, self._calls_at_once), *(wanting & self._nodes.keys())}
        return self._few

    def _widen(self) -> None:
        """So that nodes that are off do not keep a host from those that are on."""
        if self._is_host and self._calls_at_once < DIALS_MAX:
            self._calls_at_once += 1
            self._mesh.changed()

    # What the uplink reports.

    def joined(self) -> None:
        assert self._line
        self._line[1].joined()
        for node in self._nodes.keys() & self._mesh.linking.dialing.failures.keys():
            self._mesh.linking.found(node)

    def heard(self, message: bytes) -> None:
        assert self._line
        self._line[1].heard(message)

    def lost(self) -> None:
        assert self._line
        self._line[1].lost()
