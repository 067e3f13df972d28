"""What a member has come to trust, and remembers whatever it is offered later."""

from pathlib import Path
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from agent_neo.runtime.guarded import load_state, save_state
from agent_neo.update.release import Release

#: Two, so that losing one cannot let older metadata back in. The first is written first.
TRUST_FILES: Final = ("release-trust", "release-trust.spare")

COUNT_MAX: Final = 2**53

Count = Annotated[int, Meta(ge=0, le=COUNT_MAX)]


class Rank(Struct, frozen=True, array_like=True, order=True):
    """The versions of a list of releases, and of the root that it was made under. A threshold signs both."""

    root: Count = 0
    targets: Count = 0


class Listing(Struct, frozen=True):
    """A list of releases whose signatures are good."""

    rank: Rank
    releases: tuple[Release, ...]
    expires_ms: int  # with the first of its files to expire
    renewable_until_ms: int  # by one maintainer alone
    timestamp_version: Count
    targets: bytes


class Trust(Struct, frozen=True):
    version: Literal[1] = 1
    root: bytes = b""
    floor: Rank = Rank()
    last_number: int = 0  # the highest that any release has had
    lapsed_ms: int = 0  # what expires by then has been seen to expire, whatever the clock says later

    # The verdict on the last offer.
    offer_hash: bytes = b""
    listings: tuple[Listing, ...] = ()  # all at the floor; several if hosts published apart
    refusals: dict[str, str] = {}  # by CID, for releases that only refused metadata lists
    obstacle: str = ""  # why there is no listing

    @property
    def expires_ms(self) -> int:
        return max(listing.expires_ms for listing in self.listings)

    def releases(self, at_ms: int = 0) -> list[Release]:
        """By number, from the listings that have not expired by then."""
        listed = (r for listing in self.listings if at_ms < listing.expires_ms for r in listing.releases)
        latest = {release.cid: release for release in sorted(listed, key=_place)}
        return sorted(latest.values(), key=_place)


def _place(release: Release) -> tuple[int, str]:
    return release.number, release.cid


def load_trust(folder: Path) -> Trust:
    return next(filter(None, (load_state(folder / name, Trust) for name in TRUST_FILES)), Trust())


def save_trust(folder: Path, trust: Trust) -> None:
    """Writes only the copies that differ, which mends a damaged one too."""
    for name in TRUST_FILES:
        if load_state(folder / name, Trust) != trust:
            save_state(folder / name, trust)


def hand_down_trust(host: Path, member: Path) -> None:
    """Starts a new member at its host's root, so that keys retired before then mean nothing to it."""
    if (known := load_trust(host)).root and not load_trust(member).root:
        save_trust(member, Trust(root=known.root, floor=known.floor, last_number=known.last_number))
