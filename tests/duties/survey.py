"""Real nodes on the virtual clock. Coroutines stand in for commands, and a hash for the skill."""

import asyncio
import math
import os
from collections import defaultdict
from itertools import count

from agent_neo.feature import Feature
from agent_neo.hardware.machine import Exit
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.jobs.adoption import Adoption
from agent_neo.jobs.book import JobBook
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.duty_jobs import duty_jobs
from agent_neo.jobs.duty_work import Work
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.jobs.signals import Refusal
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.jobs.worker import Worker
from agent_neo.metabolism.duties.duty import Duty, Then, Timing
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.duties.records import DutySet
from agent_neo.metabolism.report import Report
from agent_neo.runtime.codec import encode
from neoctl import duty_journal
from neoctl.duty_coverage import periods
from neoctl.duty_orders import Orders
from neoctl.fleet import Fleet
from neoctl.records import Choice, chosen_rows
from neoctl.sim import work
from neoctl.sim.members import FOUNDER, START_MS
from tests.mesh.network import Network, key

MINUTE, HOUR, DAY = 60, 3600, 86_400
assert START_MS / 1000 % DAY == 8 * HOUR  # every survey begins at 08:00 UTC


def now_s():
    return asyncio.get_running_loop().time()


def at(clock, day=0):
    """The true time of day, in seconds since 1970."""
    hour, minute = map(int, clock.split(":"))
    return START_MS / 1000 + day * DAY + (hour - 8) * HOUR + minute * MINUTE


def true_s():
    return START_MS / 1000 + now_s()


async def until(clock, day=0):
    await asyncio.sleep(at(clock, day) - true_s())


def cron(line, length_s=300):
    return Timing(cron=line, length_s=length_s)


def window(*windows):
    return Timing(windows)


class Run:
    def __init__(self, program):
        self._task = asyncio.create_task(program)
        self.stop = self._task.cancel

    async def wait(self):
        await asyncio.wait([self._task])
        return Exit(-15, "") if self._task.cancelled() else self._task.result() or Exit(0, "")


class Node:
    """What outlasts a node's restarts. It is its launcher too."""

    def __init__(self, member):
        self.member = member
        self.folder = member.credentials.folder.with_suffix(".duty")
        self.folder.mkdir()
        self.program = self.record
        self.clip_bytes = 100
        self.is_sunny = self.is_clock_set = True
        self.hold = None
        self.starts = []  # the true time and the environment of each
        self.made = {}
        self.running = 0
        self._numbers = count()

    def features(self, services):
        def read_clock():
            return ClockReading(self.member.clock.wall_ms(), self.is_clock_set, 0)

        async def serve(coordinator, lease):
            if not self.is_sunny:
                return Refusal("budget", "no sun")
            return await work.Work(services).serve(coordinator, lease)

        self.duties = duties = Duties(services, self)
        duties.hold, duties.why_off = lambda name: self.hold, lambda time_s: "it had no power"
        self.book = JobBook(journal_of=services.key.did)
        coordination = Coordination(services, self.book, EqualReputation())
        adoption = Adoption(services, coordination, lambda size_bytes: None)
        return [
            Timekeeper(services, read_clock).feature(),
            *(Worker(services, serve).feature(), coordination.feature(), adoption.feature()),
            *(duties.feature(), duty_jobs(services, duties, coordination, adoption)),
            Feature(start=lambda: asyncio.get_running_loop().call_soon(self.set_sun, self.is_sunny)),
        ]

    def set_sun(self, is_sunny):
        self.is_sunny = is_sunny
        report = Report("active" if is_sunny else "conserving")
        self.member.services.mesh.statuses.publish(encode(report), is_mains=False)

    def set_hold(self, reason):
        self.hold = reason
        self.duties.reconsider()

    def set_clock(self, error_s, *, is_set):
        self.member.clock.error_ms, self.is_clock_set = round(error_s * 1000), is_set
        if self.member.is_up:
            self.member.services.mesh.changed()

    async def folder_of(self, duty):
        return self.folder

    async def launch(self, duty, command, environment):
        async def counted():
            self.running += 1
            try:
                return await self.program()
            finally:
                self.running -= 1

        self.starts.append((true_s(), environment))
        return Run(counted())

    async def record(self):
        """A clip of 15 s, which is whole only at its end."""
        name = f"{next(self._numbers):05}.wav"
        self.write(name, b"header")
        await asyncio.sleep(15)
        self.write(name, name.encode().ljust(self.clip_bytes, b"."))

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        os.utime(self.folder / name, ns=(0, self.member.clock.wall_ms() * 1_000_000))
        self.made[name] = data

    def files(self, shelf):
        return sorted(path.name for path in (self.folder / shelf).rglob("*.wav"))

    @property
    def report(self):
        return self.duties.reports()[0]

    def records(self, kind):
        choice = Choice(frozenset([self.member.did]), (kind,))
        return [row.body for row in chosen_rows(self.member.services.ledger, choice)]


class Survey:
    def __init__(self, names="a"):
        links = [(one, other) for one in names for other in names if one < other] or [("a", "z")]
        self.network = Network(links, features=lambda name, services: self._features(name, services))
        self.nodes = {name: Node(self.network.members[name]) for name in names}
        self._versions = defaultdict(lambda: count(1))
        for node in self.nodes.values():
            node.member.start()

    def __getitem__(self, name):
        return self.nodes[name]

    def _features(self, name, services):
        return self.nodes[name].features(services) if name in self.nodes else ()

    async def add(self, timing, *, on="a", through=None, name="listen", **options):
        order = DutySet(
            Duty(name, ("x",), timing, **options), (self[on].member.did,), next(self._versions[name])
        )
        await self.network.write(through or on, order, key=key(FOUNDER))
        await asyncio.sleep(1)

    def then(self, at="a", **options):
        skill = Skill("python", "hash.py", self[at].member.services.blobs.put(b"hash"), 4)
        terms = {
            "pattern": "*.wav",
            "stays_here": False,
            "delete": "never",
            "batch_s": 300,
            "expire_s": 7 * DAY,
        }
        terms |= {"backlog_files": 10_000, "backlog_bytes": 2**30}
        return Then(encode(Work(skill, Limits())), **terms | options)

    def fleet(self, name):
        """What a host would see that had this node's replica."""
        member = self[name].member
        return Fleet(member.credentials, member.services.ledger, member.services.settings)

    def periods(self, read_at="a", now_s=None):
        orders = Orders(self.fleet(read_at))
        history = duty_journal.histories(orders, "listen", orders.nodes(["a"]))["listen", "a"]
        return periods(history, 0, math.inf, now_s or true_s())

    def coverage(self, **options):
        """The state, reason and minutes of each period."""
        return [(one.state, one.reason, round(one.due_s / MINUTE)) for one in self.periods(**options)]

    def results(self, read_at="a"):
        fleet = self.fleet(read_at)
        return list(duty_journal.findings(fleet, "listen", [fleet.member("a")], 0, math.inf))
