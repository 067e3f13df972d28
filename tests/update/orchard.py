"""Nodes that update themselves on the virtual clock: real records, signatures, patches and slots.

Only the processes are pretended. A release's file `flaw` says how it misbehaves once it runs.
"""

import asyncio
import functools
import random
from collections import defaultdict
from unittest.mock import patch

from msgspec.structs import replace

from agent_neo.feature import Feature
from agent_neo.housekeeping.allowance import Allowance
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import MIB
from agent_neo.runtime.scheduler import Chore
from agent_neo.update import vouching
from agent_neo.update.feature import Updates
from agent_neo.update.records import Patch, Started, Stopped
from agent_neo.update.release import FILES, write_label
from agent_neo.update.rollouts import Rollouts, plan_waves
from agent_neo.update.running import Running
from agent_neo.update.shelf import Offer
from agent_neo.update.slots import Setback, Slots, seed
from agent_neo.update.stager import perform
from agent_neo.update.supply import Offered
from agent_neo.update.tools import Outcome, Tools
from agent_neo.update.trust import Trust
from agent_neo.update.verifier import judge
from agent_neo.update.vitals import Usage
from neoctl.releases.diffing import make_patch
from neoctl.releases.store import ReleaseStore
from neoctl.sim.members import FOUNDER, START_MS
from tests.mesh.network import Network, did, key, virtually
from tests.update.maintainers import signing_records

RESTART_S = 20


@functools.cache
def _judged(request):
    return encode(judge(*decode(request, tuple[Offer, Trust])))


async def _run_verifier(module, request):
    return _judged(request)


def in_an_orchard(test):
    return patch.object(vouching, "run_module", _run_verifier)(virtually(test))


class _Tools(Tools):
    def __init__(self, node, running):
        super().__init__(node.folder, running, node.restart)
        self._node = node

    async def perform(self, task):
        await asyncio.sleep(5)
        return Outcome() if task.do == "preflight" else perform(task)

    def free_bytes(self):
        return self._node.free_bytes

    def usage(self):
        flaw, up_s = self._node.flaw, asyncio.get_running_loop().time()
        cpu_s = up_s * (0.5 if flaw == "spins" else 0.002)
        return Usage(cpu_s, (200 if flaw == "leaks" else 50) * MIB, (300 if flaw == "spawns" else 9) * MIB)


class Node:
    """It is its own `Conditions` and `Schedule`, and plays its launcher."""

    def __init__(self, member):
        self.member, self.folder, self.slots = (
            member,
            member.credentials.folder,
            Slots(member.credentials.folder),
        )
        self.free_bytes, self.lacks, self.duty, self.is_in_danger, self.rhythm = (
            1000 * MIB,
            None,
            None,
            False,
            None,
        )
        self.ran = []  # the versions that it has started
        self.flaw = ""
        self._launching = None
        member.describe = lambda: {
            "update": self.updates.report(),
            "rhythm": self.rhythm,
            "release": self.release_name,
        }

    @property
    def runs(self):
        return self.ran[-1]

    @property
    def says(self):
        return " ".join([self.updates.report().reason, *self.member.services.faults()])

    @property
    def has_slept(self):
        return self.rhythm is not None

    def shortage(self, release):
        return self.lacks

    def clash(self):
        return self.duty

    def tally(self, from_s, until_s):
        due = int(until_s // 300 - from_s // 300)
        return {"listen": (due, 0 if self.flaw == "skips duties" else due)}

    def features(self, services):
        active = self.slots.read().active
        release = self.slots.release_of(active)
        running = Running(self.slots.folder / active.slot if release else None, release)
        self.updates, self.meter = (
            Updates(services, _Tools(self, running), self, self, bool),
            Allowance(services),
        )
        services.mesh.watchers.append(self.member.report)

        def stumble():
            services.scheduler.failure_count += self.flaw == "errs"

        return [self.meter.feature(), self.updates.feature(), Feature(chores=[Chore("errors", 60, stumble)])]

    def start(self):
        boot = self.slots.read()
        release = self.slots.release_of(boot.active)
        self.release_name = release.name if release else "base"
        self.flaw = (self.slots.folder / boot.active.slot / FILES / "flaw").read_text() if release else ""
        self.ran.append(release.version if release else "base")
        if self.flaw == "crashes":
            self.slots.change(lambda b: b.rolled_back(Setback(b.active, release.name, "it crashed")))
            return self.start()
        if self.flaw != "bricks":
            self.member.start()
            if boot.trial:
                self._launching = asyncio.create_task(self._pass_trial(boot.trial))
        return None

    async def stop(self):
        if self._launching:
            self._launching.cancel()
        await self.member.stop()

    def restart(self):
        async def again():
            await self.stop()
            await asyncio.sleep(RESTART_S)
            self.start()

        self._restarting = asyncio.create_task(again())

    async def _pass_trial(self, trial):
        await asyncio.sleep(trial.length_s)
        self.slots.change(lambda boot: boot.with_trial(has_passed=True))


class Orchard:
    """Every node starts on release 1. The host is in range of `door` alone, and only when it acts."""

    def __init__(self, links, door="a", others="", **path):
        self.network = Network(links, others=others, features=self._features, **path)
        self.nodes = {name: Node(self.network.members[name]) for name in self.network.nodes}
        self.door = door
        self.home = self.network.members["host"].credentials.folder
        self.store = ReleaseStore(self.home)
        self.releases, self.metadata, self.serial = {}, [], 0
        self.host_sent_bytes = 0
        self._first = self.build("1")

    @classmethod
    async def running(cls, *arguments, unseeded="", **options):
        orchard = cls(*arguments, **options)
        await orchard.sign(orchard._first, publish=False)
        for name, node in orchard.nodes.items():
            if name not in unseeded:
                seed(node.folder, orchard.store.folder_of(orchard._first.cid))
            node.start()
        await asyncio.sleep(900)
        return orchard

    def __getitem__(self, name):
        return self.nodes[name]

    def _features(self, name, services):
        return self.nodes[name].features(services) if name in self.nodes else ()

    def build(self, version, flaw="", new_bytes=0):
        with self.store.scratch() as files:
            (files / "flaw").write_text(flaw)
            (files / "code.py").write_text("".join(f"line_{n} = {n * n}\n" for n in range(200)) + version)
            (files / "data").write_bytes(random.Random(version).randbytes(new_bytes))
            return self.store.add(files, version, "any")

    async def sign(self, release, publish=True):
        self.metadata += signing_records(key(FOUNDER), [release], START_MS, self.metadata)
        self.releases[release.version] = release = replace(release, number=len(self.releases) + 1)
        write_label(self.store.folder_of(release.cid), release)
        if publish:
            await self.as_host(*self.metadata)
        return release

    async def as_host(self, *records, then=None):
        host = await self.network.visit(self.door)
        for body, author in records:
            await host.writer.append(body, key=author)
        await asyncio.sleep(5)
        if then:
            await then(host)
        await self.network.members["host"].stop()
        del self.network.radio.paths[did("host")]

    async def roll_out(self, release, canaries="a", bases=("1",), soak_s=3600, silence_s=3600, patch=None):
        """`release` is a version to build and sign, with its flaw, or else one that is ready."""
        if isinstance(release, str):
            version, _, flaw = release.partition(" ")
            release = await self.sign(self.build(version, flaw))
        own = [n for n in self.nodes if self.network[self.door].membership.same_owner(did(n), did("host"))]
        waves = plan_waves(list(map(did, canaries)), [did(name) for name in own if name not in canaries])

        async def start(host):
            patches = []
            for base in (self.releases[version].cid if version else "" for version in bases):
                old = self.store.folder_of(base) / FILES if base else None
                data = patch or b"".join(make_patch(old, self.store.folder_of(release.cid) / FILES))
                patches.append(Patch(base, host.blobs.put(data), len(data)))
            self.serial, self.patches = self.serial + 1, patches
            await host.writer.append(Started(release, self.serial, waves, tuple(patches), soak_s, silence_s))
            await asyncio.sleep(5)
            offer, door = Offered(self.rollout.id, 2 ** len(patches) - 1), self.nodes[self.door]
            for _ in range(20):
                host.mesh.retry_now()
                host.mesh.send(did(self.door), offer)
                await asyncio.sleep(2)
                if door.updates.report().holds == offer.patches:
                    break

        await self.as_host(then=start)

    async def halt(self, reverts=True):
        await self.as_host((Stopped(self.rollout.id, reverts), None))

    @property
    def rollout(self):
        """The latest, as the first node that is up has it."""
        services = next(node.member.services for node in self.nodes.values() if node.member.is_up)
        services.ledger.attach(fold := Rollouts())
        return fold.newest_first(services.mesh.membership)[0]

    @property
    def state(self):
        return self.rollout.state_for(did(FOUNDER))

    def failures(self):
        return {self.network.names[node]: why for node, why in self.rollout.failures.items()}

    def running_by_version(self):
        found = defaultdict(str)
        for name, node in self.nodes.items():
            found[node.runs] += name
        return found

    def ever_ran(self, version):
        return "".join(name for name, node in self.nodes.items() if version in node.ran)

    def block_bytes(self, crossing=lambda sender, receiver: True):
        packets = self.network.packets
        return sum(
            len(data) for one, other, kind, data in packets if kind == "blob.block" and crossing(one, other)
        )
