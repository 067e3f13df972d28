"""Decides which metadata on offer is the maintainers' newest word. It touches neither disk nor clock.

Each record is tried on its own, so one that is junk or forged cannot stand in another's way.
A node runs this module as a child process.
"""

import sys
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from msgspec import structs
from tuf.api.exceptions import BadVersionNumberError, LengthOrHashMismatchError, UnsignedMetadataError
from tuf.api.metadata import Metadata, Root, Targets

from agent_neo.runtime.codec import decode, decoder, encode
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import RELEASES_SIGNED_MAX
from agent_neo.update.metadata import TargetsNotes, expiry_ms, notes_in, read, releases_in
from agent_neo.update.release import Release
from agent_neo.update.roots import UNSOUND, client_at, newest_roots, unpacked
from agent_neo.update.shelf import Documents, Offer
from agent_neo.update.trust import Listing, Rank, Trust

REFUSALS_MAX: Final = 8 * RELEASES_SIGNED_MAX

NO_ROOT = "The fleet's founder has signed no release yet. Run `neoctl release sign` on the founder's host."
FORKED = (
    "The maintainers were changed in two different ways. "
    "Settle who they are with `neoctl release appoint`, signed by both teams."
)
NO_LISTING = "The present maintainers have signed no list of releases. Run `neoctl release sign`."
FORGED = (
    "The release's metadata is not signed by the present maintainers: it is forged, or from before they "
    "changed. See who recorded it with `neoctl ledger export --kind release.published`."
)
UNDER_SIGNED = "Only {} of the {} maintainers needed have signed the release. Have the others sign it."
MIXED = "The release's metadata is a mix of files that were not signed together. Sign it again."
FOREIGN = "The release was signed for another fleet. Sign it for this one."
UNROOTED = "The release was signed under a root that is not trusted here. See `neoctl release maintainers`."
OLDER = "The release is only in metadata older than some that is already trusted. To use it, sign it again."
WITHDRAWN = "The maintainers have withdrawn the release. Roll out another."


def judge(offer: Offer, known: Trust) -> Trust:
    """Neither the root nor the floor ever goes back."""
    ends = newest_roots(offer, known.root)
    if len(ends) != 1:
        return structs.replace(known, listings=(), refusals={}, obstacle=FORKED if ends else NO_ROOT)

    sound: list[Listing] = []
    withdrawn: set[Release] = set()
    refused: dict[str, str] = {}
    last_number = known.last_number
    for documents in unpacked([*offer.by_founder, *offer.by_others]):
        try:
            listing, notes = _verify(ends[0], documents, offer.founder)
        except Invalid as refusal:
            refused |= dict.fromkeys(_claimed(documents), str(refusal))
        else:
            sound.append(listing)
            withdrawn.update(notes.withdrawn)
            last_number = max(last_number, notes.last_number)

    floor = max([known.floor, *(listing.rank for listing in sound)])
    sound.sort(key=lambda listing: (listing.rank, listing.expires_ms))
    refused |= {r.cid: WITHDRAWN if r in withdrawn else OLDER for each in sound for r in each.releases}
    newest = {listing.releases: listing for listing in sound if listing.rank == floor}  # the latest renewals
    return Trust(
        root=ends[0],
        floor=floor,
        last_number=last_number,
        lapsed_ms=known.lapsed_ms if floor == known.floor else 0,
        listings=tuple(
            structs.replace(listing, releases=tuple(r for r in listing.releases if r not in withdrawn))
            for listing in newest.values()
        ),
        refusals=dict(islice(reversed(refused.items()), REFUSALS_MAX)),
        obstacle="" if newest else NO_LISTING,
    )


def _verify(root: bytes, documents: Documents, fleet: str) -> tuple[Listing, TargetsNotes]:
    client = client_at(root)
    try:
        timestamp = client.update_timestamp(documents.timestamp)
        snapshot = client.update_snapshot(documents.snapshot)
        targets = client.update_targets(documents.targets)
        notes = notes_in(targets, TargetsNotes)
        listing = Listing(
            rank=Rank(notes.root_version, targets.version),
            releases=releases_in(targets),
            expires_ms=expiry_ms(client.root, timestamp, snapshot, targets),
            renewable_until_ms=expiry_ms(client.root, targets),
            timestamp_version=timestamp.version,
            targets=documents.targets,
        )
        listing = decoder(Listing)(encode(listing))  # a number out of bounds would spoil the whole verdict
    except UnsignedMetadataError:
        raise Invalid(_why_unsigned(client.root, documents) if "snapshot" in client else FORGED) from None
    except BadVersionNumberError, LengthOrHashMismatchError:
        raise Invalid(MIXED) from None
    except UNSOUND:
        raise Invalid(FORGED) from None
    if notes.fleet != fleet:
        raise Invalid(FOREIGN)
    if notes.root_version > client.root.version:  # or no later root could outrank it
        raise Invalid(UNROOTED)
    return listing, notes


def _why_unsigned(root: Root, documents: Documents) -> str:
    targets: Metadata[Any] = Metadata.from_bytes(documents.targets)
    result = root.get_verification_result(Targets.type, targets.signed_bytes, targets.signatures)
    is_honest = result.signed and result.signed.keys() == targets.signatures.keys()
    return UNDER_SIGNED.format(len(result.signed), result.threshold) if is_honest else FORGED


def _claimed(documents: Documents) -> list[str]:
    with suppress(*UNSOUND):
        return [release.cid for release in releases_in(read(documents.targets, Targets))]
    return []


if __name__ == "__main__":
    sys.stdout.buffer.write(encode(judge(*decode(sys.stdin.buffer.read(), tuple[Offer, Trust]))))
