"""Brings records to the peers that should have them. The clock and the network are passed in.

Peers tell each other their heads, and whoever is behind pulls. The same exchange spreads a new record
and heals a month apart, and since each log is pulled from one peer at a time, nothing comes twice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId, Ref
from agent_neo.mesh.signal import Message, Peer
from agent_neo.runtime.clock import Clock
from agent_neo.runtime.limits import PULL_BYTES

COMPARE_EVERY_S = 60.0
PULL_TIMEOUT_S = 60.0
PEER_SILENCE_S = 3 * COMPARE_EVERY_S
_BATCH_OVERHEAD_BYTES = 256


class Heads(Message, frozen=True):
    kind = "ledger.heads"
    from_newcomers = True

    heads: list[Ref]


class Pull(Message, frozen=True):
    kind = "ledger.pull"
    from_newcomers = True

    id: int
    after: list[Ref]


class Batches(Message, frozen=True):
    kind = "ledger.batches"
    from_newcomers = True  # how a node enrolled out of reach brings its own enrolment

    pull: int
    batches: list[Batch]


@dataclass
class _Partner:
    heard_s: float
    told_s: float
    heads: dict[LogId, int] | None = None  # None until it has answered
    pulling: dict[LogId, int] = field(default_factory=dict)
    pull_id: int = 0
    pulled_s: float = 0.0


class CatchUp:
    def __init__(
        self,
        ledger: Ledger,
        clock: Clock,
        send: Callable[[Peer, Message], None],
        offers: Callable[[Peer, LogId], bool],
        takes: Callable[[LogId], bool],
    ) -> None:
        self.partners: dict[Peer, _Partner] = {}
        self._ledger = ledger
        self._clock = clock
        self._send = send
        self._offers = offers
        self._takes = takes
        self._untold: set[LogId] = set()
        self._pull_ids = count(1)

    def meet(self, peer: Peer) -> None:
        now_s = self._clock.now_s()
        self.partners[peer] = _Partner(heard_s=now_s, told_s=now_s)
        self._tell_all(peer)

    def part(self, peer: Peer) -> None:
        if self.partners.pop(peer, None):
            self._pull()

    def compare_again(self) -> None:
        for peer in self.partners:
            self._tell_all(peer)

    def compare_with(self, peer: Peer) -> None:
        if peer in self.partners:
            self._tell_all(peer)

    def grew(self, logs: set[LogId]) -> None:
        """Fleet records go out at once. Journals wait for the tick, so that a busy one is pulled in bulk."""
        self._tell_news({log for log in logs if log.stream == "fleet"})
        self._untold.update(log for log in logs if log.stream == "journal")

    def tick(self) -> bool:
        """Whether it gave up waiting for anything."""
        now_s, gave_up = self._clock.now_s(), False
        self._tell_news(self._untold)
        self._untold = set()
        for peer, partner in list(self.partners.items()):
            if now_s - partner.heard_s > PEER_SILENCE_S:
                self.part(peer)
                gave_up = True
            elif partner.pulling and now_s - partner.pulled_s > PULL_TIMEOUT_S:
                self.pull_ended(peer, partner.pull_id)
                gave_up = True
            elif now_s - partner.told_s > COMPARE_EVERY_S:
                self._tell_all(peer)
        return gave_up

    def on_heads(self, peer: Peer, message: Heads) -> None:
        if peer not in self.partners:
            self.meet(peer)
        partner = self.partners[peer]
        partner.heard_s = self._clock.now_s()
        partner.heads = (partner.heads or {}) | {head.log: head.seq for head in message.heads}
        self._pull()

    def on_pull(self, peer: Peer, message: Pull) -> None:
        batches, size_bytes = [], 0
        for batch in self._wanted_batches(peer, message.after):
            batches.append(batch)
            size_bytes += batch.size_bytes + _BATCH_OVERHEAD_BYTES
            if size_bytes >= PULL_BYTES:
                break
        self._send(peer, Batches(message.id, batches))

    def wanted(self, message: Batches) -> list[Batch]:
        """What to store of a peer's answer. Call `pull_ended` once that is done."""
        return [batch for batch in message.batches if self._takes(batch.log)]

    def pull_ended(self, peer: Peer, pull_id: int) -> None:
        partner = self.partners.get(peer)
        if partner and partner.heads and partner.pulling and partner.pull_id == pull_id:
            # Answers come in the order asked. If the first log did not move, this peer cannot help with it.
            log, seq = next(iter(partner.pulling.items()))
            if self._seq(log) == seq:
                partner.heads.pop(log, None)
            partner.pulling = {}
        self._pull()

    def has_answered(self, peer: Peer) -> bool:
        return self.partners[peer].heads is not None

    def is_behind(self, peer: Peer) -> bool:
        """Whether `peer` has records that we want and lack."""
        return any(self._lacking(self.partners[peer]))

    def has_delivered_to(self, peer: Peer) -> bool:
        """Whether `peer` has said that it holds all our fleet records."""
        partner = self.partners.get(peer)
        theirs = (partner and partner.heads) or {}
        ours = self._offered(peer, (log for log in self._ledger.index.heads if log.stream == "fleet"))
        return all(theirs.get(head.log, 0) >= head.seq for head in ours)

    def _seq(self, log: LogId) -> int:
        head = self._ledger.index.heads.get(log)
        return head.seq if head else 0

    def _lacking(self, partner: _Partner) -> Iterator[LogId]:
        acceptable = self._ledger.membership.last_acceptable
        for log, seq in (partner.heads or {}).items():
            if self._seq(log) < min(seq, acceptable(log)) and self._takes(log):
                yield log

    def _pull(self) -> None:
        under_way = {log for partner in self.partners.values() for log in partner.pulling}
        for peer, partner in self.partners.items():
            if not partner.pulling:
                # Fleet logs first: a revocation must not queue behind a month of readings.
                logs = sorted(set(self._lacking(partner)) - under_way, key=lambda log: (log.stream, log))
                if logs:
                    under_way.update(logs)
                    partner.pulling = {log: self._seq(log) for log in logs}
                    partner.pull_id, partner.pulled_s = next(self._pull_ids), self._clock.now_s()
                    self._send(peer, Pull(partner.pull_id, [Ref(log, self._seq(log)) for log in logs]))

    def _wanted_batches(self, peer: Peer, wanted: list[Ref]) -> Iterator[Batch]:
        for start in wanted:
            for head in self._offered(peer, [start.log]):
                for batch in self._ledger.batches(start.log, after=start.seq):
                    if batch.last_seq > head.seq:
                        break
                    yield batch

    def _offered(self, peer: Peer, logs: Iterable[LogId]) -> list[Ref]:
        acceptable = self._ledger.membership.last_acceptable
        heads = (Ref(log, int(min(self._seq(log), acceptable(log)))) for log in logs)
        return [head for head in heads if head.seq and self._offers(peer, head.log)]

    def _tell_all(self, peer: Peer) -> None:
        self.partners[peer].told_s = self._clock.now_s()
        self._send(peer, Heads(self._offered(peer, self._ledger.index.heads)))

    def _tell_news(self, logs: set[LogId]) -> None:
        for peer in self.partners if logs else ():
            if heads := self._offered(peer, logs):
                self._send(peer, Heads(heads))
