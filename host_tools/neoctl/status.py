"""The fleet's condition, as far as the nodes in reach can tell it."""

from msgspec import Struct

from agent_neo.ledger.membership import Member
from agent_neo.metabolism.report import Report, report_of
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


def status_of(session: Session, node: Member) -> NodeStatus:
    mesh = session.mesh
    heard = report_of(mesh, node.did)
    report = heard or Report("conserving")
    state, reason, links = "overdue", session.why_unreached(node.did), []
    if heard and node.did in mesh.router.reachable:
        state, reason = heard.state, heard.reason
        links = sorted(map(mesh.membership.name_of, mesh.router.statuses[node.did].status.links))
    readings = (report.battery_pct, report.temp_c, report.release or None)
    return NodeStatus(node.name, node.did, state, reason, *readings, links, report.faults)


def fleet_status(session: Session) -> list[NodeStatus]:
    return [status_of(session, node) for node in session.mesh.membership.nodes()]


def print_status(nodes: list[NodeStatus]) -> None:
    def reading(value: float | None, unit: str) -> str | None:
        return None if value is None else f"{value:.0f}{unit}"

    print_table(
        ("NODE", "STATE", "BATTERY", "HEAT", "LINKS", "RELEASE", "REASON"),
        (
            (
                n.name,
                n.state,
                reading(n.battery_pct, "%"),
                reading(n.temp_c, " °C"),
                len(n.links),
                n.release,
                n.reason,
            )
            for n in nodes
        ),
    )
    for node in nodes:
        for fault in node.faults:
            say(f"{node.name}: {fault}")
