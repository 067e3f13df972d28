"""Reads a ledger for people: chosen records, oldest first, with their times corrected."""

import difflib
import heapq
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, Literal, get_args

import msgspec

from agent_neo.housekeeping.records import ClockSet
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import LogId, Record, Stream
from agent_neo.ledger.spans import Spans
from agent_neo.ledger.storage.segment import Run
from agent_neo.ledger.verify import absent, title_of
from agent_neo.runtime.codec import DECODING_ERRORS, decoder
from agent_neo.runtime.errors import BadInput
from neoctl.printing import precise_timestamp

Clock = Literal["set", "corrected", "unset"]
_SET: Clock = "set"


class Row(msgspec.Struct, gc=False):
    time: str
    clock: Clock  # the author's, when it wrote the record
    author: str
    kind: str
    did: str
    log: str
    epoch: str
    branch: str
    seq: int
    void: bool  # written after its author's revocation
    body: dict[str, Any]


@dataclass(frozen=True)
class Choice:
    authors: frozenset[str] | None = None
    kinds: tuple[str, ...] = ("",)  # the start of each
    since_ms: float = -math.inf
    until_ms: float = math.inf  # not included
    last: int | None = None

    def may_be_in(self, run: Run) -> bool:
        is_in_time = run.has_unset_clock or (
            run.latest_ms >= self.since_ms and run.earliest_ms < self.until_ms
        )
        return is_in_time and any(kind.startswith(self.kinds) for kind in run.kinds)


def authors_called(ledger: Ledger, names: list[str]) -> frozenset[str]:
    """Revoked members too, whose records stand."""
    members = ledger.membership.members.values()
    for name in names:
        if not any(name.lower() == member.name or name == member.did for member in members):
            raise BadInput(
                f"The fleet has no member called {name!r}. {_hint(name, [m.name for m in members])}"
            )
    return frozenset(m.did for m in members if m.did in names or m.name in map(str.lower, names))


def check_kinds(ledger: Ledger, choice: Choice) -> None:
    """A later release may have written kinds that this one does not know, so those are looked for."""
    for kind in choice.kinds:
        is_known = any(known.startswith(kind) for known in ledger.table.kinds)
        if not is_known and next(chosen_rows(ledger, Choice(kinds=(kind,))), None) is None:
            raise BadInput(f"No kind of record starts with {kind!r}. {_hint(kind, list(ledger.table.kinds))}")


def describe_left_out(ledger: Ledger, choice: Choice) -> Iterator[str]:
    """Records that exist but are not here. Their times are unknown, so only authors and kinds narrow them."""
    store, streams = ledger.store, set[str]()
    for start in choice.kinds:
        known = {body.stream for kind, body in ledger.table.kinds.items() if kind.startswith(start)}
        streams.update(known or get_args(Stream))
    dropped = {log: store.notes.get("dropped", log) - store.held(log).spans for log in sorted(store.logs)}
    for gaps, why in (
        (store.missing(), "missing. See `neoctl ledger verify`."),
        (absent(store), "not held here, and so left out. Another host or a backup may have a copy."),
        (dropped, "dropped to make room, and so left out. A host or a neighbour had a copy."),
    ):
        for log, spans in gaps.items():
            if spans and log.stream in streams and (choice.authors is None or log.author in choice.authors):
                yield f"{title_of(ledger, log)}: {spans} {why}"


def chosen_rows(ledger: Ledger, choice: Choice) -> Iterator[Row]:
    """Each log in its own order, whatever its clock did, and the logs merged by time."""
    logs = [
        log for log in sorted(ledger.store.logs) if choice.authors is None or log.author in choice.authors
    ]
    offsets = _clock_offsets(ledger, logs)
    by_log = [chain.from_iterable(_rows(ledger, log, choice, offsets)) for log in logs]
    rows = iter(heapq.merge(*by_log, key=attrgetter("time")))
    return iter(deque(rows, choice.last)) if choice.last else rows


def _hint(text: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(text.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"There are: {', '.join(sorted(set(known))[:30])}."


def _clock_offsets(ledger: Ledger, logs: list[LogId]) -> dict[tuple[str, int], int]:
    """By author and spell."""
    corrections = []
    for log in logs:
        for batch in ledger.store.holding_kinds(log, ledger.store.held(log).spans, [ClockSet.kind]):
            for ref, record in batch:
                body = (
                    ledger.table.body_of(record, log.stream, "node") if record.kind == ClockSet.kind else None
                )
                if isinstance(body, ClockSet) and ledger.membership.counts(ref):
                    corrections.append(
                        (body.source != "step", record.time_ms, log.author, body.spell, body.offset_ms)
                    )
    return {(author, spell): offset_ms for _, _, author, spell, offset_ms in sorted(corrections)}


def _rows(
    ledger: Ledger, log: LogId, choice: Choice, offsets: dict[tuple[str, int], int]
) -> Iterator[list[Row]]:
    """A batch at a time. The inner loop runs for each of millions of readings, so it calls little."""
    membership, did, stream, epoch, branch = ledger.membership, log.author, log.stream, log.epoch, log.branch
    name, author = membership.name_of(did), membership.members.get(did)
    readers = ledger.table.readers(stream, author.role) if author else {}
    last_counted, since_ms, until_ms = membership.last_counted(log), choice.since_ms, choice.until_ms
    spans = ledger.store.held(log).spans - ledger.standing.forks.moved(log)
    if choice.last and choice == Choice(choice.authors, last=choice.last):
        spans = _tail(spans, choice.last)
    shown_ms, shown, kind, is_chosen = None, "", None, False
    for batch in ledger.store.batches(log, spans, choice.may_be_in):
        rows, wanted = [], batch.spans & spans
        for seq, record in enumerate(map(decoder(Record), batch.records), batch.first_seq):
            if record.kind != kind:
                kind, is_chosen = record.kind, record.kind.startswith(choice.kinds)
                read = readers.get(kind)
            time_ms, clock = record.time_ms, _SET
            if record.unset_clock:
                offset_ms = offsets.get((did, record.unset_clock))
                time_ms, clock = (
                    (time_ms, "unset") if offset_ms is None else (time_ms + offset_ms, "corrected")
                )
            if is_chosen and since_ms <= time_ms < until_ms:
                if time_ms != shown_ms:
                    shown_ms, shown = time_ms, precise_timestamp(time_ms)
                try:
                    body = read(record.body).describe() if read else {"msgpack": record.body}
                except DECODING_ERRORS:
                    body = {"msgpack": record.body}
                rows.append(
                    Row(shown, clock, name, kind, did, stream, epoch, branch, seq, seq > last_counted, body)
                )
        yield rows if wanted == batch.spans else [row for row in rows if row.seq in wanted]


def _tail(spans: Spans, count: int) -> Spans:
    for first, last in reversed(spans.ranges):
        count -= last - first + 1
        if count <= 0:
            return spans - Spans.of(1, first - count - 1)
    return spans
