"""What the member is doing when the power goes. Each asserts that it did what it is named for.

A workload is a generator. What comes before its first `yield` is preparation, and is not cut. Each `yield`
names the phase that follows.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from agent_neo.ledger.record import Batch
from agent_neo.ledger.settings import SERIAL
from agent_neo.ledger.spans import Spans
from agent_neo.runtime import limits
from benchmarks.power_cuts.card import PAGE_BYTES
from benchmarks.power_cuts.member import NODE, PEERS, Member, enrolment, records_in

Workload = Callable[[Member], Iterator[str]]


def first_start(member: Member) -> Iterator[str]:
    yield "first start"
    _enrolled(member)
    member.append()


def keys(member: Member) -> Iterator[str]:
    yield "keys"
    member.save_owner_key("first")
    member.save_identity()
    member.save_owner_key("second")


def appends(member: Member) -> Iterator[str]:
    _enrolled(member)
    member.seal()
    for _ in range(member.random.randrange(8)):  # so that the pages have been used before
        member.append(size_bytes=5000)
    member.seal()
    yield "appending"
    for size_bytes in (8, 8, 3000, 8):
        member.append(size_bytes=size_bytes)
    member.append(3, size_bytes=member.random.randrange(1500, 4000))
    member.commit(member.readings(2), [member.from_peer(name, 2, 700) for name in PEERS])
    yield "receiving out of order"
    batches = [member.from_peer("barn", 2) for _ in range(3)]
    for batch in reversed(batches):
        member.receive(batch)
    yield "an oversize commit"
    lap = member.ledger.store.ring.lap
    member.append(size_bytes=limits.RING_PAGES_MAX * PAGE_BYTES)
    assert member.ledger.store.ring.lap == lap + 1
    member.append()


def sealing(member: Member) -> Iterator[str]:
    _enrolled(member)
    store = member.ledger.store
    yield "growing the ring"
    while store.ring.pages < limits.RING_PAGES_MAX:
        member.append()
    yield "sealing"
    while store.ring.lap < 3:
        member.commit(member.readings(), [member.from_peer("gate", 1, member.random.randrange(9000, 30_000))])
    member.append()


def merging(member: Member) -> Iterator[str]:
    _enrolled(member)
    yield "merging"
    while not any(name.first_lap < name.last_lap for name in member.ledger.store.archive.segments):
        member.commit(member.readings(), [member.from_peer("well")])
        member.seal()
    assert member.ledger.store.archive.catalog.exists()


def pruning(member: Member) -> Iterator[str]:
    _enrolled(member)
    for _ in range(2):
        old = member.commit(member.readings(3), [member.from_peer(name, 2) for name in PEERS])
        member.seal()
    member.commit(member.readings(), [member.from_peer(name) for name in PEERS])
    yield "pruning"
    spare = {batch.log: Spans.of(1, batch.last_seq) for batch in old[1:]}
    assert member.prune(spare) == spare
    member.append()


def checkpoints(member: Member) -> Iterator[str]:
    _enrolled(member)
    for serial in ("a1", "b2"):
        yield "settings"
        member.commit([member.settings.change(SERIAL, member.ledger.membership.members[NODE.did], serial)])
        member.append(2)
        yield "checkpoints and spares"
        member.checkpoint()
    assert len(records_in(member.ledger.checkpoints.spare())) == len(enrolment().records) + 2


def blobs(member: Member) -> Iterator[str]:
    _enrolled(member)
    yield "blobs"
    member.put_blob(member.random.randbytes(100))
    member.put_blob(member.random.randbytes(limits.BLOCK_BYTES + 1))


def mending_the_ring(member: Member) -> Iterator[str]:
    member.start()
    member.seal()  # which grows the ring
    member.receive(enrolment())
    middle = member.append()
    member.append()
    member.commit([member.settings.change(SERIAL, member.ledger.membership.members[NODE.did], "a1")])
    member.checkpoint()
    head = member.append()
    destroy(member, middle, head)
    garble(member, member.ledger.store.ring.path, 1, 3, 4)  # the spare has the setting, in page 3
    spared = records_in(member.ledger.checkpoints.spare())
    yield "mending the ring"
    member.start()
    assert all(member.ledger.record(ref) for ref in spared)
    member.append()
    _refill(member, middle, head)


def mending_files(member: Member) -> Iterator[str]:
    member.save_identity()
    _enrolled(member)
    batches = []
    for _ in range(3):
        member.seal()
        batches.append(member.append(2, size_bytes=5000))
    member.checkpoint()
    vanished, ruined = batches[0], batches[1]
    first, second, third = sorted(member.ledger.store.archive.folder.iterdir())
    destroy(member, vanished, ruined)
    garble(member, first, 0)
    second.unlink()
    garble(member, third, 1, 2)
    garble(member, member.folder / "spare" / "fleet", 0)
    garble(member, member.folder / "ledger" / "cache" / "savedtally", 0, 1)
    yield "mending files"
    member.start()
    member.audit()
    assert member.ledger.store.missing() == {ruined.log: vanished.spans | ruined.spans}
    _refill(member, vanished, ruined)


WORKLOADS: tuple[Workload, ...] = (
    *(first_start, keys, appends, sealing, merging, pruning, checkpoints, blobs),
    *(mending_the_ring, mending_files),
)


def _enrolled(member: Member) -> None:
    member.start()
    member.receive(enrolment())


def destroy(member: Member, *batches: Batch) -> None:
    member.promise(destroyed=frozenset(records_in(batches)))


def _refill(member: Member, *batches: Batch) -> None:
    for batch in batches:
        member.receive(batch)
        member.promise(destroyed=member.promises.destroyed - records_in([batch]).keys())


def garble(member: Member, path: Path, *pages: int) -> None:
    with path.open("r+b") as file:
        for page in pages:
            file.seek(page * PAGE_BYTES)
            file.write(member.random.randbytes(PAGE_BYTES))
