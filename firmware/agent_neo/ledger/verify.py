"""Checks a ledger from its bytes up, trusting nothing and changing nothing."""

from dataclasses import dataclass, field
from pathlib import Path

from agent_neo.ledger.flash import Damage, LedgerFile
from agent_neo.ledger.ledger import DAMAGED_FOLDER, RECORDS_FILE, Ledger
from agent_neo.ledger.record import Batch, LogId, empty_head, verify_batch
from agent_neo.runtime.errors import Invalid


@dataclass
class Verdict:
    records: int = 0
    logs: int = 0
    void: int = 0
    problems: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)


def verify_ledger(folder: Path, ledger: Ledger) -> Verdict:
    """`ledger` is `folder` opened read-only, knowing the kinds whose inner signatures to check."""
    verdict = Verdict(set_aside=sorted(map(str, (folder / DAMAGED_FOLDER).glob("*.bin"))))
    file = LedgerFile(folder / RECORDS_FILE, writable=False)
    try:
        for item in file.scan(0):
            # Look twice: a running node may have been in the middle of that commit.
            if isinstance(item, Damage) and isinstance(next(file.scan(item.start), None), Damage):
                verdict.problems.append(f"{file.path}: bytes {item.start} to {item.end} are damaged")
    finally:
        file.close()
    for log in sorted(ledger.index):
        verdict.logs += 1
        _verify_log(ledger, log, verdict)
    return verdict


def _verify_log(ledger: Ledger, log: LogId, verdict: Verdict) -> None:
    title = f"{ledger.membership.name_of(log.author)}'s {log.stream} log, epoch {log.epoch}"
    head = empty_head(ledger.membership.founder, log)
    for place, batch in zip(ledger.index.places(log), ledger.batches(log), strict=True):
        verdict.records += len(batch.records)
        if batch.first_seq > head.seq + 1:
            verdict.problems.append(f"{title}: {_span(head.seq + 1, batch.first_seq - 1)} missing")
        try:
            if batch.first_seq <= head.seq or (
                batch.first_seq == head.seq + 1 and batch.previous_hash != head.hash
            ):
                raise Invalid("the chain is broken")
            verify_batch(batch)
            verdict.void += _audit(ledger, batch)
        except Invalid as error:
            where = f"{_span(batch.first_seq, batch.last_seq)} at byte {place.offset}"
            verdict.problems.append(f"{title}: {where}: {error}")
        head = batch.head


def _audit(ledger: Ledger, batch: Batch) -> int:
    """Checks the signatures inside the records, and counts those that are void."""
    void = 0
    for ref, record in batch:
        if not ledger.membership.counts(ref):
            void += 1
        elif body := ledger.table.body_of(
            record, ref.log.stream, ledger.membership.members[ref.log.author].role
        ):
            body.audit()
    return void


def _span(first: int, last: int) -> str:
    return f"record {first}" if first == last else f"records {first} to {last}"
