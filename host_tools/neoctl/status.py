"""The fleet's condition, as far as the nodes in reach can tell it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from msgspec import Struct

from agent_neo.housekeeping.clones import explain_clash
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.report import Report, report_of
from neoctl.clocks import ClockStatus
from neoctl.printing import print_table, say
from neoctl.session import Session


class NodeStatus(Struct):
    name: str
    did: str
    state: str
    reason: str
    battery_pct: float | None  # for an overdue node, the last that its neighbours heard
    temp_c: float | None
    release: str | None
    links: list[str]
    faults: tuple[str, ...]
    can: tuple[str, ...]
    duplicates: int
    dropped: int
    clock: ClockStatus | None


class FleetStatus(Struct):
    nodes: list[NodeStatus]
    #: The nodes in reach, in groups that only this host joins. More than one is a split.
    sides: list[list[str]]
    #: Groups out of reach that were linked among themselves when last heard, and so may still be at work.
    cut_off: list[list[str]]


def status_of(session: Session, node: Member, clone_serials: Mapping[str, set[str]]) -> NodeStatus:
    mesh = session.mesh
    heard = report_of(mesh, node.did)
    report = heard or Report("conserving")
    state, reason, links = "overdue", session.why_unreached(node.did), []
    if heard and node.did in mesh.reachable:
        state, reason = heard.state, heard.reason
        links = sorted(map(mesh.membership.name_of, mesh.chart.links_of(node.did)))
    faults = list(report.faults)
    quarantine = session.ledger.standing.forks.describe(mesh.membership).get(node.did)
    if quarantine and state not in ("overdue", "stalled"):
        state, reason = "stalled", quarantine
    elif quarantine and quarantine not in reason:
        faults.append(f"{quarantine}.")
    for serial in clone_serials.get(node.did, ()):
        if state == "overdue":
            state, reason = "stalled", explain_clash(node.name, serial)
        else:
            faults.append(f"Besides it, {explain_clash(node.name, serial)}.")
    if not report.is_clock_set:
        faults.append("Its clock has not been set. The times on its records are corrected once it is.")
    readings = (report.battery_pct, report.temp_c, report.release or None)
    mesh_facts = (report.can, report.duplicates, report.dropped)
    clock = session.clocks.status_of(node.did)
    return NodeStatus(node.name, node.did, state, reason, *readings, links, tuple(faults), *mesh_facts, clock)


def fleet_status(session: Session) -> FleetStatus:
    mesh, clone_serials = session.mesh, defaultdict[str, set[str]](set)
    reports = filter(None, (report_of(mesh, node) for node in mesh.reachable))
    for node, serial in chain(session.clashes.current(), *(report.clashes for report in reports)):
        clone_serials[node].add(serial)
    nodes = [status_of(session, node, clone_serials) for node in mesh.membership.nodes()]

    def named(sides: Iterable[set[str]]) -> list[list[str]]:
        return [[node.name for node in nodes if node.did in side] for side in sides]

    lost = mesh.chart.sides(mesh.statuses.heard.keys() - mesh.reachable)
    return FleetStatus(nodes, named(mesh.chart.sides(mesh.reachable)), named(s for s in lost if len(s) > 1))


def print_status(status: FleetStatus) -> None:
    nodes = status.nodes

    def reading(value: float | None, unit: str) -> str | None:
        return None if value is None else f"{value:.0f}{unit}"

    print_table(
        ("NODE", "STATE", "BATTERY", "HEAT", "LINKS", "DUPLICATES", "CLOCK", "RELEASE", "REASON"),
        (
            (
                n.name,
                n.state,
                reading(n.battery_pct, "%"),
                reading(n.temp_c, " °C"),
                len(n.links),
                n.duplicates,
                n.clock,
                n.release,
                n.reason,
            )
            for n in nodes
        ),
    )
    for node in nodes:
        for fault in node.faults:
            say(f"{node.name}: {fault}")
    if len(status.sides) > 1:
        sides = " | ".join(map(", ".join, status.sides))
        say(f"The fleet is split into {len(status.sides)} sides, which only this host joins: {sides}.")
    for side in status.cut_off:
        say(f"The fleet may be split: {', '.join(side)} were linked to each other when last heard.")
