"""The topics on a node's broker, and who may use them.

Whoever dials a node gets a private pair: it writes `up` to the node and reads `down` from it. The
broker ties the DID in a topic to the DID in the certificate, so a topic says who is speaking.
"""

ALL_UP = "neo/up/+/+"
ALL_DOWN = "neo/down/+/+"


def up(did: str, channel: str) -> str:
    return f"neo/up/{did}/{channel}"


def down(did: str, channel: str) -> str:
    return f"neo/down/{did}/{channel}"


def speaker(up_topic: str) -> tuple[str, str]:
    """The DID and the channel."""
    _, _, did, channel = up_topic.split("/")
    return did, channel


def may_use(topic: str, *, did: str, node: str, writing: bool) -> bool:
    parts = topic.split("/")
    if len(parts) != 4 or parts[0] != "neo":
        return False
    if writing and ("+" in topic or "#" in topic):  # no answer could be published to such a channel
        return False
    if did == node:
        return parts[1] == ("down" if writing else "up")
    return parts[1:3] == ["up" if writing else "down", did]


def mosquitto_access_list(node: str, revoked: list[str]) -> str:
    """The rules of `may_use`, as Mosquitto wants them."""
    lines = [f"pattern write {up('%u', '+')}", f"pattern read {down('%u', '+')}"]
    lines += [f"user {node}", f"topic read {ALL_UP}", f"topic write {ALL_DOWN}"]
    for did in revoked:
        lines += [f"user {did}", "topic deny #"]
    return "\n".join(lines) + "\n"
