"""Real members on the simulator's radio and clock. Each node is named by one letter."""

import asyncio
import functools
import random
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from hypothesis import strategies as st

from agent_neo.ledger.membership import Revoked
from agent_neo.mesh.signal import Message, Near, Packet, did_of_peer
from agent_neo.metabolism.readings import Reading
from agent_neo.proposals.queue import Proposed
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid
from neoctl.sim import radio
from neoctl.sim.loop import run_virtually
from neoctl.sim.members import FOUNDER, Member, enrolments, key_of

key = key_of


def did(name):
    return key(name).did


class Note(Message, frozen=True):
    kind = "test.note"

    text: str


def virtually(test):
    """Runs an async test on a virtual clock. No part of any member may have failed by its end."""

    @functools.wraps(test)
    def run(*arguments, **options):
        async def main():
            try:
                await test(*arguments, **options)
            finally:
                while Network.made:
                    await Network.made.pop().close()

        run_virtually(0, main())

    return run


class Network:
    made = []  # noqa: RUF012

    def __init__(self, links, others="", mains="", features=lambda name, services: (), **path):
        """The founder owns the host, and all nodes but `others`."""
        names = sorted({name for link in links for name in link})
        roles = {"host": ("host", FOUNDER), "other": ("owner", FOUNDER)}
        roles |= {name: ("node", "other" if name in set(others) else FOUNDER) for name in names}
        self._folder = tempfile.TemporaryDirectory()
        self._features = features
        self.radio = radio.Radio(random.Random(0))
        self.names = {did(name): name for name in roles}
        self.notes = defaultdict(list)  # by receiver: the sender and the text
        self.packets = []  # the sender, the receiver, the kind and the bytes of each
        self.members = {}
        for name in [*names, "host"]:
            role, briefing = roles[name][0], enrolments(roles)
            member = Member(name, role, Path(self._folder.name), self.radio, briefing, name in set(mains))
            member.features = functools.partial(self._watch, name)
            self.members[name] = member
        self.nodes = names
        for one, other in links:
            self.connect(one, other, **path)
        self.made.append(self)

    @classmethod
    async def running(cls, *arguments, **options):
        network = cls(*arguments, **options)
        for name in network.nodes:
            network.members[name].start()
        await asyncio.sleep(30)
        network.packets.clear()
        return network

    def __getitem__(self, name):
        return self.members[name].services.mesh

    def connect(self, one, other, **path):
        self.radio.connect(did(one), did(other), radio.Path(**path))

    async def visit(self, *doors):
        """Starts the host, in range of `doors` alone."""
        for door in doors:
            self.radio.paths[did("host")][did(door)] = radio.Path()
        self.members["host"].start()
        await asyncio.sleep(2)
        return self.members["host"].services

    def wall(self, *pairs):
        """Returns what removes it."""
        parted = [{did(one), did(other)} for one, other in pairs]
        self.radio.walls.append(wall := lambda one, other: {one, other} in parted)
        return lambda: self.radio.walls.remove(wall)

    def links_of(self, name):
        return "".join(sorted(self.names[peer] for peer in self[name].neighbours if peer in self.names))

    def reachable_from(self, name):
        return "".join(sorted(map(self.names.get, self[name].reachable)))

    def write(self, name, *bodies, **options):
        return self.members[name].services.writer.append(*bodies or [Proposed("news")], **options)

    def record_readings(self, name, count):
        return self.write(name, *(Reading("temperature", 20 + number % 7 / 4) for number in range(count)))

    async def configure(self, door, node, setting, text):
        """By a host that visits `door`, and leaves."""
        host = await self.visit(door)
        await host.writer.append(host.settings.change(setting, host.mesh.membership.members[did(node)], text))
        await asyncio.sleep(2)
        await self.members["host"].stop()
        del self.radio.paths[did("host")]

    def revoke(self, at, name):
        return self.write(at, Revoked(did(name), ()), key=key(FOUNDER))

    def holders(self, ref):
        up = (name for name in self.nodes if self.members[name].is_up)
        return "".join(n for n in up if ref.seq in self.members[n].services.ledger.store.held(ref.log).spans)

    def count(self, kind):
        return sum(packet[2] == kind for packet in self.packets)

    async def bytes_during(self, seconds):
        before = self.radio.sent_bytes
        await asyncio.sleep(seconds)
        return self.radio.sent_bytes - before

    async def close(self):
        up = [member for member in self.members.values() if member.is_up]
        faults = [fault for member in up for fault in member.services.scheduler.faults]
        for member in up:
            await member.lose_power()
        self._folder.cleanup()
        assert faults == []

    def _watch(self, name, services):
        receive = services.mesh.receive

        def watched(peer, data):
            try:
                packet = decode(data, Packet)
                kind = packet.kind if isinstance(packet, Near) else "relayed"
            except Invalid:
                kind = "malformed"
            self.packets.append((self.names.get(did_of_peer(peer)), name, kind, data))
            receive(peer, data)

        def noted(sender, note):
            self.notes[name].append((self.names[did_of_peer(sender)], note.text))

        services.mesh.receive = watched
        services.mesh.on(Note, noted, from_other_owners=True)
        return self._features(name, services)


@st.composite
def graphs(draw):
    """The links of a connected graph: a random tree and a few links more."""
    nodes = "abcdefg"[: draw(st.integers(2, 7))]
    tree = {(draw(st.sampled_from(nodes[:place])), node) for place, node in enumerate(nodes) if place}
    return sorted(tree | draw(st.sets(st.sampled_from(list(combinations(nodes, 2))), max_size=4)))


def grid(width, height):
    names = [["abcdefghijklmnop"[y * width + x] for x in range(width)] for y in range(height)]
    across = [(row[x], row[x + 1]) for row in names for x in range(width - 1)]
    return across + [(names[y][x], names[y + 1][x]) for y in range(height - 1) for x in range(width)]
