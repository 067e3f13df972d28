"""Fills a slot with a release. These block, and so belong in another process or a thread.

Each leaves `slot` whole, durable and labelled, or else without a label. A file that is already right is not
written again, so a second try goes on from the first. `base` is the folder of the release that runs.
"""

from collections.abc import Iterable
from pathlib import Path

from agent_neo.blobs.store import BlobStore
from agent_neo.update.release import Release


def stage_from_patch(release: Release, slot: Path, base: Path | None, patch: Iterable[bytes]) -> None:
    """Raises `Invalid` if the result is not `release`, `Damaged` if the base is, and `DiskTrouble`.

    After `Invalid` or `DiskTrouble` the slot is emptied.
    """
    raise NotImplementedError


def lacking_blocks(release: Release, slot: Path, base: Path | None, blobs: BlobStore) -> list[str]:
    """What `stage_from_blocks` would miss. The release's tree must be in `blobs`."""
    raise NotImplementedError


def stage_from_blocks(release: Release, slot: Path, base: Path | None, blobs: BlobStore) -> None:
    """With no patch: from what is sound in `slot` and `base`, and from `blobs`. May raise `Unavailable`.

    With `slot` as its own `base` this mends a release while it runs: the label stays, each damaged file is
    replaced atomically, and nothing is emptied on failure.
    """
    raise NotImplementedError
