"""Which rollout a node follows: its owner's, or another owner's that its own has accepted."""

from collections.abc import Iterator, Sequence

from agent_neo.ledger.membership import Member, Membership
from agent_neo.proposals.queue import ProposalQueue, Proposed
from agent_neo.update.rollouts import Rollout


def followed(rollouts: Sequence[Rollout], owner: str, proposals: ProposalQueue) -> Rollout | None:
    """`rollouts` are newest first."""
    allowed = permitted(rollouts, owner, proposals)
    latest_own = [rollout for rollout in allowed if rollout.owner == owner][:1]
    rivals = latest_own + [rollout for rollout in allowed if rollout.owner != owner]
    return max(rivals, key=lambda one: (one.is_live_for(owner), one.plan.release.number), default=None)


def permitted(rollouts: Sequence[Rollout], owner: str, proposals: ProposalQueue) -> list[Rollout]:
    def is_accepted(rollout: Rollout) -> bool:
        asked = proposals.about(owner, _subject(rollout))
        return asked is not None and asked.status in ("accepted", "done")

    return [rollout for rollout in rollouts if rollout.owner == owner or is_accepted(rollout)]


def unasked(rollouts: Sequence[Rollout], node: Member, proposals: ProposalQueue) -> Iterator[Rollout]:
    """Each other owner's latest, once it has been through all its own waves."""
    latest = {rollout.owner: rollout for rollout in reversed(rollouts) if rollout.owner != node.owner}
    for rollout in latest.values():
        is_proven = rollout.is_through and rollout.is_live_for(node.owner)
        if is_proven and not proposals.about(node.owner, _subject(rollout)):
            yield rollout


def question(rollout: Rollout, release_name: str, node: Member, membership: Membership) -> Proposed:
    healthy = sum(rollout.is_healthy(n) for wave in rollout.plan.waves for n in wave)
    return Proposed(
        f"Update {membership.name_of(node.owner)}'s nodes to release {release_name}? The fleet's maintainers "
        f"signed it, and it is healthy on {healthy} of {membership.name_of(rollout.owner)}'s.",
        _subject(rollout),
    )


def _subject(rollout: Rollout) -> str:
    return f"rollout {rollout.id}"
