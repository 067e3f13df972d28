"""Real routers joined by links in memory. Each link keeps its order; the seed decides between links."""

import hashlib
import random
from collections import defaultdict, deque
from functools import cache
from itertools import combinations

from hypothesis import strategies as st

from agent_neo.identity.keys import Key
from agent_neo.ledger.membership import Enrolled, Membership, Revoked
from agent_neo.ledger.record import LogId, Ref
from agent_neo.mesh.router import Router
from agent_neo.mesh.signal import Message
from agent_neo.runtime.codec import decode

PACKETS_MAX = 20_000


class Note(Message, frozen=True):
    kind = "test.note"

    text: str


@cache
def key(name):
    return Key(hashlib.sha256(name.encode()).digest())


def did(name):
    return key(name).did


def membership(nodes, others_nodes=(), revoked=()):
    """The founder owns `nodes` and the host; a second owner has `others_nodes`."""
    members = [("founder", "host", "host"), ("founder", "owner", "other")]
    members += [("founder", "node", name) for name in nodes]
    members += [("other", "node", name) for name in others_nodes]
    changes = [(owner, Enrolled.of(key(name), role, name, did(owner))) for owner, role, name in members]
    changes += [("founder", Revoked(did(name), ())) for name in revoked]
    by_ref = {Ref(LogId(did(by), "fleet", "0" * 16), seq): body for seq, (by, body) in enumerate(changes, 1)}
    return Membership(did("founder"), by_ref, lambda head: True)


class Network:
    def __init__(self, nodes, links=(), others_nodes=(), seed=0):
        self.membership = membership(nodes, others_nodes)
        self.routers = {}
        self.heard = defaultdict(list)
        self.carried = []  # the receiver and the bytes of every packet
        self._random = random.Random(seed)
        self._names = {}
        self._links = {}
        for name in [*nodes, *others_nodes]:
            self.boot(name).publish(name.encode())
        for link in links:
            self.link(*link)
        self.settle()

    def __getitem__(self, name):
        return self.routers[name]

    def boot(self, name):
        """Starts `name` afresh, with no links. "host/1f" is a session of the host."""
        for ends in [ends for ends in self._links if ends[0] == name]:
            self.cut(*ends)
        member, _, session = name.partition("/")

        def transmit(peer, data):
            self._links[name, self._names[peer]].append(data)

        def deliver(sender, signal):
            self.heard[name].append((self._names[sender], decode(signal.body, Note).text))

        router = Router(key(member), session, self.membership, transmit, deliver, lambda: None)
        self.routers[name], self._names[router.me] = router, name
        return router

    def link(self, one, other):
        self._links[one, other], self._links[other, one] = deque(), deque()
        self[one].link_up(self[other].me)
        self[other].link_up(self[one].me)

    def cut(self, one, other):
        del self._links[one, other], self._links[other, one]
        self[one].link_down(self[other].me)
        self[other].link_down(self[one].me)

    def step(self):
        """Carries one packet, if any is waiting."""
        busy = [ends for ends, waiting in self._links.items() if waiting]
        if busy:
            sender, receiver = ends = self._random.choice(busy)
            self.carried.append((receiver, data := self._links[ends].popleft()))
            self[receiver].receive(self[sender].me, data)
        return bool(busy)

    def settle(self):
        """How many packets it took to fall quiet."""
        for packets in range(PACKETS_MAX):
            if not self.step():
                return packets
        raise AssertionError("the network never falls quiet")

    def send(self, sender, to, text="hello"):
        self[sender].send(self[to].me, Note(text))
        return self.settle()

    def reports_at(self, name):
        return {self._names[node]: heard.status.report for node, heard in self[name].statuses.items()}

    def reachable_from(self, name):
        return {self._names[node] for node in self[name].reachable}


@st.composite
def graphs(draw):
    """The nodes and links of a connected graph: a random tree and a few links more."""
    nodes = "abcdefgh"[: draw(st.integers(2, 8))]
    tree = {(draw(st.sampled_from(nodes[:place])), node) for place, node in enumerate(nodes) if place}
    more = draw(st.sets(st.sampled_from(list(combinations(nodes, 2))), max_size=4))
    return nodes, draw(st.permutations(sorted(tree | more)))
