"""What a replica has for its peers: which records each may have, and the answers to their pulls."""

from collections.abc import Callable, Iterable, Iterator

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId
from agent_neo.ledger.spans import NONE, Spans
from agent_neo.mesh.digest import Digest
from agent_neo.mesh.extents import Extent, Pull, Runs, pack_runs
from agent_neo.mesh.metering import Carries
from agent_neo.mesh.signal import Peer, Tag, tag_of
from agent_neo.runtime.limits import PULL_BYTES, SMALL_RECORD_BYTES_MAX

_RUN_OVERHEAD_BYTES = 256


class Offering:
    def __init__(self, ledger: Ledger, offers: Callable[[Peer, LogId], bool]) -> None:
        self.offers = offers
        self.logs: dict[Tag, LogId] = {}
        self.fleet: dict[LogId, Spans] = {}
        self.fleet_digest = Digest()
        self._ledger = ledger
        self._store = ledger.store
        self.review(ledger.store.logs)

    def review(self, logs: Iterable[LogId]) -> None:
        """They have changed, or which of their records are void has."""
        for log in sorted(logs):
            self.logs[tag := tag_of(log)] = log
            if log.stream == "fleet" and (spans := self.held(log)):
                self.fleet[log] = spans
                self.fleet_digest.set(tag, self._extent(log, spans))
            elif log.stream == "fleet":
                self.fleet.pop(log, None)
                self.fleet_digest.discard(tag)

    def acceptable(self, log: LogId, spans: Spans) -> Spans:
        last = self._ledger.standing.acceptable(log)
        return spans if last >= spans.last else spans.up_to(int(last))

    def held(self, log: LogId) -> Spans:
        return self.acceptable(log, self._store.held(log).spans)

    def offered(self, peer: Peer, log: LogId) -> Spans:
        return self.held(log) if self.offers(peer, log) else NONE

    def extents(self, peer: Peer, logs: Iterable[LogId]) -> list[Extent]:
        return [self._extent(log, spans) for log in logs if (spans := self.offered(peer, log))]

    def journals(self, peer: Peer) -> list[Extent]:
        return self.extents(peer, (log for log in self._store.logs if log.stream == "journal"))

    def answer(self, peer: Peer, pull: Pull, carries: Carries) -> Runs:
        batches, size_bytes, withheld = [], 0, dict[LogId, Spans]()
        for whole in self._wanted(peer, pull):
            batch = whole if carries == Carries.ALL else small_end_of(whole)
            batches += [batch] if batch else []
            if batch is not whole:
                kept_back = whole.spans - (batch.spans if batch else NONE)
                withheld[whole.log] = withheld.get(whole.log, NONE) | kept_back
            is_new_run = len(batches) < 2 or batches[-2].hash != whole.previous_hash
            size_bytes += whole.size_bytes + len(whole.records) + _RUN_OVERHEAD_BYTES * is_new_run
            if size_bytes >= PULL_BYTES:
                break
        return Runs(pull.id, pack_runs(batches), [Extent.of(*pair) for pair in withheld.items()])

    def _wanted(self, peer: Peer, pull: Pull) -> Iterator[Batch]:
        for extent in pull.wanted:
            yield from self._store.batches(extent.log, extent.spans & self.offered(peer, extent.log))

    def _extent(self, log: LogId, spans: Spans) -> Extent:
        held = self._store.held(log)
        return Extent.of(log, spans, held.hash if spans.last == held.seq else b"")


def small_end_of(batch: Batch) -> Batch | None:
    """What a metered link may carry of it. The signature is at the end, so only the front can be cut."""
    if batch.log.stream == "fleet":
        return batch
    large = [
        seq for seq, data in enumerate(batch.records, batch.first_seq) if len(data) > SMALL_RECORD_BYTES_MAX
    ]
    first_seq = large[-1] + 1 if large else batch.first_seq
    return batch.starting_at(first_seq) if first_seq <= batch.last_seq else None
