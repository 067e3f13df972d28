"""Plans a rollout: its waves and its patches."""

import tempfile
from collections import Counter
from collections.abc import Sequence

from agent_neo.carrying.cargo import Cargo, whole_size
from agent_neo.jobs.reputation import EqualReputation
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.report import Report
from agent_neo.metabolism.settings import REMOTE
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import PATCHES_MAX
from agent_neo.update.records import Patch
from agent_neo.update.release import FILES, Release
from agent_neo.update.rollouts import Rollout, plan_waves
from agent_neo.update.settings import CANARY
from neoctl.absence import last_words
from neoctl.fleet import Fleet
from neoctl.printing import say
from neoctl.releases.diffing import make_patch
from neoctl.releases.store import ReleaseStore
from neoctl.session import Session

CANARIES_MAX = 3
GUESSED_BASES = 3

Reports = dict[str, Report]


def last_reports(session: Session) -> Reports:
    words = last_words(session.fleet.folder, session.mesh, session.clock.wall_ms())
    return {node: word.report for node, word in words.items()}


def choose_waves(
    fleet: Fleet, release: Release, named: Sequence[str], reports: Reports
) -> tuple[tuple[str, ...], ...]:
    """Those least missed go first: in each wave, nodes in good shape before those that are hard to reach."""
    reputation = EqualReputation()

    def fitness(node: Member) -> tuple[object, ...]:
        report = reports.get(node.did) or Report("stalled")
        battery_pct = 100 if report.battery_pct is None else report.battery_pct
        is_remote = fleet.settings.get(REMOTE, node)
        return is_remote, report.state != "active", -reputation.standing(node.did), -battery_pct, node.name

    def is_suited(node: Member) -> bool:
        machine = (
            reports[node.did].can[0].partition(" ")[0]
            if node.did in reports and reports[node.did].can
            else ""
        )
        return not machine or release.runs_on(f"{machine}-{release.platform.rpartition('-')[2]}")

    own = sorted(fleet.own_nodes(), key=fitness)
    nodes, canaries = list(filter(is_suited, own)), list(dict.fromkeys(map(fleet.own_node, named)))
    if not own:
        raise NeoError("You have no nodes to update. Make one with `neoctl flash` or `neoctl enroll`.")
    if unsuited := [node.name for node in (canaries if nodes else own) if node not in nodes]:
        raise BadInput(
            f"{release.name} is for {release.platform}, and cannot run on {', '.join(unsuited)}. "
            "For nodes on this computer, build it with `--platform this`."
        )
    if len(nodes) < len(own):
        say(f"Left out, as another kind of machine: {', '.join(n.name for n in own if n not in nodes)}.")
    willing = [node for node in nodes if fleet.settings.get(CANARY, node) or len(nodes) == 1]
    if not (canaries := canaries or willing[: max(min(CANARIES_MAX, len(nodes) // 3), 1)]):
        raise BadInput(
            "Which node should try it first? Name one that is easy to reach, as in "
            f"`--canary {nodes[0].name}`, or opt some in with the setting `canary`."
        )
    return plan_waves([n.did for n in canaries], [n.did for n in nodes if n not in canaries])


def make_patches(
    session: Session, release: Release, nodes: Sequence[str], reports: Reports, earlier: Sequence[Rollout]
) -> tuple[Patch, ...]:
    """From each release that a node runs or may fall back to, and a whole one only if some node needs it."""
    store, known = ReleaseStore(session.fleet.folder), _known_patches(session, release, earlier)
    held = {one.name: one.cid for one in store.releases()}
    if release.cid not in held.values():
        if known:
            return tuple(known.values())[:PATCHES_MAX]
        raise NeoError(f"This host does not have {release.name}. Build it here, with `neoctl release build`.")
    running = Counter(held.get(reports[node].release, "") for node in nodes if node in reports)
    bases = [cid for cid, _ in running.most_common()]
    if earlier and earlier[0].state_for(earlier[0].owner) != "done":  # its nodes may be on either side of it
        bases += [earlier[0].plan.release.cid, *(patch.base for patch in earlier[0].plan.patches)]
    if any(node not in reports for node in nodes):
        bases += [cid for cid in held.values() if cid != release.cid][-GUESSED_BASES:] or [""]
    bases = [cid for cid in dict.fromkeys(bases) if cid != release.cid and cid in ("", *held.values())]
    if len(bases) > PATCHES_MAX:
        bases = list(dict.fromkeys([*bases[: PATCHES_MAX - 1], ""]))
    patches = tuple(known.get(base) or _make(session, store, base, release) for base in bases)
    cargo, own = Cargo(session.fleet.folder), (one for one in earlier if one.owner == session.fleet.me.owner)
    cargo.drop({patch.cid for one in own for patch in one.plan.patches} - {patch.cid for patch in patches})
    cargo.hold(patch.cid for patch in patches)
    return patches


def _known_patches(session: Session, release: Release, earlier: Sequence[Rollout]) -> dict[str, Patch]:
    same = (p for one in earlier if one.plan.release.cid == release.cid for p in one.plan.patches)
    is_built_here = ReleaseStore(session.fleet.folder).folder_of(release.cid).exists()
    return {p.base: p for p in same if not is_built_here or whole_size(session.blobs, p.cid) is not None}


def _make(session: Session, store: ReleaseStore, base: str, release: Release) -> Patch:
    if not base:
        say("Compressing the whole release, for nodes that run none which this host has.")
    with tempfile.TemporaryFile() as patch:
        patch.writelines(
            make_patch(store.folder_of(base) / FILES if base else None, store.folder_of(release.cid) / FILES)
        )
        size_bytes = patch.tell()
        patch.seek(0)
        return Patch(base, session.blobs.put_stream(patch), size_bytes)
