"""Real timekeepers and meshes, in a row, on a virtual clock."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial, wraps
from itertools import pairwise

from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.records import Incident
from agent_neo.housekeeping.time_witnesses import TRUST_CLOCK
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.mesh import joining, link
from agent_neo.mesh.router import Router
from agent_neo.metabolism.report import Report
from agent_neo.runtime.codec import encode
from neoctl.clocks import Clocks
from neoctl.records import Choice, chosen_rows
from neoctl.sim.loop import run_virtually
from neoctl.sim.members import FOUNDER, START_MS, Member, enrolments
from neoctl.sim.radio import Path, Radio

DAY_S = 86_400
DAY_MS = DAY_S * 1000


def virtually(test):
    @wraps(test)
    def run(**fixtures):
        run_virtually(1, test(**fixtures))

    return run


class Row:
    """Each node is in range of the next. Those in `ntp` claim to be synchronised, wrong by so many ms."""

    def __init__(self, folder, names, ntp=(), foreign=""):
        self.radio, self.keepers, self.reports = Radio(random.Random(1)), {}, Counter()
        self.ntp = dict(ntp)
        roles = {"bob": ("owner", FOUNDER), "laptop": ("host", FOUNDER)}
        briefing = enrolments(roles | {n: ("node", "bob" if n in foreign else FOUNDER) for n in names})
        self.nodes = {name: Member(name, "node", folder, self.radio, briefing) for name in names}
        self.host = Member("laptop", "host", folder, self.radio, briefing)
        for one, other in pairwise(self.nodes.values()):
            self.radio.connect(one.did, other.did, Path(0.05))
        for name, node in self.nodes.items():
            node.clock.error_ms = self.ntp.get(name, -1000 * DAY_MS)
            node.features = partial(self._features, node)

    def _features(self, node, services):
        keeper = Timekeeper(services, lambda: ClockReading(node.clock.wall_ms(), node.name in self.ntp))
        self.keepers[node.name], told = keeper, []

        def publish():
            report = Report("active", is_clock_set=keeper.is_set, clock=keeper.report())
            if told != [report]:
                told[:] = [report]
                self.reports[node.name] += 1
                services.mesh.statuses.publish(encode(report))

        services.mesh.watchers.append(publish)
        return [keeper.feature()]

    async def start(self, names=None):
        for name in names or self.nodes:
            self.nodes[name].start()
        await asyncio.sleep(120)

    @asynccontextmanager
    async def visit(self, name, error_ms=0):
        host = self.host
        self.radio.paths[host.did] = {self.nodes[name].did: Path(0.05)}
        host.start()
        clocks = Clocks(host.services, lambda: ClockReading(host.clock.wall_ms() + error_ms, True))
        await joining.find_nodes(host.services.mesh)
        await clocks.tell()
        yield clocks
        await host.stop()

    def sources(self):
        return {name: keeper.report().source for name, keeper in self.keepers.items()}

    def off_ms(self, name):
        truth_ms = START_MS + asyncio.get_running_loop().time() * 1000
        return self.keepers[name].stamp().time_ms - truth_ms

    async def __aenter__(self):
        return self

    async def __aexit__(self, *failure):
        for node in self.nodes.values():
            if node.is_up:
                assert not node.services.scheduler.faults
                await node.stop()


@virtually
async def test_time_reaches_a_chain_behind_a_liar(tmp_path):
    async with Row(tmp_path, "abxcde", ntp={"a": 0, "b": 0, "x": DAY_MS}) as row:
        await row.start()
        for name in "cde":
            assert row.sources()[name] == "peers"
            assert abs(row.off_ms(name)) <= row.keepers[name].estimate().error_ms < 2000
        assert "Its clock is ahead of that of a, b" in row.nodes["x"].services.faults()[0]


@virtually
async def test_lone_liar_sets_no_clock_and_corrects_no_record_however_many_hear_it(tmp_path):
    async with Row(tmp_path, "xabc", ntp={"x": DAY_MS}) as row:
        await row.start()
        await row.nodes["c"].services.writer.append(Incident("a test"))
        await asyncio.sleep(600)
        assert row.sources() == {"x": "network"} | dict.fromkeys("abc", "unconfirmed")
        assert abs(row.off_ms("c") + 1000 * DAY_MS) < 2
        rows = list(chosen_rows(row.nodes["c"].services.ledger, Choice(frozenset([row.nodes["c"].did]))))
        assert {(r.kind, r.clock) for r in rows} == {("ledger.incident", "unset"), ("clock.guess", "unset")}


@virtually
async def test_another_owners_nodes_count_as_one_witness(tmp_path):
    async with Row(tmp_path, "xyab", ntp={"x": 0, "y": 0, "b": 0}, foreign="xy") as row:
        await row.start("xya")
        assert row.sources()["a"] == "unconfirmed"
        await row.start("b")
        assert row.sources()["a"] == "peers"


@virtually
async def test_witnesses_may_be_met_one_at_a_time(tmp_path):
    async with Row(tmp_path, "abc", ntp={"a": 0, "c": 0}) as row:
        await row.start("ab")
        await row.nodes["a"].stop()
        await row.start("c")
        assert row.keepers["b"].report().by == ("a", "c")
        assert row.keepers["b"].is_set


@virtually
async def test_node_sets_the_rest_alone_if_its_owner_trusts_it_but_not_on_its_own_word(tmp_path):
    async with Row(tmp_path, "abc", ntp={"a": 0}) as row:
        await row.start()
        a = row.nodes["a"].services
        await a.writer.append(a.settings.change(TRUST_CLOCK, a.mesh.member, "true"))
        await asyncio.sleep(10)
        assert row.sources()["b"] == "unconfirmed"

        row.radio.paths[row.host.did] = {a.mesh.did: Path()}
        row.host.start()
        host = row.host.services
        await host.writer.append(host.settings.change(TRUST_CLOCK, a.mesh.member, "true"))
        await asyncio.sleep(10)
        await row.host.stop()
        assert row.sources() == {"a": "network", "b": "peers", "c": "peers"}


@virtually
async def test_host_sets_a_whole_chain_which_then_sets_a_node_that_restarts(tmp_path):
    async with Row(tmp_path, "abcd") as row:
        await row.start()
        async with row.visit("a"):
            assert set(row.sources().values()) == {"host"}
        await row.nodes["d"].stop()
        await row.start("d")
        assert row.sources()["d"] == "peers"
        assert abs(row.off_ms("d")) < 100


@virtually
async def test_overruling_a_wrong_time_corrects_the_early_records_again(tmp_path):
    async with Row(tmp_path, "ab") as row:
        await row.start()
        await row.nodes["b"].services.writer.append(Incident("a test"))
        async with row.visit("a", error_ms=DAY_MS):
            pass
        async with row.visit("a") as clocks:
            assert abs(clocks.status_of(row.nodes["a"].did).host_ahead_s + DAY_S) < 1
            assert abs(row.off_ms("a") - DAY_MS) < 100
            await clocks.compare([node.did for node in row.nodes.values()], overrule=True)
        assert max(abs(row.off_ms(name)) for name in "ab") < 100
        rows = chosen_rows(row.nodes["b"].services.ledger, Choice())
        (early,) = (record for record in rows if record.kind == "ledger.incident")
        assert (early.clock, early.time[:16]) == ("corrected", "2027-01-15T08:02")


@virtually
async def test_idle_fleet_stays_sure_for_a_few_bytes_and_statuses(tmp_path, monkeypatch):
    monkeypatch.setattr(link, "PING_AFTER_S", 3600.0)  # or pings would take most of the test's time
    sent, send = Counter(), Router.send
    monkeypatch.setattr(Router, "send", lambda *args: sent.update([args[2].kind]) or send(*args))
    async with Row(tmp_path, "abcde", ntp={"a": 0, "b": 0}) as row:
        await row.start()
        sent.clear()
        row.reports.clear()
        for _ in range(3 * 24):
            await asyncio.sleep(3600)
            for node in row.nodes.values():
                node.services.mesh.changed()
        assert 0 < sent["clock.wanted"] <= 3 * 5 * 4
        assert not row.reports
        assert all(keeper.estimate().error_ms < 20_000 for keeper in row.keepers.values())
