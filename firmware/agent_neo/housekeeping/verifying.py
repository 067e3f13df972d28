"""Checks a member's blobs along with its ledger, changing nothing."""

from agent_neo.blobs.store import BlobStore
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.verify import Verdict, verify_ledger


def verify_with_blobs(ledger: Ledger) -> Verdict:
    verdict, blobs = verify_ledger(ledger), BlobStore(ledger.folder)
    for path in blobs.files():
        blobs.audit(path.name)
    verdict.problems += (f"{blobs.folder / cid}: the block is damaged" for cid in sorted(blobs.damaged))
    verdict.is_damaged |= bool(blobs.damaged)
    return verdict
