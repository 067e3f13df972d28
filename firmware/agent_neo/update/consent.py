"""Which rollout a node follows: its owner's, or another owner's that its own has accepted."""

from collections.abc import Iterator, Sequence

from agent_neo.ledger.membership import Member, Membership
from agent_neo.proposals.queue import ProposalQueue, Proposed
from agent_neo.update.rollouts import Rollout


def followed(rollouts: Sequence[Rollout], owner: str, proposals: ProposalQueue) -> Rollout | None:
    """`rollouts` are newest first."""

    def is_accepted(rollout: Rollout) -> bool:
        asked = proposals.about(owner, _subject(rollout))
        return asked is not None and asked.status in ("accepted", "done")

    own = next((rollout for rollout in rollouts if rollout.owner == owner), None)
    accepted = [rollout for rollout in rollouts if rollout.owner != owner and is_accepted(rollout)]
    return max([own, *accepted] if own else accepted, key=lambda one: one.plan.release.number, default=None)


def unasked(rollouts: Sequence[Rollout], node: Member, proposals: ProposalQueue) -> Iterator[Rollout]:
    """Each other owner's latest, once it has been through all its own waves."""
    latest = {rollout.owner: rollout for rollout in reversed(rollouts) if rollout.owner != node.owner}
    for rollout in latest.values():
        is_proven = rollout.open_wave == len(rollout.plan.waves) and rollout.is_live_for(node.owner)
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
