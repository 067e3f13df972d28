"""Whether the maintainers have signed a release."""

from pathlib import Path

from agent_neo.ledger.record import Stamp
from agent_neo.update.release import Release
from agent_neo.update.shelf import Shelf


async def vouch(shelf: Shelf, state: Path, cid: str, now: Stamp) -> Release:
    """The release as it was signed. Otherwise raises `NeoError`, with a sentence for `neoctl status`."""
    raise NotImplementedError
