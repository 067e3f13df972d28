"""The fleet's condition, as far as the nodes in reach can tell it."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct

from agent_neo.housekeeping.clones import explain_clash
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.report import Report, report_of
from agent_neo.metabolism.settings import REMOTE
from agent_neo.runtime.limits import MIB
from neoctl.absence import LastWord, absence_of, last_words
from neoctl.clocks import ClockStatus
from neoctl.printing import count_of, print_table, say, timestamp
from neoctl.session import Session


class DutyStatus(Struct):
    name: str
    last_success: str | None
    stall: str | None
    backlog_files: int
    backlog_bytes: int
    shed_files: int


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
    asleep_until: str | None
    last_reached: str | None  # by this host, if it is out of reach now
    battery_days: float | None
    disk_days: float | None
    duties: list[DutyStatus]


class FleetStatus(Struct):
    nodes: list[NodeStatus]
    #: The nodes in reach, in groups that only this host joins. More than one is a split.
    sides: list[list[str]]
    #: Groups out of reach that were linked among themselves when last heard, and so may still be at work.
    cut_off: list[list[str]]


def status_of(
    session: Session, node: Member, word: LastWord | None, clone_serials: Iterable[str] = ()
) -> NodeStatus:
    mesh = session.mesh
    report = word.report if word else Report("conserving")
    is_here = bool(word and node.did in mesh.reachable and not (report.rhythm and report.rhythm.halt))
    state: str = report.state
    reason, links, until_ms = report.reason, [], None
    if is_here:
        links = sorted(map(mesh.membership.name_of, mesh.chart.links_of(node.did)))
    else:
        state, reason, until_ms = _absent(session, node, report)
    faults = list(report.faults)
    quarantine = session.ledger.standing.forks.describe(mesh.membership).get(node.did)
    if quarantine and state not in ("overdue", "stalled"):
        state, reason = "stalled", quarantine
    elif quarantine and quarantine not in reason:
        faults.append(f"{quarantine}.")
    for serial in clone_serials:
        if state == "overdue":
            state, reason = "stalled", explain_clash(node.name, serial)
        else:
            faults.append(f"Besides it, {explain_clash(node.name, serial)}.")
    if not report.is_clock_set:
        faults.append("Its clock has not been set. The times on its records are corrected once it is.")
    duties = [
        DutyStatus(
            d.name, _shown(d.last_ok_ms), d.stall or None, d.backlog_files, d.backlog_bytes, d.shed_files
        )
        for d in report.duties
    ]
    return NodeStatus(
        *(node.name, node.did, state, reason),
        battery_pct=report.battery_pct,
        temp_c=report.temp_c,
        release=report.release or None,
        links=links,
        faults=tuple(faults),
        can=report.can,
        duplicates=report.duplicates,
        dropped=report.dropped,
        clock=session.clocks.status_of(node.did),
        asleep_until=_shown(until_ms),
        last_reached=_shown(word.time_ms) if word and not is_here else None,
        battery_days=report.battery_days,
        disk_days=report.disk_days,
        duties=duties,
    )


def _absent(session: Session, node: Member, report: Report) -> tuple[str, str, int | None]:
    """Its state, the reason, and when it will be back."""
    absence = absence_of(report, session.clock.wall_ms())
    if absence and absence.is_planned:
        if report.state == "stalled":  # sleep does not mend that
            return "stalled", f"{report.reason}; {absence.reason}", absence.until_ms
        return "asleep", absence.reason, absence.until_ms
    if session.settings.get(REMOTE, node):
        last = f"; it was stalled: {report.reason}" if report.state == "stalled" else ""
        return "remote", f"reached by visits only{last}", None
    reason = session.why_unreached(node.did)
    if absence:
        unwitnessed = "" if session.mesh.reachable else ", and no node is in reach to tell of it"
        reason = f"{absence.reason}{unwitnessed}; {reason}"
    return "overdue", reason, None


def _backlog(duty: DutyStatus) -> str | None:
    return (
        f"{count_of(duty.backlog_files, 'file')}, {duty.backlog_bytes / MIB:,.1f} MiB"
        if duty.backlog_files
        else None
    )


def _shown(time_ms: int | None) -> str | None:
    return None if time_ms is None else timestamp(time_ms)


def fleet_status(session: Session) -> FleetStatus:
    mesh, clone_serials = session.mesh, defaultdict[str, set[str]](set)
    reports = filter(None, (report_of(mesh, node) for node in mesh.reachable))
    for node, serial in chain(session.clashes.current(), *(report.clashes for report in reports)):
        clone_serials[node].add(serial)
    words = last_words(session.fleet.folder, mesh, session.clock.wall_ms())
    nodes = [status_of(session, n, words.get(n.did), clone_serials[n.did]) for n in mesh.membership.nodes()]

    def named(sides: Iterable[set[str]]) -> list[list[str]]:
        return [[node.name for node in nodes if node.did in side] for side in sides]

    lost = mesh.chart.sides(
        node
        for node in mesh.statuses.heard.keys() - mesh.reachable
        if node in words and not words[node].report.rhythm
    )
    return FleetStatus(nodes, named(mesh.chart.sides(mesh.reachable)), named(s for s in lost if len(s) > 1))


def print_status(status: FleetStatus) -> None:
    nodes = status.nodes

    def reading(value: float | None, unit: str) -> str | None:
        return None if value is None else f"{value:.0f}{unit}"

    def lasting(days: float | None) -> str | None:
        return None if days is None else f"{days:,.{1 if days < 10 else 0}f} days"

    print_table(
        (
            "NODE",
            "STATE",
            "BATTERY",
            "LASTS",
            "DISK",
            "HEAT",
            "LINKS",
            "DUPLICATES",
            "CLOCK",
            "RELEASE",
            "REASON",
        ),
        (
            (
                n.name,
                n.state,
                reading(n.battery_pct, "%"),
                lasting(n.battery_days),
                lasting(n.disk_days),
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
    if duties := [
        (n.name, d.name, d.last_success, _backlog(d), d.shed_files or None) for n in nodes for d in n.duties
    ]:
        print()
        print_table(("NODE", "DUTY", "LAST SUCCESS", "BACKLOG", "SHED"), duties)
    for node in nodes:
        for fault in node.faults:
            say(f"{node.name}: {fault}")
        if node.last_reached and node.state in ("overdue", "remote"):
            say(f"{node.name}: Its figures are from {node.last_reached}.")
    if len(status.sides) > 1:
        sides = " | ".join(map(", ".join, status.sides))
        say(f"The fleet is split into {len(status.sides)} sides, which only this host joins: {sides}.")
    for side in status.cut_off:
        say(f"The fleet may be split: {', '.join(side)} were linked to each other when last heard.")
