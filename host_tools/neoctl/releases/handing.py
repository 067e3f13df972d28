"""Hands a rollout's patches to one node of each site in reach. The nodes do the rest."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import or_

from agent_neo.carrying.cargo import whole_size
from agent_neo.metabolism.report import UpdateReport, report_of
from agent_neo.update.lending import Lender
from agent_neo.update.rollouts import Rollout
from agent_neo.update.sources import Sources
from agent_neo.update.supply import Offered
from neoctl.releases.rolling import last_reports
from neoctl.releases.store import ReleaseStore
from neoctl.session import Session

PATIENCE_S = 20.0  # for a node to start fetching, or to ask for the next block
SLOW_LINK_PATIENCE_S = 300.0


async def hand_over(session: Session, rollout: Rollout, *, is_new: bool) -> list[str]:
    """Gives one node of each site in reach the patches that the site lacks. Returns what went wrong."""
    mesh, store, problems = session.mesh, ReleaseStore(session.fleet.folder), []
    mesh.transfer.release_block = Lender(lambda: [store.folder_of(rollout.plan.release.cid)]).block

    def updates() -> dict[str, UpdateReport]:
        reports = ((node, report_of(mesh, node)) for node in mesh.reachable)
        return {node: r.update for node, r in reports if r and r.update and r.update.rollout == rollout.id}

    own = set(mesh.own_nodes_in_reach())
    await mesh.until(lambda: not is_new or own & mesh.neighbours.keys() <= updates().keys(), PATIENCE_S)
    due = _patches_due(session, rollout)
    for site in _sites(session, updates()):
        holds = [updates()[node].holds for node in site if node in updates()]
        if lacking := due & ~_union(holds):
            doors = [node for node in site if node in mesh.neighbours and node in own]
            doors.sort(key=lambda node: (mesh.neighbours[node].is_metered, not _relays(updates(), node)))
            if not _is_served(session, site, updates(), lacking) and not await _give(
                session, doors[0], Offered(rollout.id, lacking)
            ):
                report = updates().get(doors[0])
                why = f": {report.reason}" if report and report.reason else ""
                problems.append(f"{mesh.membership.name_of(doors[0])} has not taken the patches{why}.")
    return problems


def _is_served(session: Session, site: list[str], updates: dict[str, UpdateReport], patches: int) -> bool:
    """Whether it will fetch them from another site, so that ours would be a second copy."""
    beside = (other for node in site for other in session.mesh.chart.links_of(node) if other in updates)
    return any(updates[other].holds & patches == patches for other in beside)


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _relays(updates: dict[str, UpdateReport], node: str) -> bool:
    return node in updates and updates[node].relays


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


def _sites(session: Session, updates: dict[str, UpdateReport]) -> Iterator[list[str]]:
    """Those with a node of ours that is linked to this host."""
    mesh, seen = session.mesh, set[str]()
    for node in mesh.own_nodes_in_reach():
        if node in mesh.neighbours and node not in seen:
            seen.update(site := Sources(node, mesh.chart, updates).site)
            yield site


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
