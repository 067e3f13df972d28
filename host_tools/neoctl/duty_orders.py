"""A host's side of setting and removing duties."""

import difflib
import time
from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from agent_neo.carrying.cargo import whole_size
from agent_neo.carrying.visits import BlobsLeft, BlobsTaken
from agent_neo.jobs.duty_work import skill_sizes
from agent_neo.ledger.membership import Member
from agent_neo.metabolism.duties.duty import Duty
from agent_neo.metabolism.duties.roster import Order, Roster
from agent_neo.metabolism.schedule import DAY_S
from agent_neo.metabolism.settings import site_of
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import DUTIES_MAX
from neoctl.fleet import Fleet
from neoctl.printing import say
from neoctl.session import Session

SLOTS_SHOWN = 3
ANSWER_S = 30.0


class Orders:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.roster = Roster()
        fleet.ledger.attach(self.roster)

    def nodes(self, names: Sequence[str] | None) -> list[Member]:
        """Those named, or else all of the owner's."""
        parts = [part.strip() for text in names or () for part in text.split(",")]
        return list(dict.fromkeys(map(self.fleet.own_node, parts))) or self.fleet.own_nodes()

    def recorders(self, names: Sequence[str] | None) -> list[Member]:
        """Unless some are named, revoked nodes too: what they recorded until then stands."""
        members, owner = self.fleet.ledger.membership.members.values(), self.fleet.me.owner
        return self.nodes(names) if names else [m for m in members if (m.role, m.owner) == ("node", owner)]

    def standing(self, nodes: Sequence[Member]) -> list[tuple[Member, Order]]:
        found = [
            (node, order) for node in nodes if not node.revoked for order in self.roster.of(node).values()
        ]
        return sorted(found, key=lambda pair: pair[1].body.duty.name)

    def require_known(self, name: str) -> str:
        """A duty that has been removed is still known."""
        if not self.roster.orders(self.fleet.me.owner, name.lower()):
            names = {order.body.duty.name for _, order in self.standing(self.fleet.own_nodes())}
            nearest = difflib.get_close_matches(name.lower(), names, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else "`neoctl duty list` shows them all."
            raise BadInput(f"You have no duty called {name[:60]!r}. {hint}")
        return name.lower()

    def check(self, duty: Duty, nodes: Sequence[Member]) -> None:
        for node in nodes:
            if duty.timing.schedule().needs_place and not site_of(self.fleet.settings, node).place:
                raise BadInput(
                    f"{node.name} has no location, so it cannot tell where the sun is. "
                    f"Run `neoctl config set location LATITUDE,LONGITUDE --node {node.name}` first."
                )
            if len(self.roster.of(node).keys() - {duty.name}) >= DUTIES_MAX:
                raise BadInput(f"{node.name} has {DUTIES_MAX} duties already. Remove one first.")

    def next_slots(self, duty: Duty, node: Member) -> list[tuple[datetime, datetime]]:
        """In the node's own zone."""
        site, now_s = site_of(self.fleet.settings, node), time.time()
        slots = islice(duty.timing.schedule().slots(site, now_s, now_s + 366 * DAY_S), SLOTS_SHOWN)
        return [
            (datetime.fromtimestamp(a, site.zone), datetime.fromtimestamp(b, site.zone)) for a, b in slots
        ]

    async def leave_skills(self, session: Session) -> None:
        """With every node in reach, since this host may be gone when the others wake."""
        cids = skill_sizes(self.roster, session.mesh.membership, self.fleet.me)
        sizes = {cid: size for cid in cids if (size := whole_size(session.blobs, cid)) is not None}
        has_left = False
        for node in filter(session.mesh.carries_bulk, session.mesh.own_nodes_in_reach()):
            while (
                taken := await session.ask(node, BlobsLeft(sizes), BlobsTaken, ANSWER_S)
            ) and taken.is_busy:
                pass
            if taken and taken.trouble:
                say(f"{session.mesh.name_of(node)} could not take the skill: {taken.trouble}.")
            has_left |= bool(taken and set(taken.stored) >= sizes.keys())
        if not has_left:
            say("No node has the skill yet. It goes out with `neoctl visit`, and files wait for it.")
