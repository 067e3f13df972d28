"""Maintainers at work, with no fleet folder."""

from agent_neo.blobs.cid import block_cid
from agent_neo.identity.keys import Key
from agent_neo.update.metadata import Team
from agent_neo.update.release import Release
from agent_neo.update.shelf import Published, Shelf
from agent_neo.update.trust import Trust
from agent_neo.update.verifier import judge
from neoctl.releases.changes import Changes, first_root, founders_key
from neoctl.releases.drafts import Draft

FOUNDER, THIEF, *TEAM = (Key(bytes([number]) * 32) for number in range(7))
OWNER = founders_key(FOUNDER)
RELEASES = [Release(block_cid(bytes([n])), f"1.{n}", "any", 1000, 10) for n in range(12)]


def signing_records(founder, releases, now_ms, earlier=()):
    """Pairs of a record's body and the key that must author it, or None where any host may.

    The releases are numbered in order, from 1 or on from the `earlier` pairs, which are not returned again.
    """
    desk = Desk(founder, now_ms, earlier)
    desk.publish(desk.changes().signing(*releases))
    return desk.records[len(earlier) :]


def shelf_with(founder, records):
    shelf = Shelf(founder.did)
    for body, author in records:
        shelf.add(author.did if author else "a host", body)
    return shelf


class Desk:
    """What one host knows and publishes."""

    def __init__(self, founder, now_ms, records=()):
        self.founder, self.now_ms, self.trust = founder, now_ms, Trust()
        self.records = list(records) or [(Published.of(first_root(founder, "owner", now_ms)), founder)]

    def apart(self):
        return Desk(self.founder, self.now_ms, self.records)

    def changes(self):
        offer = shelf_with(self.founder, self.records).offer()
        self.trust = judge(offer, self.trust)
        return Changes(offer, self.trust, self.now_ms)

    def documents(self, terms, *signers):
        """With no signers, the founder signs."""
        draft = Draft(terms)
        for key in signers or [founders_key(self.founder)]:
            draft = draft.signed_by(key)
        return draft.documents()

    def publish(self, terms, *signers):
        self.record(self.documents(terms, *signers))

    def record(self, documents):
        self.records.append((Published.of(documents), None))

    def sign(self, *releases, by=()):
        self.publish(self.changes().signing(*releases), *by)

    def appoint(self, keys, threshold, by):
        self.publish(self.changes().appointing(team_of(keys, threshold)), *by)


def team_of(keys, threshold):
    return Team.named({key.did: f"m-{key.seed[:4].hex()}" for key in keys}, threshold)
