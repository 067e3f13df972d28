"""What a release writes to the card, so that the one before it can tell whether it could take over again.

A new format therefore takes two releases: one that reads it, and then one that writes it.
"""

from agent_neo.identity.credentials import MEMBER_VERSION
from agent_neo.ledger.storage import ring
from agent_neo.runtime import guarded

WRITES = {"ring": ring.FORMAT_VERSION, "guarded file": guarded.FORMAT_VERSION, "member": MEMBER_VERSION}
READS = {name: {version} for name, version in WRITES.items()}


def unreadable(their_writes: dict[str, int]) -> list[str]:
    """A kind of file that we have never heard of, we would not open either."""
    return [
        f"{name} format {v}" for name, v in their_writes.items() if name in READS and v not in READS[name]
    ]
