"""What the fleet's maintainers have signed."""

import os
from typing import Final

from msgspec.structs import replace

from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import NeoError
from agent_neo.update.release import Release
from agent_neo.update.shelf import Offer, Shelf
from agent_neo.update.trust import Trust, load_trust, save_trust
from agent_neo.update.vouching import DAY_MS, day_of, expiry_sentence
from neoctl.fleet import Fleet

WARNING_MS: Final = 200 * DAY_MS  # longer than the time between two visits


def signed_releases(fleet: Fleet) -> list[Release]:
    """Those that a node would accept now, by number. Raises `NeoError` if the metadata has expired."""
    trust, now_ms = verdict_on(fleet, shelf_of(fleet).offer()), SystemClock().wall_ms()
    if trust.listings and trust.expires_ms <= now_ms:
        raise NeoError(expiry_sentence(trust.expires_ms, "this computer's"))
    return trust.releases(now_ms)


def expiry_warning(fleet: Fleet) -> str | None:
    """A sentence, if the metadata has expired or soon will."""
    offer = shelf_of(fleet).offer()
    return warning_about(verdict_on(fleet, offer)) if offer.by_founder else None


def warning_about(trust: Trust) -> str | None:
    now_ms = SystemClock().wall_ms()
    if not trust.listings or trust.expires_ms > now_ms + WARNING_MS:
        return None
    if trust.expires_ms <= now_ms:
        return expiry_sentence(trust.expires_ms, "this computer's")
    return (
        f"The releases' metadata expires on {day_of(trust.expires_ms)}, and nodes then take no new release. "
        "Run `neoctl release renew`."
    )


def shelf_of(fleet: Fleet) -> Shelf:
    shelf = Shelf(fleet.credentials.founder)
    fleet.ledger.attach(shelf)
    return shelf


def verdict_on(fleet: Fleet, offer: Offer) -> Trust:
    """A host remembers its root and its floor as a node does."""
    if (trust := load_trust(fleet.folder)).offer_hash == offer.hash:
        return trust

    from agent_neo.update.verifier import judge  # slow to import, and `neoctl status` comes here too

    trust = replace(judge(offer, trust), offer_hash=offer.hash)
    if trust.root and os.access(fleet.folder, os.W_OK):
        save_trust(fleet.folder, trust)
    return trust
