"""Keeps a few good links: dials for more, looks for nodes out of reach, and sheds what is not needed."""

from collections.abc import Callable, Collection

from agent_neo.mesh.channel import Transport
from agent_neo.mesh.choosing import Choosing
from agent_neo.mesh.dialing import Dialing
from agent_neo.mesh.link import Link
from agent_neo.mesh.links import Links
from agent_neo.mesh.metering import DIAL_BYTES, Carries
from agent_neo.mesh.signal import Peer, did_of_peer, is_guest
from agent_neo.mesh.statuses import Statuses
from agent_neo.runtime import chance
from agent_neo.runtime.errors import Unavailable
from agent_neo.runtime.limits import DIALS_MAX, LINKS_WANTED
from agent_neo.runtime.scheduler import Scheduler

LINKS_KEPT = 2
PROBE_EVERY_S = 2.0
SHED_EVERY_S = (5.0, 15.0)  # at random, or two nodes might each shed a link that the other counts on
IMPROVE_EVERY_S = (100.0, 500.0)
IMPROVING_AT_ONCE = 20


class Linking:
    def __init__(
        self, me: Peer, links: Links, statuses: Statuses, scheduler: Scheduler, changed: Callable[[], None]
    ) -> None:
        self.transports: list[Transport] = []
        #: If set, the only nodes to dial, and all of them.
        self.named: Collection[str] | None = None
        self.dialing = Dialing()
        self.choosing = Choosing(me, statuses.chart, links.conduct)
        self._me = me
        self._links = links
        self._statuses = statuses
        self._chart = statuses.chart
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._changed = changed
        self._probe_due_s = 0.0
        self._wanted = LINKS_WANTED
        self._replaced: str | None = None
        self._dialing = scheduler.alarm("Dialing", self.dial)
        self._shedding = scheduler.alarm("Shedding a link", self._shed)
        self._improving = scheduler.alarm("Choosing links", self._improve)

    def untried(self) -> set[str]:
        """Nodes that are out of reach so far, and that dialing may yet find."""
        return set(self._candidates()) - self._chart.reachable - self.dialing.failures.keys()

    def found(self, node: str) -> None:
        """There is new hope of reaching it."""
        self.dialing.forget_wait(node)
        self.dialing.failures.pop(node, None)
        self._changed()

    def reconsider(self) -> None:
        """Settings have changed, and with them perhaps which links are wanted."""
        if not is_guest(self._me) and any(map(self._is_unwanted, self._node_links().values())):
            self._shedding.within(chance.source.uniform(*SHED_EVERY_S))

    def link_up(self, link: Link) -> None:
        if not is_guest(link.peer) and not is_guest(self._me):
            # Statuses are about to say whom this link leads to.
            self._probe_due_s = self._clock.now_s() + PROBE_EVERY_S + 4 * self._statuses.settling_s
            self._shedding.within(chance.source.uniform(*SHED_EVERY_S) + 4 * self._statuses.settling_s)
            if not self._improving.is_set:
                self._improve_later()

    def link_down(self, link: Link) -> None:
        if link.channel.is_dialled or not is_guest(link.peer):
            node, now_s = did_of_peer(link.peer), self._clock.now_s()
            self.choosing.measured({node: link.flow})
            if now_s - link.opened_s > PROBE_EVERY_S:
                self._wanted = LINKS_KEPT  # it may only be asleep, and every new link costs two statuses
            is_metered = self._links.is_metered(node, link.channel.via)
            self.dialing.link_ended(node, now_s, now_s - link.opened_s, is_metered=is_metered)

    def dial(self) -> None:
        if not (candidates := self._candidates()):
            return
        now_s, dialing, reachable = self._clock.now_s(), self.dialing, self._chart.reachable
        lost = [node for node in candidates if node not in reachable]
        if self.named is not None or is_guest(self._me):
            chosen = self._worth_a_link(candidates)[
                : DIALS_MAX if self.named is not None else self._short_by()
            ]
            chosen += dialing.in_turn(now_s, lost)
        else:
            chosen = self._worth_a_link(candidates)[: self._short_by()] if self._short_by() else []
            if now_s >= self._probe_due_s and (
                probe := dialing.in_turn(now_s, self.choosing.best_first(lost))
            ):
                chosen, self._probe_due_s = chosen + probe[:1], now_s + PROBE_EVERY_S
        for node in list(dict.fromkeys(chosen))[: DIALS_MAX - len(dialing.under_way)]:
            self._start(node)
        is_short = self.named is not None or self._short_by() > 0
        waits_s = [dialing.due_s(node) - now_s for node in (candidates if is_short else lost)]
        if lost:
            waits_s.append(self._probe_due_s - now_s)
        if later_s := [wait_s for wait_s in waits_s if wait_s > 0]:
            self._dialing.within(min(later_s))

    def _candidates(self) -> list[str]:
        answered, admits = self._links.answered, self._links.admits
        known = (node for transport in self.transports for node in transport.dialable())
        return [
            node
            for node in dict.fromkeys(known)
            if node not in answered and (self.named is None or node in self.named) and admits(node)
        ]

    def _short_by(self) -> int:
        """With no link at all, each silent node widens the search."""
        have = len(self._chart.place_of(self._me).links)
        wanted = self._wanted + (0 if have else len(self.dialing.failures))
        return max(wanted - have - len(self.dialing.under_way), 0)

    def _worth_a_link(self, candidates: list[str]) -> list[str]:
        has_room = (node for node in candidates if is_guest(self._me) or self.choosing.room_at(node) > 0)
        free = [node for node in has_room if not self._is_metered(node)]
        return self.dialing.in_turn(self._clock.now_s(), self.choosing.best_first(free))

    def _is_metered(self, node: str) -> bool:
        return all(self._links.is_metered(node, transport.via) for transport in self._ways_to(node))

    def _ways_to(self, node: str) -> list[Transport]:
        return [transport for transport in self.transports if node in transport.dialable()]

    def _start(self, node: str) -> None:
        self.dialing.under_way.add(node)
        self._scheduler.spawn("Dialing", self._try(node))

    async def _try(self, node: str) -> None:
        causes, meter = [], self._links.meter
        try:
            for transport in sorted(self._ways_to(node), key=lambda way: meter.covers(node, way.via)):
                if meter.covers(node, transport.via) and meter.carries == Carries.NOTHING:
                    causes.append("this month's allowance for metered links is spent")
                    continue
                try:
                    await transport.dial(node)
                except Unavailable as error:
                    causes.append(str(error))
                    if meter.covers(node, transport.via):
                        meter.spend(DIAL_BYTES // 8)
                else:
                    return self.dialing.succeeded(node)
        finally:
            if node in self.dialing.under_way:
                why = "; ".join(causes) or "its address is not known"
                self.dialing.failed(node, self._clock.now_s(), why, is_metered=self._is_metered(node))
            self._changed()

    def _node_links(self) -> dict[str, Link]:
        """Those that we may give up."""
        held = filter(None, map(self._links.by_peer.get, self._chart.place_of(self._me).links))
        links = {link.peer: link for link in held if link.we_meter or link.peer not in (self.named or ())}
        self.choosing.measured({node: link.flow for node, link in links.items()})
        return links

    def _is_unwanted(self, link: Link) -> bool:
        """Of those. It stays only while it is the one way to its node."""
        return link.we_meter or (self.named is not None and link.channel.is_dialled)

    def _shed(self) -> None:
        links, replaced, self._replaced = self._node_links(), self._replaced, None
        unwanted = [node for node, link in links.items() if self._is_unwanted(link) or node == replaced]
        node = self.choosing.least_needed(unwanted)
        if node is None and self.choosing.room_at(self._me) < 0:
            node = self.choosing.least_needed(links)
        if node:
            self._links.drop(links[node])
            self._shedding.within(chance.source.uniform(*SHED_EVERY_S))
        elif any(map(self._is_unwanted, links.values())):
            self._shedding.within(IMPROVE_EVERY_S[0])  # another way may open

    def _improve_later(self) -> None:
        """Every node hears of every change, so the larger the fleet, the longer each waits for its turn."""
        turns = max(self._statuses.fleet_size / IMPROVING_AT_ONCE, 1)
        self._improving.within(turns * chance.source.uniform(*IMPROVE_EVERY_S))

    def _improve(self) -> None:
        self._improve_later()
        self._wanted = LINKS_WANTED
        self._changed()
        self._shed()
        dialled = [node for node, link in self._node_links().items() if link.channel.is_dialled]
        if worst := self.choosing.least_needed(dialled):
            better = self.choosing.better_than(worst, self._worth_a_link(self._candidates()))
            if better and len(self.dialing.under_way) < DIALS_MAX:
                self._scheduler.spawn("Dialing", self._replace(worst, better))

    async def _replace(self, worse: str, better: str) -> None:
        self.dialing.under_way.add(better)
        await self._try(better)
        if better in self._links.by_peer:
            self._replaced = worse
