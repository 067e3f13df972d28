"""What a node is called where strangers can listen."""

from hashlib import sha256


def alias_of(founder: str, node: str) -> str:
    """It gives away neither key, and only one who has both can tell whose it is."""
    return sha256(f"agent-neo/1/alias {founder} {node}".encode()).hexdigest()[:20]
