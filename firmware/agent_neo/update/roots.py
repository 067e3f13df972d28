"""Follows the chain of roots, each signed by a threshold of the one before and of its own."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Final

from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Metadata, Root
from tuf.ngclient._internal.trusted_metadata_set import TrustedMetadataSet
from tuf.ngclient.config import EnvelopeType

from agent_neo.runtime.errors import Invalid
from agent_neo.update.metadata import RootNotes, Team, notes_in, read
from agent_neo.update.shelf import Documents, Offer, Published

#: The library lets all but the first through, from JSON of the wrong shape.
UNSOUND: Final = (RepositoryError, ValueError, TypeError, LookupError, AttributeError, OverflowError)


def client_at(root: bytes) -> TrustedMetadataSet:
    """TUF's client without its `Updater`, which trusts the wall clock and keeps its files without fsync."""
    client = TrustedMetadataSet(root, EnvelopeType.METADATA)
    client.reference_time = datetime.min.replace(tzinfo=UTC)  # `vouching` judges expiry
    return client


def unpacked(records: Iterable[Published]) -> Iterable[Documents]:
    for record in records:
        with suppress(Invalid):
            yield record.unpack()


def newest_roots(offer: Offer, pinned: bytes) -> list[bytes]:
    """Where the chain ends, the newest last: one root, unless it has forked between different teams."""
    on_offer = _by_version(offer.founder, [*offer.by_founder, *offer.by_others])
    reached = {pinned} if pinned else _by_version(offer.founder, offer.by_founder)[1]
    ends: dict[Team, bytes] = {}
    while reached:
        following: set[bytes] = set()
        # Anyone can wrap one root in many ways, and each would be tried against every successor.
        for known, root in _distinct(reached):
            successors = {other for other in on_offer[known.version + 1] if _follows(root, other)}
            following |= successors
            if not successors:
                ends.pop(Team.of(known), None)
                ends[Team.of(known)] = root
        reached = following
    return list(ends.values())


def _distinct(roots: set[bytes]) -> Iterable[tuple[Root, bytes]]:
    parsed = ((read(root, Root), root) for root in sorted(roots))
    return {Metadata(known).signed_bytes: (known, root) for known, root in parsed}.values()


def _by_version(fleet: str, records: list[Published]) -> defaultdict[int, set[bytes]]:
    """The roots of this fleet that their own teams have signed."""
    found = defaultdict(set)
    for data in (root for documents in unpacked(records) for root in documents.roots):
        with suppress(*UNSOUND):
            root = client_at(data).root
            if notes_in(root, RootNotes).fleet == fleet and Team.of(root):
                found[root.version].add(data)
    return found


def _follows(root: bytes, successor: bytes) -> bool:
    with suppress(*UNSOUND):
        client_at(root).update_root(successor)
        return True
    return False
