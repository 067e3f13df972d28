"""Collects the batches of one commit: our own new records, and those that peers sent."""

from collections.abc import Callable, Sequence

from agent_neo.identity.keys import Key
from agent_neo.ledger.index import Index
from agent_neo.ledger.kinds import Body
from agent_neo.ledger.membership import Membership
from agent_neo.ledger.record import Batch, Head, LogId, Record, Ref, sign_batch, verify_batch
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import Invalid, NeoError


class Transaction:
    def __init__(self, index: Index, membership: Membership, epoch: Callable[[], str], time_ms: int) -> None:
        self.batches: list[Batch] = []
        self._index = index
        self._membership = membership
        self._epoch = epoch
        self._time_ms = time_ms
        self._heads: dict[LogId, Head] = {}

    def append(self, key: Key, *bodies: Body, after: Sequence[Ref] = ()) -> Ref:
        """Sign `bodies` as one batch. Returns the place of the last."""
        author = self._membership.active(key.did)
        if author is None:
            raise NeoError(f"{self._membership.name_of(key.did)} is not a member of this fleet. Enroll anew.")
        log = LogId(key.did, bodies[0].stream, self._epoch())
        assert all(body.stream == log.stream and author.role in body.authors for body in bodies)
        records = [Record(body.kind, self._time_ms, tuple(after), encode(body)) for body in bodies]
        self._add(sign_batch(key, self._head(log), records))
        return Ref(log, self._head(log).seq)

    def receive(self, batch: Batch) -> None:
        """Take a peer's batch. One that is already held is ignored; one that cannot be right raises."""
        if self._index.holds(batch.head) or batch in self.batches:
            return
        if batch.last_seq > self._membership.last_acceptable(batch.log):
            raise Invalid(f"{batch.log.author} is revoked or not a member")
        head = self._head(batch.log)
        if (batch.first_seq, batch.previous_hash) != (head.seq + 1, head.hash):
            raise Invalid(
                f"record {batch.first_seq} by {batch.log.author} does not follow the {head.seq} held"
            )
        verify_batch(batch)
        self._add(batch)

    def _head(self, log: LogId) -> Head:
        return self._heads.get(log) or self._index.head(log)

    def _add(self, batch: Batch) -> None:
        self.batches.append(batch)
        self._heads[batch.log] = batch.head
