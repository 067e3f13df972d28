"""The terms of each change that maintainers can make, given what is published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from msgspec import structs
from tuf.api.metadata import Root

from agent_neo.identity.keys import Key
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import RELEASES_SIGNED_MAX
from agent_neo.update.metadata import Maintainer, TargetsNotes, Team, expiry_ms, read
from agent_neo.update.release import Release
from agent_neo.update.roots import newest_roots
from agent_neo.update.shelf import Documents, Offer
from agent_neo.update.trust import COUNT_MAX, Trust
from agent_neo.update.verifier import FORKED
from agent_neo.update.vouching import DAY_MS
from neoctl.releases.drafts import NEW_ROOTS_MAX, Rotation, Terms, root_of, signed_file, stamped

TIMESTAMP_MS: Final = 550 * DAY_MS  # a host that comes by twice a year can miss a visit
TARGETS_MS: Final = 4 * 365 * DAY_MS
ROOT_MS: Final = 10 * 365 * DAY_MS


def founders_key(owner: Key) -> Key:
    """Derived, so that there is nothing new to back up."""
    return owner.derive("releases")


def first_root(owner: Key, name: str, now_ms: int) -> Documents:
    """It counts only in a record by `owner`, the founder."""
    key = founders_key(owner)
    root = root_of(owner.did, Team((Maintainer(name, key.did),), 1), 1, now_ms + ROOT_MS)
    return Documents(roots=(signed_file(key, root),))


@dataclass(frozen=True)
class Changes:
    """There must be a root on offer, and `trust` must be the verdict on that offer."""

    offer: Offer
    trust: Trust
    now_ms: int

    @property
    def roots(self) -> list[Root]:
        """Those that this host's own root leads to."""
        return [read(root, Root) for root in newest_roots(self.offer, self.trust.root)]

    @property
    def rivals(self) -> list[Root]:
        """Those of other teams, which a node that heard things in another order may follow."""
        ours = set(map(Team.of, self.roots))
        ends = (read(root, Root) for root in newest_roots(self.offer, b""))
        return [root for root in ends if Team.of(root) not in ours]

    @property
    def teams(self) -> list[Team]:
        """Ours come last."""
        return [*map(Team.of, self.rivals), *map(Team.of, self.roots)]

    @property
    def team(self) -> Team:
        if self.trust.obstacle == FORKED:
            raise NeoError(FORKED)
        return Team.of(read(self.trust.root, Root))

    def is_newest(self, built: Release) -> bool:
        """Whether signing it again would change nothing."""
        newest = [structs.replace(release, number=0) for release in self.trust.releases()[-1:]]
        return newest == [built] and len(self.trust.listings) == 1

    def signing(self, *built: Release) -> Terms:
        """Each gets the next number, even if it was signed before."""
        added = [structs.replace(r, number=n) for n, r in enumerate(built, self.trust.last_number + 1)]
        kept = [release for release in self.trust.releases() if all(release.cid != r.cid for r in added)]
        return self._terms([*kept, *added])

    def withdrawing(self, release: Release) -> Terms:
        return self._terms([other for other in self.trust.releases() if other != release], (release,))

    def renewing(self) -> Terms:
        return self._terms(self.trust.releases())

    def appointing(self, team: Team) -> Terms:
        return self._terms(self.trust.releases(), successors=team)

    def renewed_by(self, key: Key) -> list[Documents]:
        """What one maintainer can do alone."""
        version, expires_ms = self._timestamp_version, self.now_ms + TIMESTAMP_MS
        return [stamped(key, listing.targets, version, expires_ms) for listing in self.trust.listings]

    @property
    def _timestamp_version(self) -> int:
        """It may wrap round. One maintainer alone can choose it, so nodes set no floor by it."""
        return max((each.timestamp_version for each in self.trust.listings), default=0) % COUNT_MAX + 1

    def _terms(
        self, releases: Sequence[Release], withdrawn: tuple[Release, ...] = (), successors: Team | None = None
    ) -> Terms:
        team, roots, rotation = successors or self.team, self.roots, None
        version = roots[-1].version
        if successors or expiry_ms(*roots) < self.now_ms + TARGETS_MS:
            rivals = [rival for rival in self.rivals if abs(rival.version - version) < NEW_ROOTS_MAX // 2]
            versions = [root.version for root in (*roots, *rivals)]
            version = max(versions) + 1
            outgoing, others = tuple(map(Team.of, roots)), tuple(map(Team.of, rivals))
            rotation = Rotation(version - min(versions), self.now_ms + ROOT_MS, outgoing, others)
        last_number = max([self.trust.last_number, *(release.number for release in releases)])
        return Terms(
            team=team,
            releases=tuple(releases[-RELEASES_SIGNED_MAX:]),
            notes=TargetsNotes(self.offer.founder, version, last_number, withdrawn),
            targets_version=self.trust.floor.targets % COUNT_MAX + 1,
            targets_expire_ms=self.now_ms + TARGETS_MS,
            timestamp_version=self._timestamp_version,
            timestamp_expires_ms=self.now_ms + TIMESTAMP_MS,
            rotation=rotation,
        )
