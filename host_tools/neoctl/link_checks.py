"""Refuses the settings that would cut a node off, or leave a paid link uncapped."""

from collections.abc import Callable
from typing import Any

from agent_neo.ledger.membership import Member
from agent_neo.ledger.settings import Setting
from agent_neo.mesh.settings import ADDRESS, CLUSTER, MDNS, METERED, PEERS
from agent_neo.runtime.errors import BadInput
from neoctl.fleet import Fleet


def check_change(fleet: Fleet, setting: Setting[Any], target: Member, text: str | None) -> None:
    if setting is PEERS:
        for name in PEERS.parse(text or ""):
            if fleet.member(name).role != "node":
                raise BadInput(
                    f"{name} is not a node, and only nodes can be dialled. `neoctl members` lists them."
                )
    elif setting is METERED:
        for name in sorted(set(METERED.parse(text or "")) - {"all", "cluster"}):
            if (member := fleet.member(name)).role == "owner" or member.did == target.did:
                what = "an owner" if member.role == "owner" else "the node itself"
                raise BadInput(f"{name} is {what}. Name the nodes or hosts at the other end of its links.")
    elif setting in (MDNS, ADDRESS):
        _keep_findable(fleet, setting, target, text)


def _keep_findable(fleet: Fleet, changed: Setting[Any], target: Member, text: str | None) -> None:
    """Once nobody can find a node, the change cannot be taken back either."""
    settings = fleet.settings

    def after(setting: Setting[Any], member: Member) -> Any:
        inherits = target.did == member.owner and settings.lookup(setting, member)[1] != "node"
        if setting is not changed or not (member.did == target.did or inherits):
            return settings.get(setting, member)
        if text is None:
            return setting.parse(setting.default) if inherits else settings.get(setting, fleet.owner)
        return setting.parse(text.strip())

    def is_lost(node: Member, value: Callable[[Setting[Any], Member], Any]) -> bool:
        address = value(ADDRESS, node)
        is_found = value(CLUSTER, node) or (value(MDNS, node) and value(MDNS, fleet.owner))
        return bool(address and address.is_auto and not is_found)

    if lost := [n.name for n in fleet.own_nodes() if is_lost(n, after) and not is_lost(n, settings.get)]:
        raise BadInput(
            f"Nothing could find {', '.join(lost)} after that: an address of auto needs mdns. "
            "Give a fixed address, with `neoctl config set address HOST --node NAME`."
        )
