"""Whether the maintainers have signed a release."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from msgspec import structs

from agent_neo.ledger.record import Stamp
from agent_neo.runtime.child import run_module
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import DiskTrouble, NeoError
from agent_neo.update.release import Release
from agent_neo.update.shelf import Shelf
from agent_neo.update.trust import Trust, load_trust, save_trust

DAY_MS: Final = 86_400_000
#: A clock this far past an expiry is more likely wrong than right, and is not remembered.
INCREDIBLE_MS: Final = 5 * 365 * DAY_MS


async def follow(shelf: Shelf, state: Path) -> Trust:
    """Call it whenever the shelf changes: a root is safe from keys stolen later only once it is stored."""
    async with shelf.judging:
        offer, trust = shelf.offer(), load_trust(state)
        if trust.offer_hash != offer.hash:
            answer = await run_module("agent_neo.update.verifier", encode((offer, trust)))
            trust = structs.replace(decode(answer, Trust), offer_hash=offer.hash)
        await _save(state, trust)
        return trust


async def vouch(shelf: Shelf, state: Path, cid: str, now: Stamp) -> Release:
    """The release as it was signed. Otherwise raises `NeoError`, with a sentence for `neoctl status`."""
    trust = await follow(shelf, state)
    if all(release.cid != cid for release in trust.releases()):
        unlisted = "The maintainers have not signed the release. Run `neoctl release sign`."
        raise NeoError(trust.refusals.get(cid) or trust.obstacle or unlisted)
    if now.unset_clock:
        raise NeoError(
            "The node's clock is not set, so it cannot tell whether the release's metadata has expired. "
            "It goes ahead once a peer or a host has given it the time."
        )
    for release in trust.releases(max(now.time_ms, trust.lapsed_ms)):
        if release.cid == cid:
            return release
    expired_ms = max(each.expires_ms for each in trust.listings if cid in (r.cid for r in each.releases))
    # The expiry is stored, not the time, so however wrong the clock was, a renewal is accepted.
    if trust.lapsed_ms < expired_ms and now.time_ms < expired_ms + INCREDIBLE_MS:
        async with shelf.judging:
            if load_trust(state) == trust:
                await _save(state, structs.replace(trust, lapsed_ms=expired_ms))
    raise NeoError(expiry_sentence(expired_ms, "the node's"))


def expiry_sentence(expired_ms: int, whose: str) -> str:
    return (
        f"The releases' metadata expired on {day_of(expired_ms)}, by {whose} clock. "
        "Run `neoctl release renew`, after correcting that clock if it is wrong."
    )


def day_of(time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms // 1000, UTC).date().isoformat()


async def _save(state: Path, trust: Trust) -> None:
    try:
        await asyncio.to_thread(save_trust, state, trust)
    except OSError as error:
        raise DiskTrouble(
            f"The node cannot store whom it trusts ({error.strerror}), so it cannot update. Check its card."
        ) from None
