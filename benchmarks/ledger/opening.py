"""Opens a ledger as a node does. As a program, it prints what that cost a fresh process."""

import json
import sys
import time
from pathlib import Path

from agent_neo.brain.records import Memory
from agent_neo.identity.credentials import Credentials
from agent_neo.jobs.book import JobBook
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.settings import Settings
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.limits import KIB


def open_with_folds(node: Credentials) -> Ledger:
    ledger = Ledger(node.folder, node.founder, SystemClock())
    ledger.attach(Settings())
    ledger.attach(Memory(node.key.did), JobBook(journal_of=node.key.did))
    return ledger


def journal_count(ledger: Ledger, author: str) -> int:
    logs = ledger.store.logs.items()
    return sum(held.spans.count for log, held in logs if (log.author, log.stream) == (author, "journal"))


def peak_bytes(pid: int | str = "self") -> int:
    """Not `ru_maxrss`, which starts from the size of the parent."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * KIB


def main() -> None:
    node = Credentials.load(Path(sys.argv[1]))
    before_bytes, began_s = peak_bytes(), time.perf_counter()
    ledger = open_with_folds(node)
    open_s, after_bytes = time.perf_counter() - began_s, peak_bytes()
    costs = {"open_s": open_s, "peak_bytes": after_bytes, "added_bytes": after_bytes - before_bytes}
    print(json.dumps(costs | {"records": journal_count(ledger, node.key.did)}))


if __name__ == "__main__":
    main()
