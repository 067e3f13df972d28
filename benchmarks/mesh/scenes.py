"""What is done to a running fleet, and the figures that come of it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from agent_neo.runtime.codec import encode
from benchmarks.mesh.fleet import Fleet
from benchmarks.mesh.tally import Message, Tally
from benchmarks.processes import CpuMeter

TAIL_S = 4.0  # after the last delivery, for the acknowledgements and notices that it still causes
FAULT_EVERY_S = 4.0  # slow enough for many grids to share two cores


@dataclass(frozen=True)
class Plan:
    warm_s: float = 8.0
    steady_s: float = 25.0
    sparse_s: float = 96.0
    settling_s: float = 32.0  # until the last heartbeat that traffic caused
    idle_s: float = 300.0  # a whole period of our slowest timer, the comparison of logs
    outage_s: float = 48.0  # every side gives a silent link up sooner
    reboot_s: float = 12.0
    patience_s: float = 120.0
    readings: int = 10_000


FULL = Plan()
QUICK = Plan(warm_s=4, steady_s=8, sparse_s=16, idle_s=30, outage_s=36, reboot_s=4)


@dataclass
class Findings:
    figures: dict[tuple[str, str], float] = field(default_factory=dict)  # by scene and quantity
    losses: list[str] = field(default_factory=list)
    checked: int = 0

    def note(self, scene: str, count: Tally, **figures: float) -> None:
        self.checked += count.delivered
        for quantity, value in {"delivered_pct": count.delivered_pct, **figures}.items():
            self.figures[scene, quantity] = value
        if count.missing:
            authors, nodes = (sorted(set(numbers)) for numbers in zip(*count.missing, strict=True))
            self.losses.append(
                f"{scene}: {len(count.missing):,} of {count.due:,} deliveries were not made, "
                f"from nodes {authors} to nodes {nodes}"
            )


def at_loss(scene: str, loss_pct: int) -> str:
    return f"{scene}, {loss_pct}% loss"


def steady(fleet: Fleet, plan: Plan, found: Findings, loss_pct: int) -> None:
    fleet.network.set_loss(loss_pct)
    _traffic(fleet, plan, found, at_loss("Steady", loss_pct), 1.0, plan.steady_s)


def sparse(fleet: Fleet, plan: Plan, found: Findings) -> None:
    _traffic(fleet, plan, found, "Sparse", len(fleet.grid.nodes), plan.sparse_s)


def idle(fleet: Fleet, plan: Plan, found: Findings) -> None:
    _warm_up(fleet, plan, found, "Idle")
    fleet.wait(plan.settling_s)
    began_s, before = time.monotonic(), fleet.network.sent_bytes()
    fleet.wait(plan.idle_s)
    rate = (fleet.network.sent_bytes() - before) / (time.monotonic() - began_s)
    found.figures["Idle", "bytes"] = rate / len(fleet.grid.nodes)


def partition(fleet: Fleet, plan: Plan) -> list[Message]:
    fleet.network.cut(fleet.grid.divide)
    messages = fleet.chat(FAULT_EVERY_S, plan.outage_s)
    fleet.network.cut([])
    return messages


def reboot(fleet: Fleet, plan: Plan) -> list[Message]:
    messages = _cut_power(fleet) + fleet.chat(FAULT_EVERY_S, plan.reboot_s)
    fleet.network.renew(fleet.grid.middle)
    fleet.network.cut([])
    fleet.start([fleet.grid.middle])
    return messages + fleet.chat(FAULT_EVERY_S, FAULT_EVERY_S)


def death(fleet: Fleet, plan: Plan) -> list[Message]:
    return _cut_power(fleet) + fleet.chat(FAULT_EVERY_S, plan.outage_s)


#: In the order in which one fleet can go through them.
FAULTS: dict[str, Callable[[Fleet, Plan], list[Message]]] = {
    "partition": partition,
    "reboot": reboot,
    "death": death,
}


def suffer(fleet: Fleet, plan: Plan, found: Findings, fault: str, loss_pct: int) -> None:
    fleet.network.set_loss(loss_pct)
    messages = FAULTS[fault](fleet, plan)
    ended_s = time.monotonic()
    count = fleet.await_delivery(messages, plan.patience_s)
    figures = {} if count.missing else {"recovery_s": max(count.last_arrival_s - ended_s, 0.0)}
    found.note(at_loss(fault.title(), loss_pct), count, **figures)


def catch_up(
    fleet: Fleet, plan: Plan, found: Findings, readings: Sequence[tuple[int, str, float]], loss_pct: int
) -> None:
    """Node 0 has been recording alone, a commit for each reading of its sensors. Then node 1 starts."""
    messages = []
    for _, together in groupby(readings[: plan.readings], itemgetter(0)):
        messages += fleet.publish(0, list(map(encode, together)))
    fleet.await_acceptance(0)
    fleet.network.set_loss(loss_pct)
    before = fleet.network.sent_bytes()
    fleet.start([1])
    count = fleet.await_delivery(messages, plan.patience_s)
    figures = {} if count.missing else {"bytes": fleet.network.sent_bytes() - before}
    found.note(at_loss("Catching up", loss_pct), count, **figures)


def _warm_up(fleet: Fleet, plan: Plan, found: Findings, scene: str) -> None:
    """So that trees have formed, and TCP has measured its links."""
    found.note(f"Warming up for {scene}", fleet.await_delivery(fleet.chat(1.0, plan.warm_s), plan.patience_s))


def _traffic(fleet: Fleet, plan: Plan, found: Findings, scene: str, every_s: float, for_s: float) -> None:
    _warm_up(fleet, plan, found, scene)
    fleet.wait(TAIL_S)
    before, cpu = fleet.network.sent_bytes(), CpuMeter(fleet.servers)
    count = fleet.await_delivery(fleet.chat(every_s, for_s), plan.patience_s)
    fleet.wait(TAIL_S)
    if not count.delivered:
        return found.note(scene, count)
    return found.note(
        scene,
        count,
        bytes=(fleet.network.sent_bytes() - before) / count.delivered,
        cpu_us=1e6 * cpu.spent_s() / count.delivered,
        median_ms=1e3 * count.delay_s(0.5),
        tail_ms=1e3 * count.delay_s(0.99),
    )


def _cut_power(fleet: Fleet) -> list[Message]:
    """In the midst of traffic. Its links go first, so that its kernel cannot close its connections."""
    messages, victim = fleet.chat(1.0, 1.0), fleet.grid.middle
    fleet.await_acceptance(victim)
    fleet.network.cut(fleet.grid.links_of(victim))
    fleet.kill(victim)
    return messages
