"""Checks a ledger from its bytes up, trusting nothing and changing nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId, empty_head, verify_batch
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.ledger.storage.audit import missing_state_files, state_files
from agent_neo.ledger.storage.store import Store
from agent_neo.runtime.aside import DAMAGED_FOLDER
from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.guarded import PAGE_BYTES, damaged_pages


@dataclass
class Verdict:
    records: int = 0
    logs: int = 0
    void: int = 0
    dropped: int = 0
    size_bytes: int = 0
    is_damaged: bool = False  # and not only forked
    problems: list[str] = field(default_factory=list)
    elsewhere: list[str] = field(
        default_factory=list
    )  # records that never arrived, or whose loss was accepted
    set_aside: list[str] = field(default_factory=list)


def verify_ledger(ledger: Ledger) -> Verdict:
    """`ledger` must know the kinds whose inner signatures are to be checked."""
    store = ledger.store
    verdict = Verdict(set_aside=sorted(map(str, (ledger.folder / DAMAGED_FOLDER).glob("*"))))
    verdict.problems += _damaged_files(store)
    for log in sorted(store.logs):
        _verify_log(ledger, log, verdict)
    verdict.problems += describe_missing(ledger)
    verdict.is_damaged = bool(verdict.problems)
    verdict.problems += ledger.standing.forks.describe(ledger.membership).values()
    for log in sorted(store.logs):
        verdict.dropped += (store.notes.get("dropped", log) - store.held(log).spans).count
    verdict.elsewhere = [
        f"{title_of(ledger, log)}: {spans} are not held here" for log, spans in absent(store).items()
    ]
    verdict.logs, verdict.size_bytes = len(store.logs), store.size_bytes
    return verdict


def title_of(ledger: Ledger, log: LogId) -> str:
    branch = f", branch {log.branch[: log.branch.index('-') + 9]}" if log.branch else ""
    return f"{ledger.membership.name_of(log.author)}'s {log.stream} log, epoch {log.epoch}{branch}"


def describe_missing(ledger: Ledger) -> list[str]:
    return [f"{title_of(ledger, log)}: {spans} missing" for log, spans in ledger.store.missing().items()]


def absent(store: Store) -> dict[LogId, Spans]:
    """The gaps that call for no repair: the records never arrived, or their loss was accepted."""
    missing, logs = store.missing(), sorted(store.logs.keys() | store.notes.logs("lost"))
    return {log: spans for log in logs if (spans := store.gaps(log) - missing.get(log, NONE))}


def _damaged_files(store: Store) -> Iterator[str]:
    store.load()
    if store.needs_mending:
        store.load()  # look twice: a running node may have been in the middle of a commit
    if not store.ring.path.exists():
        yield f"{store.ring.path} is missing"
    elif store.bad_pages or not store.ring.pages:
        may_be_torn = store.ring.pages and store.bad_pages[0] == store.tail
        cause = (
            ", as by a power cut during the last commit; the next start sets them aside"
            if may_be_torn
            else ""
        )
        yield from (place + cause for place in _places(store.ring.path, store.bad_pages or [0]))
    for first, last in store.missing_laps.ranges:
        yield f"{store.archive.folder}: the files of laps {first} to {last} are missing"
    yield from (f"{path} is missing" for path in missing_state_files(store.folder.parent))
    for path in [*state_files(store.folder.parent), *sorted(store.archive.folder.glob("*.seg"))]:
        try:
            yield from _places(path, damaged_pages(path))
        except FileNotFoundError:
            pass  # a running node has merged it
        except OSError as error:
            yield f"{path} cannot be read: {error.strerror}"


def _places(path: Path, pages: list[int]) -> Iterator[str]:
    for first, last in Spans.joining((page, page) for page in pages).ranges:
        yield f"{path}: bytes {first * PAGE_BYTES} to {(last + 1) * PAGE_BYTES} are damaged"


def _verify_log(ledger: Ledger, log: LogId, verdict: Verdict) -> None:
    head = empty_head(ledger.membership.founder, log)
    moved = ledger.standing.forks.moved(log)
    for batch in ledger.store.batches(log, ledger.store.held(log).spans):
        verdict.records += (batch.spans - moved).count
        try:
            if batch.first_seq == head.seq + 1 and batch.previous_hash != head.hash:
                raise Invalid("the chain is broken")
            verify_batch(batch)
            verdict.void += _audit(ledger, batch)
        except Invalid as error:
            verdict.problems.append(f"{title_of(ledger, log)}: {batch.spans}: {error}")
        head = batch.head


def _audit(ledger: Ledger, batch: Batch) -> int:
    """Checks the signatures inside the records, and counts those that are void."""
    log, membership = batch.log, ledger.membership
    counted = batch.spans.up_to(int(min(membership.last_counted(log), batch.last_seq)))
    if counted and batch.may_hold(ledger.table.audited):
        for ref, record in batch:
            body = ledger.table.body_of(record, log.stream, membership.members[log.author].role)
            if body and ref.seq <= counted.last:
                body.audit()
    return len(batch.records) - counted.count
