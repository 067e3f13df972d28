"""The job that a duty's files become, as its owner's record carries it."""

from msgspec import Struct

from agent_neo.jobs.skill import Limits, Skill
from agent_neo.ledger.membership import Member, Membership
from agent_neo.metabolism.duties.duty import Then
from agent_neo.metabolism.duties.roster import Roster
from agent_neo.runtime.codec import decode


class Work(Struct, frozen=True):
    skill: Skill
    limits: Limits


def work_of(then: Then) -> Work:
    return decode(then.work, Work)


def skill_sizes(roster: Roster, membership: Membership, me: Member) -> dict[str, int]:
    """The blobs of all the owner's duties. Any of its nodes may run one, or pass it to one that slept."""
    members = [membership.members[me.owner], *(node for node in membership.nodes() if node.owner == me.owner)]
    thens = {order.body.duty.then for member in members for order in roster.of(member).values()}
    skills = [work_of(then).skill for then in thens if then]
    labels = {skill.labels: 0 for skill in skills if skill.labels}
    return dict(sorted((labels | {skill.code: skill.code_bytes for skill in skills}).items()))
