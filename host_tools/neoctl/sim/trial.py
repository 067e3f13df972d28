"""One seeded run: a field of nodes, the work and the faults that befall it, and the verdict."""

import asyncio
import base64
import math
import random
import zlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

from agent_neo.feature import Feature, Services
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.timekeeping import Timekeeper
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.record import Ref
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.readings import Reading
from agent_neo.proposals.queue import Proposed
from agent_neo.runtime.scheduler import Chore
from neoctl.sim import radio
from neoctl.sim.members import FOUNDER, Member, enrolments
from neoctl.sim.scenario import Findings, Scenario
from neoctl.sim.survey import Survey
from neoctl.sim.work import Work

# Nodes stand near the points of a grid, each within range of about ten others.
SCATTER, RANGE = 0.3, 1.9
MAINS_SHARE = 0.1
JOINING_S = 60.0
READ_EVERY_S = 240.0
OUTAGE_S_MIN, OUTAGE_SHARE = 60.0, 0.25  # of the run
SETTLING_S_MAX = 1800.0
TEXT_BYTES = 150  # 200 characters
JOB_INPUTS = 16


class Trial:
    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario = scenario
        self._draw = draw = random.Random(scenario.seed)
        self._radio = radio.Radio(random.Random(draw.random()))
        self._run_s = scenario.days * 86_400
        self._acknowledged: list[Ref] = []
        self._jobs: list[tuple[Member, str, list[bytes]]] = []
        self._work: dict[str, Work] = {}
        self._faults: set[str] = set()
        self._duplicates = self._fingerprint = 0
        self._is_recording = False

        names = [f"node-{number}" for number in range(1, scenario.nodes + 1)]
        briefing = enrolments(dict.fromkeys(names, ("node", FOUNDER)))
        self._nodes = [
            Member(n, "node", folder, self._radio, briefing, draw.random() < MAINS_SHARE) for n in names
        ]
        for node in self._nodes:
            node.features = partial(self._features, node)
        self._survey = Survey(self._nodes[len(names) - scenario.solar :], random.Random(scenario.seed))
        self._steady = self._nodes[: len(names) - scenario.solar]
        self._places = self._lay_out()
        self._radio.taps.append(self._fold_in)

    async def run(self) -> Findings:
        scenario, draw = self._scenario, self._draw
        await asyncio.gather(*(self._at(draw.uniform(0, 5), partial(_start, node)) for node in self._steady))
        self._survey.begin(self._steady[0])
        await asyncio.sleep(JOINING_S)
        joining_bytes, self._is_recording = self._radio.sent_bytes, True
        self._duplicates = -sum(node.services.mesh.duplicates for node in self._nodes)
        events = [self._propose] * scenario.records + [self._submit] * scenario.jobs
        events += [self._partition] * scenario.partitions + [self._jump] * scenario.clock_jumps
        events += [partial(self._go_down, Member.stop)] * scenario.sleeps
        events += [partial(self._go_down, Member.lose_power)] * scenario.crashes
        happenings = [self._at(draw.uniform(0, self._run_s), event) for event in events]
        await asyncio.gather(asyncio.sleep(self._run_s), *happenings)
        self._is_recording, settled_after_s = False, None
        await self._survey.bring_in()
        for waited_s in range(0, round(SETTLING_S_MAX), 5):
            if self._has_converged():
                settled_after_s = waited_s
                break
            await asyncio.sleep(5)
        findings = self._findings(joining_bytes, settled_after_s)
        self._survey.end()
        for node in self._nodes:
            node.services.scheduler.is_closed = True  # or each would mend the mesh as the others go
        await asyncio.gather(*(node.lose_power() for node in self._nodes))
        return findings

    def _lay_out(self) -> dict[str, tuple[float, float]]:
        draw, width = self._draw, math.ceil(math.sqrt(len(self._nodes)))
        grid = {divmod(number, width): node.did for number, node in enumerate(self._nodes)}
        places = {
            did: (x + draw.uniform(-SCATTER, SCATTER), y + draw.uniform(-SCATTER, SCATTER))
            for (x, y), did in grid.items()
        }
        for ((x, y), one), dx, dy in product(grid.items(), range(-2, 3), range(-2, 3)):
            other = grid.get((x + dx, y + dy))
            if other and one < other and (distance := math.dist(places[one], places[other])) <= RANGE:
                self._radio.connect(one, other, radio.Path(0.01 * distance**2, self._scenario.loss))
        return places

    def _features(self, node: Member, services: Services) -> Iterator[Feature]:
        def read_clock() -> ClockReading:
            return ClockReading(node.clock.wall_ms(), is_set=node.is_mains and not node.clock.error_ms)

        def read_sensor() -> None:
            if self._is_recording:
                self._record(node, Reading("temperature", round(self._draw.gauss(10, 3), 1)))

        if outpost := self._survey.outposts.get(node.did):
            yield from outpost.features(services)
        else:
            timekeeper = Timekeeper(services, read_clock)
            node.describe = lambda: {"is_clock_set": timekeeper.is_set, "clock": timekeeper.report()}
            services.mesh.watchers.append(node.report)
            yield timekeeper.feature()
        yield Feature(chores=[Chore("Reading the sensors", READ_EVERY_S, read_sensor)])
        self._work[node.did] = Work(services, outpost.metabolism if outpost else None)
        yield from self._work[node.did].features()

    def _fold_in(self, sender: Peer, receiver: Peer, frame: bytes) -> None:
        self._fingerprint = zlib.crc32(frame, self._fingerprint)

    # What happens.

    async def _at(self, delay_s: float, event: Callable[[], Awaitable[None]]) -> None:
        await asyncio.sleep(delay_s)
        await event()

    async def _someone(self) -> Member:
        while not (node := self._draw.choice(self._steady)).is_up:
            await asyncio.sleep(1)
        return node

    def _outage_s(self) -> float:
        return OUTAGE_S_MIN + self._draw.uniform(0, OUTAGE_SHARE * self._run_s)

    def _record(self, node: Member, body: Body) -> None:
        written = node.services.writer.append(body)
        written.add_done_callback(lambda _: self._acknowledged.append(written.result()))

    async def _propose(self) -> None:
        self._record(
            await self._someone(), Proposed(base64.b64encode(self._draw.randbytes(TEXT_BYTES)).decode())
        )

    async def _submit(self) -> None:
        node, inputs = await self._someone(), [self._draw.randbytes(64) for _ in range(JOB_INPUTS)]
        job, written = self._work[node.did].submit(inputs)
        written.add_done_callback(lambda _: self._jobs.append((node, job, inputs)))

    async def _partition(self) -> None:
        angle = self._draw.uniform(0, math.tau)
        order = sorted(self._places, key=lambda did: math.dist(self._places[did], _far_off(angle)))
        side = set(order[: max(round(len(order) * self._draw.uniform(0.2, 0.5)), 1)])
        self._radio.walls.append(wall := lambda one, other: (one in side) != (other in side))
        await asyncio.sleep(self._outage_s())
        self._radio.walls.remove(wall)

    async def _jump(self) -> None:
        (await self._someone()).clock.error_ms = round(self._draw.uniform(-1, 1) * 10**10)

    async def _go_down(self, how: Callable[[Member], Awaitable[None]]) -> None:
        node = await self._someone()
        self._faults.update(node.services.scheduler.faults)
        self._duplicates += node.services.mesh.duplicates
        await how(node)
        await asyncio.sleep(self._outage_s())
        node.start()

    # The verdict.

    def _copies(self) -> list[int]:
        """Of each acknowledged record, besides its author's. -1 if even that has gone."""
        counts = dict.fromkeys(self._acknowledged, 0)
        by_log = {ref.log: list[Ref]() for ref in counts}
        for ref in counts:
            by_log[ref.log].append(ref)
        for node in self._nodes:
            for log, held in node.services.ledger.store.logs.items():
                for ref in by_log.get(log, ()):
                    counts[ref] += ref.seq in held.spans
        return [count - 1 for count in counts.values()]

    def _lost(self) -> int:
        """A fleet record must be on every node, and a journal's on two."""
        others = len(self._nodes) - 1
        due = (others if ref.log.stream == "fleet" else min(others, 1) for ref in self._acknowledged)
        return sum(copies < wanted for copies, wanted in zip(self._copies(), due, strict=True))

    def _jobs_done(self) -> int:
        return sum(self._work[node.did].is_done(job, inputs) for node, job, inputs in self._jobs)

    def _has_converged(self) -> bool:
        meshes = [node.services.mesh for node in self._nodes]
        latest = [(mesh.did, mesh.statuses.heard[mesh.did].rank) for mesh in meshes]
        return (
            self._jobs_done() == len(self._jobs)
            and not self._lost()
            and all(len(mesh.reachable) == len(meshes) for mesh in meshes)
            and all(mesh.statuses.heard[did].rank == rank for mesh in meshes for did, rank in latest)
        )

    def _findings(self, joining_bytes: int, settled_after_s: float | None) -> Findings:
        meshes, deliveries = [node.services.mesh for node in self._nodes], sum(self._copies())
        faults = self._faults.union(*(node.services.scheduler.faults for node in self._nodes))
        outposts = self._survey.outposts.values()
        faults.update(*(one.faults for one in outposts))
        return Findings(
            converged=settled_after_s is not None,
            records_lost=self._lost(),
            bytes_per_delivery=round((self._radio.sent_bytes - joining_bytes) / max(deliveries, 1), 1),
            deliveries=deliveries,
            duplicates=self._duplicates + sum(mesh.duplicates for mesh in meshes),
            jobs_accepted=len(self._jobs),
            jobs_done=self._jobs_done(),
            duty_coverage=self._survey.coverage,
            halts=sum(one.boots - 1 - one.brownouts for one in outposts),
            brownouts=sum(one.brownouts for one in outposts),
            links_max=max(len(mesh.neighbours) for mesh in meshes),
            joining_bytes_per_node=joining_bytes // len(meshes),
            settled_after_s=settled_after_s,
            faults=sorted(faults),
            fingerprint=f"{self._fingerprint:08x}",
        )


async def _start(node: Member) -> None:
    node.start()


def _far_off(angle: float) -> tuple[float, float]:
    return 1e4 * math.cos(angle), 1e4 * math.sin(angle)
