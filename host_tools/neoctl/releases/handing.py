"""Hands a rollout's patches to one node of each site in reach. The nodes do the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

from agent_neo.carrying.cargo import whole_size
from agent_neo.metabolism.report import report_of
from agent_neo.update.records import Patch
from agent_neo.update.rollouts import Rollout
from agent_neo.update.sources import Sources
from agent_neo.update.supply import Offered, bits, reports_on
from neoctl.releases.rolling import last_reports
from neoctl.releases.store import ReleaseStore
from neoctl.session import Session

HEARING_S = 10.0  # for the nodes to say that they follow a new rollout
PATIENCE_S = 20.0  # for a node to start fetching, or to ask for the next block
SLOW_LINK_PATIENCE_S = 300.0


@dataclass
class Handed:
    patches: list[Patch] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


async def hand_over(session: Session, rollout: Rollout) -> Handed:
    mesh, handed = session.mesh, Handed()

    updates = partial(reports_on, rollout, mesh)

    def cost(node: str) -> tuple[bool, bool, int]:
        return mesh.neighbours[node].is_metered, node not in relaying, rollout.wave_of(node)

    if not rollout.is_live_for(session.fleet.me.owner) or rollout.owner != session.fleet.me.owner:
        return handed
    doors = [node for node in mesh.own_nodes_in_reach() if node in mesh.neighbours]
    await mesh.until(lambda: mesh.reachable.intersection(doors) <= updates().keys(), HEARING_S)
    due, served = _patches_due(session, rollout), set[str]()
    relaying = {node for node, report in updates().items() if report.relays}
    for door in sorted(filter(mesh.neighbours.__contains__, doors), key=cost):
        if door in served:
            continue
        known = updates()
        served.update(site := Sources(door, mesh.chart, known).site)
        # Also what it will fetch from the next site, since ours would be a second copy.
        around = {*site, *(other for node in site for other in mesh.chart.links_of(node))}
        if not (lacking := due & ~_union(known[node].holds for node in around & known.keys())):
            continue
        if await _give(session, door, Offered(rollout.id, lacking)):
            handed.patches += [rollout.plan.patches[place] for place in bits(lacking)]
        else:
            report = updates().get(door)
            why = f": {report.reason}" if report and report.reason else ""
            handed.problems.append(f"{mesh.membership.name_of(door)} has not taken the patches{why}.")
    return handed


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _patches_due(session: Session, rollout: Rollout) -> int:
    """Those that we hold, less the whole release if no node is known to need it."""
    due, reports = 0, last_reports(session)
    names = {one.cid: one.name for one in ReleaseStore(session.fleet.folder).releases()}
    patched = {names.get(patch.base) for patch in rollout.plan.patches} | {rollout.plan.release.name}
    waiting = [n for wave in rollout.plan.waves for n in wave if n not in rollout.verdicts]
    runs = {reports[node].release if node in reports else None for node in waiting}
    asked = _union([r.update.needs for r in reports.values() if r.update and r.update.rollout == rollout.id])
    for place, patch in enumerate(rollout.plan.patches):
        if patch.base:
            is_due = bool(runs & {None, names.get(patch.base)})
        else:
            is_due = bool(runs - patched - {None}) or (None in runs and len(rollout.plan.patches) == 1)
        is_held = whole_size(session.blobs, patch.cid) is not None
        due |= (is_held and (is_due or bool(asked >> place & 1))) << place
    return due


async def _give(session: Session, node: str, offer: Offered) -> bool:
    """Waits for as long as the node keeps asking."""
    mesh, clock = session.mesh, session.clock

    def has_them() -> bool:
        report = report_of(mesh, node)
        return bool(report and report.update and report.update.holds & offer.patches == offer.patches)

    sent_bytes, moved_s, offered_on = 0, clock.now_s(), None
    while not has_them():
        link = mesh.neighbours.get(node)
        if link and link.sent_bytes > sent_bytes + 1024:
            sent_bytes, moved_s = link.sent_bytes, clock.now_s()
        is_sending = link is not None and (link.backlog_bytes > 0 or not link.flow.is_open)
        if clock.now_s() - moved_s > (SLOW_LINK_PATIENCE_S if is_sending else PATIENCE_S):
            return False
        if link is None:
            mesh.retry_now()
        elif link is not offered_on:
            sent_bytes, offered_on = link.sent_bytes, link
            mesh.send(node, offer)
        await mesh.until(has_them, 2.0)
    return True
