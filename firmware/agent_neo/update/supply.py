"""Fetches the patches of a rollout, for this node and for those beyond it."""

import asyncio
import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_

from agent_neo.carrying.cargo import whole_size
from agent_neo.feature import Services
from agent_neo.housekeeping.allowance import MB
from agent_neo.mesh.mesh import Mesh
from agent_neo.mesh.signal import Message, Peer, is_guest
from agent_neo.metabolism.report import UpdateReport, report_of
from agent_neo.runtime.errors import Invalid, NeoError, Unavailable
from agent_neo.runtime.limits import DISK_RESERVE_BYTES
from agent_neo.update.records import Patch
from agent_neo.update.rollouts import Rollout
from agent_neo.update.sources import Sources, did_end

GATHERING_S = 5.0  # for the site's statuses to say who else could fetch it
DETOUR_AFTER_S = 60.0
RETRY_S_MIN, RETRY_S_MAX = 4.0, 600.0


class Offered(Message, frozen=True):
    """From a host, to one node of each site."""

    kind = "rollout.offered"

    rollout: str
    patches: int


def bits(mask: int) -> list[int]:
    return [place for place in range(mask.bit_length()) if mask >> place & 1]


def reports_on(rollout: Rollout, mesh: Mesh) -> dict[str, UpdateReport]:
    """From the other nodes in reach that follow it."""
    reports = ((node, report_of(mesh, node)) for node in mesh.reachable - {mesh.me})
    return {node: r.update for node, r in reports if r and r.update and r.update.rollout == rollout.id}


def over_allowance(size_bytes: int) -> str:
    return (
        f"a patch of {size_bytes / MB:,.2f} MB did not cross its metered link, "
        "and may not fit the allowance; `neoctl allow` approves more"
    )


class Supply:
    def __init__(
        self, services: Services, free_bytes: Callable[[], int], changed: Callable[[], None]
    ) -> None:
        self.rollout: Rollout | None = None
        self.holds = self.needs = 0
        self.may_fetch = False
        self.obstacle: str | None = None
        self._services = services
        self._mesh = services.mesh
        self._free_bytes = free_bytes
        self._changed = changed
        self._offers: dict[Peer, Offered] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._lacking_since_s = math.inf
        self._retry_s, self._retry_at_s = RETRY_S_MIN, -math.inf
        self._refused: list[str] = []
        self._looking = services.scheduler.alarm("Fetching a patch", self.look)

    @property
    def is_fetching(self) -> bool:
        return self._fetching is not None

    @property
    def relays(self) -> bool:
        return self.may_fetch and not self.obstacle

    def follow(self, rollout: Rollout | None) -> None:
        is_new = (rollout and rollout.id) != (self.rollout and self.rollout.id)
        self.rollout = rollout
        if is_new:
            self.needs, self.may_fetch, self.obstacle, self._retry_at_s = 0, False, None, -math.inf
            self._stop()
            self.recount()

    def want(self, needs: int, *, may_fetch: bool) -> None:
        self.needs, self.may_fetch = needs, may_fetch
        if not (may_fetch or self._live_offers()):
            self._stop()
        self.look()

    def on_offer(self, host: Peer, offer: Offered) -> None:
        if self._mesh.is_host(host):
            self._offers = {peer: old for peer, old in self._offers.items() if self._mesh.reaches(peer)}
            self._offers[host] = offer
            self.look()

    def wanted(self) -> int:
        """What we need, what any node in reach needs, and what a host offers."""
        masks = [self.needs, *(report.needs for report in self._reports().values())]
        masks += [offer.patches for offer in self._live_offers().values()]
        return reduce(or_, masks) & ((1 << len(self.rollout.plan.patches)) - 1) if self.rollout else 0

    def pins(self) -> list[str]:
        """Once all are through, a patch is only a cache, for latecomers."""
        if not self.rollout:
            return []
        is_running = self.rollout.state_for(self._mesh.member.owner) == "running"
        return self._cids(self.holds * is_running | self.wanted())

    def block(self, cid: str) -> bytes | None:
        """Only our own owner can say that a blob is a patch, and no secret."""
        is_ours = self.rollout and self.rollout.owner == self._mesh.member.owner
        blobs = self._services.blobs
        return blobs.block(cid) if is_ours and cid in blobs.needed_by(self._cids(self.holds)) else None

    def recount(self) -> None:
        """A visit or a stick may have left a patch, and one may have been damaged or evicted."""
        blobs, patches = self._services.blobs, self.rollout.plan.patches if self.rollout else ()
        holds = sum((whole_size(blobs, p.cid) == p.size_bytes) << place for place, p in enumerate(patches))
        if holds != self.holds:
            self.holds = holds
            self._changed()

    def lenders(self) -> list[str]:
        """The nodes of our site that run the release, for one that no patch suits."""
        reports = ((node, report_of(self._mesh, node)) for node in self.sources().site[1:])
        name = self.rollout and self.rollout.plan.release.name
        return [node for node, report in reports if report and report.release == name]

    def is_to_be_had(self, place: int) -> bool:
        masks = [self.holds, *(report.holds for report in self._reports().values())]
        return any(mask >> place & 1 for mask in masks + [o.patches for o in self._live_offers().values()])

    def metered(self) -> tuple[str, ...]:
        links = self._mesh.neighbours.items()
        return tuple(sorted(did_end(peer) for peer, link in links if link.is_metered and not is_guest(peer)))

    def sources(self) -> Sources:
        ours = UpdateReport("", "", relays=True, metered=self.metered())
        return Sources(self._mesh.did, self._mesh.chart, self._reports() | {self._mesh.did: ours})

    def look(self) -> None:
        if not self.rollout or self._fetching:
            return
        wanted, now_s = self.wanted(), self._services.clock.now_s()
        if wanted & ~self.holds:
            self.recount()
        if not (lacking := wanted & ~self.holds):
            self._lacking_since_s, self.obstacle = math.inf, None
            return
        self._lacking_since_s = min(self._lacking_since_s, now_s)
        waited_s = now_s - self._lacking_since_s
        self._looking.within(min(max(waited_s / 4, GATHERING_S), DETOUR_AFTER_S))
        for place in sorted(bits(lacking), key=lambda place: not self.needs >> place & 1):
            for peers in filter(None, self._holders(place, waited_s)):
                if now_s >= self._retry_at_s or not set(peers) <= set(self._refused):
                    work = self._fetch(self.rollout.plan.patches[place], peers)
                    self._fetching = self._services.scheduler.spawn("Fetching a patch", work)
                    self._changed()
                    return

    def _holders(self, place: int, waited_s: float) -> Iterator[list[str]]:
        """The cheapest first."""

        def has(report: UpdateReport) -> bool:
            return bool(report.holds >> place & 1)

        sources = self.sources()
        if self.may_fetch:
            yield sources.near(has)
        # Whatever the budget says, since the host may not be back for months.
        yield [host for host, offer in self._live_offers().items() if offer.patches >> place & 1]
        if self.may_fetch and waited_s >= DETOUR_AFTER_S:
            yield [node for node in sources.in_site(has) if not sources.is_on_its_way(node)]
        if self.may_fetch and waited_s >= GATHERING_S:
            yield sources.across(has)

    async def _fetch(self, patch: Patch, peers: list[str]) -> None:
        is_metered = not any(map(self._mesh.carries_bulk, peers))
        obstacle, refused = None, peers
        try:
            if self._free_bytes() - patch.size_bytes < DISK_RESERVE_BYTES:
                raise NeoError(f"its card has no room for a patch of {patch.size_bytes / MB:,.1f} MB")
            await self._mesh.transfer.fetch(
                patch.cid, peers, metered_bytes=patch.size_bytes * is_metered, of_release=True
            )
            if whole_size(self._services.blobs, patch.cid) != patch.size_bytes:
                raise Invalid("a patch is not of the size that the rollout says")
            refused = []
        except Unavailable:
            if not any(map(self._mesh.reaches, peers)):
                refused = []  # the link dropped, and the fetch goes on as soon as it is back
            elif is_metered:
                obstacle = over_allowance(patch.size_bytes)
        except NeoError as error:
            obstacle = str(error).rstrip(".")
        self._retry_s = min(2 * self._retry_s, RETRY_S_MAX) if refused else RETRY_S_MIN
        self._retry_at_s = self._services.clock.now_s() + self._retry_s
        self._fetching, self.obstacle, self._refused = None, obstacle, refused
        self._changed()
        self._looking.within(0)

    def _cids(self, mask: int) -> list[str]:
        return [self.rollout.plan.patches[place].cid for place in bits(mask)] if self.rollout else []

    def _stop(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        self._fetching = None

    def _live_offers(self) -> dict[Peer, Offered]:
        id = self.rollout and self.rollout.id
        return {peer: o for peer, o in self._offers.items() if o.rollout == id and self._mesh.reaches(peer)}

    def _reports(self) -> dict[str, UpdateReport]:
        return reports_on(self.rollout, self._mesh) if self.rollout else {}
