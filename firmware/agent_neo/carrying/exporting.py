"""Writes all that a replica holds, and the blobs worth carrying, into one file."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from agent_neo.blobs.store import BlobStore
from agent_neo.carrying.cargo import whole_size
from agent_neo.carrying.envelope import Circle, Sealer, is_replaceable
from agent_neo.carrying.parts import LABEL_PURPOSE, Block, Label, Maker, Needed, Records
from agent_neo.identity.keys import Key
from agent_neo.identity.signed import Signed
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId
from agent_neo.mesh.extents import pack_runs
from agent_neo.runtime import durable
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import BadInput, NeoError
from agent_neo.runtime.limits import CARGO_BLOBS_MAX, PULL_BYTES

_RUN_OVERHEAD_BYTES = 256


class Exported(Struct):
    fleet_records: int = 0
    journal_records: int = 0
    blobs: list[str] = []
    blobs_lacking: list[str] = []
    blobs_over_limit: list[str] = []
    file_bytes: int = 0


def export_file(path: Path, ledger: Ledger, key: Key, cids: Sequence[str], blob_bytes_max: int) -> Exported:
    """The first of `cids` have the first claim on the room."""
    if not ledger.membership.active(key.did):
        raise NeoError("This machine has been revoked, so nobody would take its file. Enroll it anew.")
    _require_free(path, ledger.membership.founder)
    done = Exported()
    try:
        with durable.writing(path) as write:
            sealer = Sealer(write, ledger.membership, key.did)
            fleet_logs, journals = _logs_in_order(ledger, key.did)
            done.fleet_records = _add_records(sealer, Circle.FLEET, _batches(ledger, fleet_logs))
            label = Signed.by(key, LABEL_PURPOSE, Label(sealer.file_id, ledger.stamp().time_ms))
            sealer.add(Circle.FLEET, encode(Maker(label)))
            done.journal_records = _add_records(sealer, Circle.OWNER, _batches(ledger, journals))
            needed = list(dict.fromkeys(cids))[:CARGO_BLOBS_MAX]
            sealer.add(Circle.OWNER, encode(Needed(needed)))
            _add_blobs(sealer, BlobStore(ledger.folder), needed, blob_bytes_max, done)
            sealer.finish()
        done.file_bytes = path.stat().st_size
    except OSError as error:
        is_too_large = error.errno in (errno.ENOSPC, errno.EFBIG)
        step = "Make room, or lower --max-mb" if is_too_large else "Put it elsewhere"
        raise NeoError(f"{path} cannot be written: {error.strerror}. {step}.") from None
    return done


def _require_free(path: Path, founder: str) -> None:
    if not path.parent.is_dir():  # making it could hide that the stick is not mounted
        raise BadInput(f"There is no folder {path.parent}. Mount the stick, or put the file elsewhere.")
    if os.path.lexists(path):
        if path.is_file():
            with path.open("rb") as file:
                if is_replaceable(file, founder):
                    return
        raise NeoError(f"{path} exists, and only this fleet's carried file is replaced. Choose another name.")


def _logs_in_order(ledger: Ledger, me: str) -> tuple[list[LogId], list[LogId]]:
    """The founder's first and then the owners', so that the reader meets no author before its enrolment."""
    membership = ledger.membership
    owners = {did for did, member in membership.members.items() if member.role == "owner"}
    logs = sorted(
        ledger.store.logs, key=lambda log: (log.author != membership.founder, log.author not in owners, log)
    )
    journals = [log for log in logs if log.stream == "journal" and membership.same_owner(log.author, me)]
    return [log for log in logs if log.stream == "fleet"], journals


def _batches(ledger: Ledger, logs: Iterable[LogId]) -> Iterator[Batch]:
    """Those that are not void."""
    for log in logs:
        held = ledger.store.held(log)
        yield from ledger.store.batches(
            log, held.spans.up_to(int(min(held.seq, ledger.standing.acceptable(log))))
        )


def _add_records(sealer: Sealer, circle: Circle, batches: Iterable[Batch]) -> int:
    count = 0
    for group in _groups(batches):
        sealer.add(circle, encode(Records(pack_runs(group))))
        count += sum(len(batch.records) for batch in group)
    return count


def _groups(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Each no larger than the answer to a pull, which is all that `unpack_runs` accepts."""
    group, size_bytes = list[Batch](), 0
    for batch in batches:
        is_new_run = not group or group[-1].hash != batch.previous_hash
        size_bytes += batch.size_bytes + len(batch.records) + _RUN_OVERHEAD_BYTES * is_new_run
        group.append(batch)
        if size_bytes >= PULL_BYTES:
            yield group
            group, size_bytes = [], 0
    if group:
        yield group


def _add_blobs(sealer: Sealer, blobs: BlobStore, cids: list[str], room_bytes: int, done: Exported) -> None:
    written: set[str] = set()

    def add(block: str) -> bool:
        if block not in written and (data := blobs.block(block)) is not None:
            sealer.add(Circle.OWNER, encode(Block.of(block, data)))
            written.add(block)
        return block in written

    for cid in cids:
        size_bytes = whole_size(blobs, cid)
        if size_bytes is not None and size_bytes > room_bytes:
            done.blobs_over_limit.append(cid)
        elif size_bytes is not None and add(cid) and all(map(add, blobs.blocks_of(cid))):
            done.blobs.append(cid)
            room_bytes -= size_bytes
        else:
            done.blobs_lacking.append(cid)
