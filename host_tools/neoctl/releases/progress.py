"""A rollout as a person should see it."""

from msgspec import Struct

from agent_neo.ledger.membership import Member
from agent_neo.metabolism.report import Report
from agent_neo.runtime.limits import MIB
from agent_neo.update.records import Vitals
from agent_neo.update.rollouts import SILENT, Rollout, State
from neoctl.absence import absence_of
from neoctl.clocks import duration
from neoctl.printing import count_of, plain, print_table, timestamp
from neoctl.releases.rolling import last_reports
from neoctl.session import Session


class NodeProgress(Struct):
    name: str
    wave: int | None  # from 0, the canaries; None for one that follows after all waves
    state: str
    reason: str
    release: str | None
    before: Vitals | None
    after: Vitals | None


class Progress(Struct):
    id: str
    release: str
    state: State
    reason: str
    started: str
    soak_s: float
    open_wave: int | None
    nodes: list[NodeProgress]


def progress_of(session: Session, rollout: Rollout) -> Progress:
    membership, owner, plan = session.mesh.membership, session.fleet.me.owner, rollout.plan
    reports, nodes = last_reports(session), []
    for node in sorted(membership.nodes(), key=lambda node: rollout.wave_of(node.did)):
        report, verdict, wave = (
            reports.get(node.did),
            rollout.verdicts.get(node.did),
            rollout.wave_of(node.did),
        )
        nodes.append(
            NodeProgress(
                node.name,
                wave if wave < len(plan.waves) else None,
                *_standing(session, rollout, node, report),
                report.release if report else None,
                verdict.before if verdict else None,
                verdict.after if verdict else None,
            )
        )
    state = rollout.state_for(owner)
    causes = [
        f"{membership.name_of(node)} failed, because {why}"
        for node, why in rollout.failures.items()
        if rollout.wave_of(node) < len(plan.waves) or membership.same_owner(node, owner)
    ]
    reason = "" if rollout.is_live_for(owner) else "; ".join(causes[:3]) or "it was halted by hand"
    open_wave = rollout.open_wave if state == "running" and rollout.open_wave < len(plan.waves) else None
    return Progress(
        rollout.id,
        plan.release.name,
        state,
        reason,
        timestamp(rollout.started_ms),
        plan.soak_s,
        open_wave,
        nodes,
    )


def _standing(session: Session, rollout: Rollout, node: Member, report: Report | None) -> tuple[str, str]:
    runs_it = report is not None and report.release == rollout.plan.release.name
    update = report.update if report and report.update and report.update.rollout == rollout.id else None
    away = "" if node.did in session.mesh.reachable else _absence(session, node, report)
    state, trying = rollout.state_for(node.owner), rollout.trying.get(node.did)
    if why := rollout.failures.get(node.did):
        return "silent" if why == SILENT else "failed", why
    if state == "reverted" and (trying or runs_it):
        if not trying and not (update and update.step == "reverting"):
            return "healthy", "it ran this release before the rollout"
        return (
            ("reverting", away or (update.reason if update else "")) if runs_it or away else ("reverted", "")
        )
    if rollout.is_healthy(node.did):
        if runs_it or not update:
            return "healthy", ""
        return "failed" if update.step == "done" and update.reason else "healthy", update.reason
    if trying and (runs_it or away):
        left_s = (trying.time_ms - session.clock.wall_ms()) / 1000 + rollout.plan.soak_s
        soaking = f"{duration(left_s)} to go" if left_s > 0 else "its verdict is due"
        return "trying", away or (update and update.reason) or soaking
    if not rollout.is_live_for(node.owner):
        return "untouched", ""
    if update and not away:
        return "waiting" if update.step == "done" else update.step, update.reason
    if node.owner != rollout.owner and not update:
        return "waiting", f"for {session.mesh.membership.name_of(node.owner)} to accept it"
    return "waiting", away or "it has yet to hear of the rollout"


def _absence(session: Session, node: Member, report: Report | None) -> str:
    absence = absence_of(report, session.clock.wall_ms()) if report else None
    return absence.reason if absence else "not in reach"


def print_progress(progress: Progress) -> None:
    healthy = sum(node.state == "healthy" for node in progress.nodes)
    summary = progress.reason or f"healthy on {healthy} of {count_of(len(progress.nodes), 'node')}"
    print(plain(f"The rollout of {progress.release} is {progress.state}: {summary}."))
    print()
    print_table(
        ("NODE", "WAVE", "STATE", "RUNS", "NOTE"),
        (
            (
                n.name,
                "last" if n.wave is None else n.wave or "canary",
                n.state,
                n.release,
                n.reason or _changes(n),
            )
            for n in progress.nodes
        ),
    )


def _changes(node: NodeProgress) -> str:
    if not (node.before and node.after and node.state == "healthy"):
        return ""

    def figures(vitals: Vitals) -> dict[str, str]:
        due, kept = (sum(counts[place] for counts in vitals.duties.values()) for place in (0, 1))
        return {
            "errors": f"{vitals.errors:.0f}",
            "memory": f"{vitals.memory_bytes / MIB:.0f} MiB" if vitals.memory_bytes else "",
            "idle CPU": "" if vitals.idle_cpu is None else f"{vitals.idle_cpu:.1%}",
            "duties": f"{kept / due:.0%}" if due else "",
        }

    before, after = figures(node.before), figures(node.after)
    return ", ".join(
        f"{name} {now} (was {before[name]})" for name, now in after.items() if now and before[name]
    )
