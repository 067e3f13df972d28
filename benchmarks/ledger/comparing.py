"""What every store is held to: the right records back, and a ratio to the SQLite layout that does best."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from agent_neo.ledger.record import Record, verify_batch
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid
from benchmarks.ledger.ours import OURS, NeoStore
from benchmarks.ledger.peers import SQLITES, Peer
from benchmarks.ledger.readings import DataSet
from benchmarks.report import Row

Store = NeoStore | Peer


@dataclass
class Findings:
    rows: list[Row] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def compared(
    measure: str, unit: str, figures: Mapping[str, float], goal: float | None, *, more_is_better: bool = False
) -> Row:
    peers = {name: value for name, value in figures.items() if name != OURS}
    layouts = [peers[layout.name] for layout in SQLITES if layout.name in peers]
    best = (max if more_is_better else min)(layouts, default=None)
    return Row(measure, unit, figures.get(OURS), best, more_is_better=more_is_better, goal=goal, peers=peers)


def faults_in(store: Store, data: DataSet, count: int) -> list[str]:
    """A closed store must hold just the first `count` readings, chained and signed."""
    expected = (
        encode(Record(body.kind, stamp.time_ms, (), encode(body)))
        for body, stamp in islice(data.endless(), count)
    )
    last = None
    try:
        for batch in store.batches():
            if batch.records != tuple(islice(expected, len(batch.records))):
                raise Invalid(f"records from {batch.first_seq:,} on are not those written")
            if batch.hash_at(batch.last_seq) != batch.hash or (last and last.hash != batch.previous_hash):
                raise Invalid(f"the chain is broken by record {batch.last_seq:,}")
            last = batch
        if not last or last.last_seq != count:
            raise Invalid(f"it gave back {last.last_seq if last else 0:,} of {count:,} records")
        verify_batch(last)  # its signature covers all the rest
    except Invalid as error:
        return [f"{store.name}, {data.name}: {error}"]
    return []
