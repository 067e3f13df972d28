"""The topics on a node's broker, and who may use them.

Whoever dials says hello on a topic that the broker ties to the DID in its certificate, and names its own
random client id. Frames then pass on a short pair of topics that the broker ties to that id. Nobody else
learns it, and a DID in every topic would be a fifth of a small frame.
"""

ALL_HELLOS = "neo/hello/+"
ALL_UP = "u/+"
ALL_DOWN = "d/+"


def hello(did: str) -> str:
    return f"neo/hello/{did}"


def up(client: str) -> str:
    return f"u/{client}"


def down(client: str) -> str:
    return f"d/{client}"


def subject(topic: str) -> str:
    """The DID or the client id."""
    return topic.rpartition("/")[2]


def may_use(topic: str, *, did: str, client: str, node: str, writing: bool) -> bool:
    if (writing or did != node) and ("+" in topic or "#" in topic):
        return False
    if did == node:
        return topic in ([down(subject(topic))] if writing else [up(subject(topic)), hello(subject(topic))])
    return "/" not in client and topic in ([hello(did), up(client)] if writing else [down(client)])


def mosquitto_access_list(node: str, revoked: list[str]) -> str:
    """The rules of `may_use`, as Mosquitto wants them."""
    lines = [f"pattern write {hello('%u')}", f"pattern write {up('%c')}", f"pattern read {down('%c')}"]
    lines += [f"user {node}", f"topic read {ALL_HELLOS}", f"topic read {ALL_UP}", f"topic write {ALL_DOWN}"]
    for did in revoked:
        lines += [f"user {did}", "topic deny #"]
    return "\n".join(lines) + "\n"
