"""Plumtree: news is pushed along a spanning tree, and only noticed on the other links.

A link that brings a duplicate is pruned from the tree. One whose notice is not followed by the news itself is
grafted onto it. News is a version of whatever a tag stands for, so no copy can come too late to be known.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Annotated, Protocol

from msgspec import Meta

from agent_neo.mesh.signal import Message, Peer, Send, Tag
from agent_neo.runtime import chance
from agent_neo.runtime.bucket import Bucket
from agent_neo.runtime.limits import LOGS_MAX
from agent_neo.runtime.scheduler import Scheduler

PUSH_PATIENCE_S = 0.75
NOTICE_AFTER_S = 8.0
HURRIED_NOTICE_AFTER_S = 1.0
GRAFT_AFTER_S = (2.0, 4.0)  # at random, so that the first graft spares the others theirs
BUSY_TREE_FACTOR = 3  # there, news waits for company at every hop
ASK_ANOTHER_AFTER_S = 10.0
LEAD_S = 5.0
SETTLING_S = 2.0


class Notices(Message, frozen=True, array_like=True):
    kind = "tree.notices"

    versions: Annotated[list[tuple[Tag, int]], Meta(max_length=LOGS_MAX)]
    is_old_news: bool = False  # nobody is about to push it


class Graft(Message, frozen=True, array_like=True):
    kind = "tree.graft"

    wanted: Annotated[list[Tag], Meta(max_length=LOGS_MAX)]
    joins: bool = True


class Prune(Message, frozen=True, array_like=True):
    kind = "tree.prune"


class Source(Protocol):
    """Ignores tags that are not its own."""

    def version_of(self, tag: Tag) -> int: ...
    def resend(self, peer: Peer, tags: Iterable[Tag]) -> None: ...


@dataclass
class _Awaited:
    version: int
    newest: int  # noticed since, and owed a wait of its own
    due_s: float
    joins: bool
    peers: list[Peer]


class Tree:
    def __init__(self, scheduler: Scheduler, send: Send, is_congested: Callable[[Peer], bool]) -> None:
        self.sources: list[Source] = []
        self.eager: set[Peer] = set()
        self.duplicates = 0
        self._clock = scheduler.clock
        self._send = send
        self._is_congested = is_congested
        self._joined_s: dict[Peer, float] = {}
        self._unnoticed: dict[Peer, dict[Tag, int]] = {}
        self._awaited: dict[Tag, _Awaited] = {}
        self._lead = (b"", 0, 0.0)  # the tag, its version, and when its turn ends
        self._parent: Peer = ""  # it brought that first. While each node keeps that link, the tree is whole
        self._calm = Bucket(1 / (2 * PUSH_PATIENCE_S), 4, self._clock.now_s())
        self._noticing = scheduler.alarm("Sending notices", self._send_notices)
        self._grafting = scheduler.alarm("Mending the tree", self._graft)

    def join(self, peer: Peer) -> None:
        self._joined_s[peer], self._unnoticed[peer] = self._clock.now_s(), {}
        self.eager.add(peer)

    def leave(self, peer: Peer) -> None:
        self._joined_s.pop(peer, None)
        self._unnoticed.pop(peer, None)
        if peer in self.eager:
            self.eager.remove(peer)
            self._rejoin()

    def spread(self, tag: Tag, version: int, spared: Container[Peer], *, floods: bool = False) -> list[Peer]:
        """Returns the peers to push it to. The others get a notice."""
        pushed = []
        for peer, unnoticed in self._unnoticed.items():
            if peer in spared:
                continue
            if floods or (peer in self.eager and not self._is_congested(peer)):
                pushed.append(peer)
            else:
                unnoticed[tag] = version
                self._noticing.within(NOTICE_AFTER_S)
        return pushed

    def may_have_parted(self) -> None:
        """A link has gone somewhere. If it was the tree's, notices are what will mend that."""
        self._noticing.within(HURRIED_NOTICE_AFTER_S)

    def first_copy(self, peer: Peer, tag: Tag, version: int) -> None:
        """Of news that set out from one node alone. Only such news shows which links are needless.

        One author at a time may prune. Two would each cut a different link of a loop, and so part the tree.
        """
        now_s, (leading, _, until_s) = self._clock.now_s(), self._lead
        self._calm.take(now_s)
        if tag <= leading or now_s > until_s:
            self._lead, self._parent = (tag, version, now_s + LEAD_S), peer
            if peer in self._unnoticed and peer not in self.eager:  # it was pruned with this under way
                self.eager.add(peer)
                self._send(peer, Graft([]))

    def duplicate(self, peer: Peer, tag: Tag, version: int, *, shapes: bool) -> None:
        self.duplicates += 1
        self._has(peer, tag, version)
        may_prune = (
            shapes and self._lead[:2] == (tag, version) and peer in self.eager and peer != self._parent
        )
        if may_prune and self._clock.now_s() - self._joined_s[peer] > SETTLING_S:
            self.eager.remove(peer)
            self._send(peer, Prune())

    def on_notices(self, peer: Peer, notices: Notices) -> None:
        wait_s = 0 if notices.is_old_news else self._graft_after_s()
        for tag, version in notices.versions if peer in self._unnoticed else ():
            self._has(peer, tag, version)
            if version > self._version_of(tag):
                self._await(peer, tag, version, wait_s, joins=not notices.is_old_news)

    def on_graft(self, peer: Peer, graft: Graft) -> None:
        if graft.joins and peer in self._unnoticed:
            self.eager.add(peer)
            if unnoticed := self._unnoticed[peer]:  # nobody else may be pushing these to it
                self._send(peer, Notices(list(unnoticed.items())))
                unnoticed.clear()
        for source in self.sources if graft.wanted else ():
            source.resend(peer, dict.fromkeys(graft.wanted))

    def on_prune(self, peer: Peer, _: Prune) -> None:
        if peer == self._parent or self.eager == {peer}:
            self._send(peer, Graft([]))
        else:
            self.eager.discard(peer)

    def _rejoin(self) -> None:
        """The tree has parted here for certain, so waiting for notices would only lose time."""
        for peer in self._unnoticed:
            if peer not in self.eager:
                self.eager.add(peer)
                self._send(peer, Graft([]))
        self._send_notices()

    def _graft_after_s(self) -> float:
        is_busy = self._calm.tokens(self._clock.now_s()) < 2
        return chance.source.uniform(*GRAFT_AFTER_S) * (BUSY_TREE_FACTOR if is_busy else 1)

    def _version_of(self, tag: Tag) -> int:
        return max([source.version_of(tag) for source in self.sources])

    def _has(self, peer: Peer, tag: Tag, version: int) -> None:
        unnoticed = self._unnoticed.get(peer)
        if unnoticed and unnoticed.get(tag, version + 1) <= version:
            del unnoticed[tag]

    def _await(self, peer: Peer, tag: Tag, version: int, wait_s: float, *, joins: bool) -> None:
        awaited = self._awaited.get(tag)
        if awaited and awaited.newest > self._version_of(tag):
            awaited.peers += [] if peer in awaited.peers else [peer]
            awaited.newest = max(awaited.newest, version)
        elif awaited or len(self._awaited) < LOGS_MAX:
            self._awaited[tag] = _Awaited(version, version, self._clock.now_s() + wait_s, joins, [peer])
            self._grafting.within(wait_s)

    def _send_notices(self) -> None:
        for peer, unnoticed in self._unnoticed.items():
            if unnoticed and self._is_congested(peer):
                self._noticing.within(NOTICE_AFTER_S)
            elif unnoticed:
                self._send(peer, Notices(list(unnoticed.items())))
                unnoticed.clear()

    def _graft(self) -> None:
        now_s, wanted = self._clock.now_s(), defaultdict[tuple[Peer, bool], list[Tag]](list)
        for tag, awaited in list(self._awaited.items()):
            version = self._version_of(tag)
            if awaited.newest <= version or (awaited.due_s <= now_s and not awaited.peers):
                del self._awaited[tag]
            elif awaited.version <= version:
                awaited.version, awaited.due_s = awaited.newest, now_s + self._graft_after_s()
            elif awaited.due_s <= now_s:
                peer = awaited.peers.pop(0)
                wanted[peer, awaited.joins].append(tag)
                awaited.due_s = now_s + (ASK_ANOTHER_AFTER_S if peer in self._unnoticed else 0)
        for (peer, joins), tags in wanted.items():
            if peer in self._unnoticed:
                self.eager.update([peer] if joins else [])
                self._send(peer, Graft(tags, joins))
        if self._awaited:
            self._grafting.within(max(min(one.due_s for one in self._awaited.values()) - now_s, 0.25))
