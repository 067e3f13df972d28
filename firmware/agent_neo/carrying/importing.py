"""Takes from a carried file what this machine would take from a peer, and checks it as strictly."""

import asyncio
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from agent_neo.blobs.store import BlobStore
from agent_neo.carrying.cargo import Cargo, whole_size
from agent_neo.carrying.envelope import Opener
from agent_neo.carrying.parts import LABEL_PURPOSE, Block, Label, Maker, Needed, Part, Records
from agent_neo.identity.keys import Key
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Batch, LogId, Stream
from agent_neo.ledger.settings import Settings
from agent_neo.ledger.writer import Writer
from agent_neo.mesh.extents import unpack_runs
from agent_neo.mesh.keeping import is_offered
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import BadInput, Invalid, NeoError
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MIB


class Imported(Struct):
    """The counts are of what is new here."""

    maker: str | None = None
    made_ms: int | None = None
    is_own_owners: bool = True
    fleet_records: int = 0
    journal_records: int = 0
    journals_passed_over: int = 0
    blobs: list[str] = []
    blob_bytes: int = 0
    problems: list[str] = []  # sentences, one of each sort


def count_records(ledger: Ledger, stream: Stream) -> int:
    """Those past a fork count once, in their branch."""
    ends, logs = ledger.standing.forks.end, ledger.store.logs.items()
    return sum(
        held.spans.up_to(int(min(held.seq, ends(log)))).count for log, held in logs if log.stream == stream
    )


class Importer:
    def __init__(self, key: Key, ledger: Ledger, writer: Writer, settings: Settings) -> None:
        self._key = key
        self._ledger = ledger
        self._writer = writer
        self._settings = settings
        self._blobs = BlobStore(ledger.folder)
        self._is_host = ledger.membership.members[key.did].role == "host"
        self._done = Imported()
        self._problems: dict[str, str] = {}
        self._passed_over: set[str] = set()
        self._lacking: list[str] = []
        self._trusts_blobs = False

    async def take(self, path: Path, blob_bytes_max: int) -> Imported:
        """Once only. Raises if the file does not open, or the disk fails; what was taken by then stays."""
        done = self._done
        if not path.is_file():
            raise BadInput(f"There is no file {path}. Check that the stick is mounted.")
        with path.open("rb") as file:
            opener = await asyncio.to_thread(
                Opener, file, str(path), self._ledger.membership.founder, self._key
            )
            done.is_own_owners, frames = opener.is_own_owners, opener.frames()
            while frame := await asyncio.to_thread(next, frames, None):
                try:
                    part: Part = decode(frame[1], Part)  # type: ignore[arg-type]
                    await self._take_part(part, opener.file_id, blob_bytes_max)
                except Invalid as error:
                    self._refuse(error)
        if opener.damage:
            advice = "What was sound has been kept. Import another copy for the rest."
            self._problems = {"damage": f"{path} {opener.damage}. {advice}"} | self._problems
        done.blobs = await asyncio.to_thread(self._whole, self._lacking)
        done.journals_passed_over, done.problems = len(self._passed_over), list(self._problems.values())
        return done

    async def _take_part(self, part: Part, file_id: bytes, blob_bytes_max: int) -> None:
        match part:
            case Records(runs):
                self._passed_over |= {run.log.author for run in runs if not self._takes(run.log)}
                taken = [run for run in runs if self._takes(run.log)]
                await self._store(await asyncio.to_thread(list, unpack_runs(taken)))
            case Maker():
                self._meet(part, file_id)
            case Needed(cids) if self._trusts_blobs:
                whole = set(await asyncio.to_thread(self._whole, cids))
                self._lacking = [cid for cid in cids if cid not in whole]
                if self._is_host:  # before the blocks, or another command could tidy them away
                    Cargo(self._ledger.folder).hold(reversed(cids))
            case Block() if self._trusts_blobs:
                await asyncio.to_thread(self._keep, part, blob_bytes_max)
            case Block():
                self._problems["maker"] = (
                    "Its blobs were left out, since it is not shown to be by one of this owner's current "
                    "machines. Export it again from one that is."
                )

    def _meet(self, maker: Maker, file_id: bytes) -> None:
        """Records carry their own signatures. Blobs have only the maker's word that they are wanted."""
        label, author = maker.label.open(LABEL_PURPOSE, Label), maker.label.author
        if label.file_id != file_id:
            raise Invalid("its label is that of another file")
        membership = self._ledger.membership
        self._done.maker, self._done.made_ms = membership.name_of(author), label.time_ms
        self._trusts_blobs = bool(membership.active(author)) and membership.same_owner(author, self._key.did)

    def _takes(self, log: LogId) -> bool:
        me, membership = self._key.did, self._ledger.membership
        return log.stream == "fleet" or is_offered(
            log, me, me=me, keepers=[], membership=membership, settings=self._settings
        )

    async def _store(self, batches: list[Batch]) -> None:
        """Again while that helps: one batch may enroll the author of the next, or show a fork."""
        ledger, done = self._ledger, self._done
        while pending := [piece for batch in batches for piece in self._news_in(batch)]:
            stream, revision = pending[0].log.stream, ledger.revision
            before = count_records(ledger, stream)
            writes = [self._writer.receive([(batch, False)]) for batch in pending]
            errors = [error for error in await asyncio.gather(*writes, return_exceptions=True) if error]
            gained = count_records(ledger, stream) - before
            if stream == "fleet":
                done.fleet_records += gained
            else:
                done.journal_records += gained
            for error in errors:
                if not isinstance(error, Invalid):
                    raise error
            if gained <= 0 and revision == ledger.revision:
                for error in errors:
                    self._refuse(error)
                return

    def _news_in(self, batch: Batch) -> Iterator[Batch]:
        """The file cannot be asked again for a branch, as a peer is. So what lies past a fork is refiled."""
        standing, store = self._ledger.standing, self._ledger.store
        pieces = [batch]
        for branch in standing.forks.family(batch.log)[1:]:
            if branch != batch.log and branch.first_seq <= batch.last_seq:
                piece = batch.starting_at(branch.first_seq)
                if piece.first_seq == branch.first_seq:
                    is_its = branch == branch.branching(piece.first_seq, piece.hash_at(piece.first_seq))
                else:
                    is_its = store.hash_at(branch, piece.first_seq - 1) == piece.previous_hash
                pieces += [piece.filed_under(branch)] if is_its else []
        for piece in pieces:
            log = piece.log
            is_void = log.author in standing.membership.members and piece.first_seq > standing.acceptable(log)
            lacking = piece.spans - store.held(log).spans - store.notes.get("dropped", log)
            if not is_void and (lacking or store.hash_at(log, piece.last_seq) not in (None, piece.hash)):
                yield piece

    def _keep(self, block: Block, blob_bytes_max: int) -> None:
        data = block.verified()
        if self._blobs.touch(block.cid):
            return
        if self._done.blob_bytes + len(data) > blob_bytes_max:
            self._problems["room"] = (
                f"Its blobs come to over {blob_bytes_max / MIB:g} MiB. Raise --max-mb, or import it again."
            )
        elif shutil.disk_usage(self._ledger.folder).free - len(data) < DISK_RESERVE_BYTES:
            raise NeoError(
                f"The records were taken, but {self._ledger.folder} has no room for all the blobs. "
                "Make room, and import the file again."
            )
        else:
            self._blobs.put_block(block.cid, data)
            self._done.blob_bytes += len(data)

    def _whole(self, cids: list[str]) -> list[str]:
        return [cid for cid in cids if whole_size(self._blobs, cid) is not None]

    def _refuse(self, error: BaseException) -> None:
        self._problems.setdefault(
            "refused", f"Part of it was refused: {error}. Run `neoctl ledger verify` where it was made."
        )
