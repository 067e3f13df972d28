"""Every node's latest signed word on itself. Each member keeps all, and so can describe the fleet."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from agent_neo.identity.keys import Key, verify
from agent_neo.ledger.membership import Membership
from agent_neo.mesh.chart import Chart, Place
from agent_neo.mesh.digest import Digest, Sums
from agent_neo.mesh.link import Link
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.signal import Message, Peer, Send, Tag, is_guest, tag_of
from agent_neo.mesh.tree import PUSH_PATIENCE_S, Notices, Tree
from agent_neo.runtime import chance
from agent_neo.runtime.bucket import Bucket
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid, Malformed
from agent_neo.runtime.limits import LINKS_MAX, PACKET_BYTES_MAX, STATUS_BYTES_MAX
from agent_neo.runtime.scheduler import Scheduler

ROUTINE_ON_METERED_S = 3600.0
RIVAL_PAUSE_S = 60.0
COMPARE_EVERY_S = 900.0

_STATUSES_A_PACKET = PACKET_BYTES_MAX // STATUS_BYTES_MAX // 2
_OLD_STATUSES_MAX = 20  # of our own; a restart meets only a few

_Tags = Annotated[tuple[Tag, ...], Meta(max_length=LINKS_MAX)]


class Status(Struct, frozen=True, array_like=True, gc=False):
    version: Annotated[int, Meta(ge=0, lt=2**38)]
    boot: int
    links: _Tags
    thin: _Tags
    is_mains: bool
    is_routine: bool  # only its readings have moved since the one before
    report: bytes  # for the layers above


class SignedStatus(Struct, frozen=True, array_like=True, gc=False):
    author: Tag
    payload: bytes
    signature: bytes


class Heard(NamedTuple):
    status: Status
    signed: SignedStatus
    #: A restart can reuse a version. Whichever status wins the tie spreads, and so reaches its author.
    rank: int


class Told(Message, frozen=True, array_like=True):
    kind = "status"

    statuses: list[SignedStatus]
    shapes: bool = False  # it comes straight down the tree from its author


class Compare(Message, frozen=True, array_like=True):
    kind = "status.compare"

    total: int
    sums: Sums | None = None
    wants_yours: bool = False


class Statuses:
    def __init__(
        self,
        key: Key,
        me: Peer,
        membership: Membership,
        tree: Tree,
        scheduler: Scheduler,
        send: Send,
        changed: Callable[[], None],
    ) -> None:
        self.chart = Chart(me)
        self.boot = 0 if is_guest(me) else 1 + chance.source.getrandbits(31)
        self.heard: dict[str, Heard] = {}
        self._key = key
        self._me = me
        self._tree = tree
        self._clock = scheduler.clock
        self._send = send
        self._changed = changed
        self._neighbours: dict[Peer, Link] = {}
        self._nodes: dict[Tag, str] = {}
        self._digest = Digest()
        self._report: bytes | None = None
        self._is_mains = False
        self._version = 0  # the highest of ours that is known to be about
        self._dropped_a_status = False
        self._old_statuses = Bucket(1 / 3, _OLD_STATUSES_MAX, self._clock.now_s())
        self._rival_until_s = 0.0
        self._held_back: dict[Peer, set[Tag]] = defaultdict(set)
        self._announcing = scheduler.alarm("Announcing", self._announce)
        self._correcting = scheduler.alarm("Announcing", self._correct)
        self._comparing = scheduler.alarm("Comparing statuses", self._compare_again)
        self._announced = Place()
        self._releasing = scheduler.alarm("Sending statuses", self._release)
        self._telling = scheduler.alarm("Reacting to statuses", changed)
        self.set_membership(membership)

    @property
    def has_rival(self) -> bool:
        """Whether another machine is signing statuses as this node."""
        return self._clock.now_s() < self._rival_until_s

    @property
    def fleet_size(self) -> int:
        return len(self._nodes)

    @property
    def settling_s(self) -> float:
        """Every status reaches every node, so in a large fleet, changes of links are gathered for longer."""
        return self.fleet_size // 10 / 10

    def publish(self, report: bytes, *, is_mains: bool = False, is_routine: bool = False) -> None:
        is_routine = is_routine and is_mains == self._is_mains and not self._is_misleading()
        self._report, self._is_mains = report, is_mains
        self._announce(is_routine)

    def set_membership(self, membership: Membership) -> None:
        members = membership.members.values()
        self._nodes = {tag_of(m.did): m.did for m in members if m.role == "node" and not m.revoked}
        for node in self.heard.keys() - self._nodes.values():
            self._digest.discard(self.heard.pop(node).signed.author)
        self.chart.keep_only(self.heard)
        for node, heard in self.heard.items():
            self._draw(node, heard.status)
        if self._dropped_a_status:
            self._dropped_a_status = False
            self.compare_with(self._neighbours)

    def set_neighbours(self, neighbours: dict[Peer, Link]) -> None:
        new = [peer for peer, link in neighbours.items() if self._neighbours.get(peer) is not link]
        self._neighbours = neighbours
        self.chart.put(self._me, self._own_place())
        self._correct_soon()
        for peer in new:
            if peer in self.heard:  # it may have restarted, and must know which version to outdo
                self._tell(peer, [self.heard[peer].signed])
            if is_guest(peer):
                self._tell(peer, [heard.signed for heard in self.heard.values()])
        # Whoever dialled starts, unless it has only just become known to us.
        ours = (peer for peer in new if neighbours[peer].channel.is_dialled or neighbours[peer].was_unknown)
        self.compare_with(peer for peer in ours if not (is_guest(peer) or is_guest(self._me)))

    def recall(self, saved: Iterable[SignedStatus]) -> None:
        """What was known before a halt. Nodes that sleep by turns would otherwise forget each other."""
        for signed in saved:
            with suppress(Invalid):
                self._take(self._me, signed, shapes=False)

    def say_goodbye(self) -> None:
        """One status with no links spares each neighbour a status of its own, now and on our return."""
        self._announce(is_leaving=True)

    def compare_with(self, peers: Iterable[Peer]) -> None:
        for peer in peers:
            self._send(peer, Compare(self._digest.total))
            self._comparing.within(COMPARE_EVERY_S)

    def _compare_again(self) -> None:
        links = self._neighbours.items()
        self.compare_with(peer for peer, link in links if link.channel.is_dialled and not link.is_metered)

    def on_compare(self, peer: Peer, compare: Compare) -> None:
        """Each side's sums earn it notices of what differs. It then asks one peer for each."""
        if compare.total == self._digest.total or is_guest(self._me):
            return
        if is_guest(peer):
            self._tell(peer, [heard.signed for heard in self.heard.values()])
        elif compare.sums is None or compare.wants_yours:
            self._send(peer, Compare(self._digest.total, self._digest.sums(), compare.sums is None))
        if compare.sums and (tags := self._digest.differing(compare.sums)[1]):
            self._send(peer, Notices([(tag, self.version_of(tag)) for tag in tags], is_old_news=True))

    def version_of(self, tag: Tag) -> int:
        heard = self.heard.get(self._nodes.get(tag, ""))
        return heard.rank if heard else 0

    def resend(self, peer: Peer, tags: Iterable[Tag]) -> None:
        self._tell(
            peer, [heard.signed for tag in tags if (heard := self.heard.get(self._nodes.get(tag, "")))]
        )

    def on_told(self, peer: Peer, told: Told) -> None:
        news, fault = [], None
        for signed in told.statuses:
            try:
                news += self._take(peer, signed, told.shapes)
            except Invalid as error:
                fault = error  # the others are news only once, so they must spread now
        self._spread(news, peer, told.shapes)
        if fault:
            raise Malformed(f"a status is not sound: {fault}")

    def _take(self, peer: Peer, signed: SignedStatus, shapes: bool) -> list[Heard]:
        node = self._nodes.get(signed.author)
        if node is None:
            self._dropped_a_status = True
            return []
        known = self.heard.get(node)
        if known and known.signed == signed:
            self._tree.duplicate(peer, signed.author, known.rank, shapes=shapes)
            return []
        if len(signed.payload) > STATUS_BYTES_MAX:
            raise Invalid("it is too large")
        heard = _heard(decode(signed.payload, Status), signed)
        if known and heard.rank <= known.rank:
            return []
        verify(node, "status", signed.payload, signed.signature)
        if node == self._me:
            self._outdo(heard.status.version)
            return []
        self._keep(node, heard, peer if shapes else None)
        return [heard]

    def _outdo(self, version: int) -> None:
        """It is from before our restart. Counting on from it spares us a counter on flash, and a clock."""
        if version >= self._version:
            self._version, now_s = version, self._clock.now_s()
            if self.has_rival or not self._old_statuses.take(now_s):
                # It answers each of ours with one of its own, for ever.
                self._rival_until_s = now_s + 2 * RIVAL_PAUSE_S
                self._announcing.within(RIVAL_PAUSE_S)
            else:
                self._announce()

    def _keep(self, node: str, heard: Heard, down_the_tree_from: Peer | None) -> None:
        self.heard[node] = heard
        self._digest.set(heard.signed.author, heard.rank)
        links_before = self.chart.place_of(node).links
        self._draw(node, heard.status)
        if not set(links_before).issubset(self.chart.place_of(node).links):
            self._tree.may_have_parted()
        if node in self._announced.links:
            self._correct_soon()
        self._telling.within(self.settling_s)
        if down_the_tree_from:
            self._tree.first_copy(down_the_tree_from, heard.signed.author, heard.rank)

    def _draw(self, node: str, status: Status) -> None:
        if node != self._me:
            links = tuple(filter(None, map(self._nodes.get, status.links)))
            thin = tuple(filter(None, map(self._nodes.get, status.thin)))
            self.chart.put(node, Place(links, thin, status.is_mains))

    def _own_place(self) -> Place:
        links = sorted(
            peer for peer in self._neighbours if not is_guest(peer) and tag_of(peer) in self._nodes
        )
        thin = (peer for peer in links if self._neighbours[peer].carries != Carries.ALL)
        return Place(tuple(links), tuple(thin), self._is_mains)

    def _is_misleading(self) -> bool:
        """A link that its other end denies misleads nobody."""
        said, now, place_of = self._announced, self.chart.place_of(self._me), self.chart.place_of
        gone = (node for node in said.links if node not in now.links)
        return any(self._me in place_of(node).links for node in gone) or any(
            node not in said.links or (node in now.thin) != (node in said.thin) for node in now.links
        )

    def _correct_soon(self) -> None:
        if not self._correcting.is_set and self._is_misleading():
            self._correcting.within(self.settling_s * chance.source.uniform(1, 2))

    def _correct(self) -> None:
        if self._is_misleading() and not self.has_rival:
            self._announce()

    def _announce(self, is_routine: bool = False, is_leaving: bool = False) -> None:
        self._announcing.cancel()
        if self._report is not None:
            self.chart.put(self._me, self._own_place())
            self._announced = place = Place() if is_leaving else self.chart.place_of(self._me)
            self._version += 1
            links, thin = tuple(map(tag_of, place.links)), tuple(map(tag_of, place.thin))
            status = Status(self._version, self.boot, links, thin, self._is_mains, is_routine, self._report)
            payload = encode(status)
            heard = _heard(status, SignedStatus(tag_of(self._me), payload, self._key.sign("status", payload)))
            self._keep(self._me, heard, self._me)
            self._spread([heard], self._me, shapes=True)

    def _spread(self, news: list[Heard], source: Peer, shapes: bool) -> None:
        if is_guest(self._me):
            return
        pushes = defaultdict[Peer, list[SignedStatus]](list)
        guests = [peer for peer in self._neighbours if is_guest(peer)]
        metered = {peer: link for peer, link in self._neighbours.items() if link.is_metered}
        for status, signed, rank in news:
            later = [
                peer for peer, link in metered.items() if status.is_routine or link.carries < Carries.SMALL
            ]
            for peer in later:
                self._held_back[peer].add(signed.author)
                self._releasing.within(ROUTINE_ON_METERED_S)
            for peer in self._tree.spread(signed.author, rank, {source, *later}) + guests:
                if peer not in later:
                    pushes[peer].append(signed)
        for peer, statuses in pushes.items():
            self._tell(peer, statuses, shapes and not is_guest(peer), self.settling_s / 10)

    def _release(self) -> None:
        held_back, self._held_back = self._held_back, defaultdict(set)
        for peer, tags in held_back.items():
            if peer in self._neighbours and self._neighbours[peer].carries >= Carries.SMALL:
                self._send(peer, Notices([(tag, self.version_of(tag)) for tag in tags], is_old_news=True))

    def _tell(
        self, peer: Peer, statuses: list[SignedStatus], shapes: bool = False, wait_s: float = 0
    ) -> None:
        for start in range(0, len(statuses), _STATUSES_A_PACKET):
            told = Told(statuses[start : start + _STATUSES_A_PACKET], shapes)
            self._send(peer, told, None, min(wait_s, PUSH_PATIENCE_S))


def _heard(status: Status, signed: SignedStatus) -> Heard:
    return Heard(status, signed, status.version << 24 | int.from_bytes(signed.signature[:3]))
