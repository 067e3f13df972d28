"""A node's backlog: the batches of duties' files that await a result, and the rules that bound it. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from heapq import nlargest
from itertools import takewhile
from typing import NamedTuple

from agent_neo.jobs.request import grouped
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.record import Ref
from agent_neo.metabolism.duties.account import STRIKES_TO_STALL
from agent_neo.metabolism.duties.duty import Then
from agent_neo.metabolism.duties.feature import Load
from agent_neo.metabolism.duties.folder import File
from agent_neo.metabolism.duties.records import DutyFiled, DutyHanded, DutySettled
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import DUTY_JOB_BYTES_MAX, DUTY_JOB_FILES_MAX

BATCHES_A_BACKLOG = 8  # at least, so that shedding one is never shedding all
UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp")
#: A clock that reads earlier than 2025 has been lost, and says nothing of a file's age.
BELIEVABLE_MS = 1_735_689_600_000


@dataclass
class Batch:
    filed: DutyFiled
    ref: Ref
    time_ms: int
    size_bytes: int
    handed: DutyHanded | None = None

    @property
    def files(self) -> list[File]:
        return [File(clip.path, clip.size_bytes, clip.modified_ns) for clip in self.filed.clips]

    def expires_ms(self, then: Then) -> int | None:
        return self.time_ms + round(then.expire_s * 1000) if self.time_ms > BELIEVABLE_MS else None


class _Ran(NamedTuple):
    serial: int
    fruitless_files: int  # all of the batch, or else 0
    reason: str


class Batches:
    """Each record of a batch names the `DutyFiled` as one that it depends on."""

    kinds = (DutyFiled, DutyHanded, DutySettled)

    def __init__(self, node: str) -> None:
        self.journal_of: str | None = node
        self.reset()

    def reset(self) -> None:
        self.open: dict[str, Batch] = {}
        self.shed_files: dict[str, int] = {}
        self._latest: dict[str, list[_Ran]] = {}  # by duty, newest first
        self.serial = 0

    def apply(self, entry: Entry[DutyFiled | DutyHanded | DutySettled]) -> None:
        match body := entry.body:
            case DutyFiled():
                self.open[body.batch] = Batch(
                    body, entry.ref, entry.time_ms, sum(clip.size_bytes for clip in body.clips)
                )
                self.serial = max(self.serial, body.serial)
            case DutyHanded() if body.batch in self.open:
                self.open[body.batch].handed = body
            case DutySettled():
                batch = self.open.pop(body.batch, None)
                if body.fate == "shed":
                    self.shed_files[body.name] = self.shed_files.get(body.name, 0) + body.files
                elif body.fate == "ran" and batch:
                    ran = _Ran(
                        batch.filed.serial, body.files * (body.files == len(batch.filed.clips)), body.reason
                    )
                    self._latest[body.name] = nlargest(
                        STRIKES_TO_STALL, [ran, *self._latest.get(body.name, ())]
                    )

    def oldest_first(self, name: str | None = None) -> list[Batch]:
        found = (batch for batch in self.open.values() if name in (None, batch.filed.name))
        return sorted(found, key=lambda batch: batch.filed.serial)

    def waiting(self, name: str | None = None) -> list[Batch]:
        """Those that no other node has taken."""
        return [
            one for one in self.oldest_first(name) if not one.handed or one.handed.node == self.journal_of
        ]

    def has_filed(self, name: str) -> bool:
        return name in self._latest or name in self.shed_files or bool(self.oldest_first(name))

    def load_of(self, name: str) -> Load:
        fruitless = list(takewhile(lambda ran: ran.fruitless_files, self._latest.get(name, ())))
        is_stalled = sum(ran.fruitless_files for ran in fruitless) >= STRIKES_TO_STALL
        stall = f"its files get no result: {fruitless[0].reason}" if is_stalled else ""
        return Load(*_totals(self.waiting(name)), self.shed_files.get(name, 0), stall)

    def save(self) -> bytes:
        return encode((self.open, self.shed_files, self._latest, self.serial))

    def load(self, saved: bytes) -> None:
        self.open, self.shed_files, self._latest, self.serial = decode(
            saved, tuple[dict[str, Batch], dict[str, int], dict[str, list[_Ran]], int]
        )


def _totals(batches: Sequence[Batch]) -> tuple[int, int]:
    return sum(len(one.filed.clips) for one in batches), sum(one.size_bytes for one in batches)


def is_wanted(file: File, then: Then) -> bool:
    *folders, name = file.path.decode(errors="replace").lower().split("/")
    if any(part.startswith(".") for part in (*folders, name)) or name.endswith(UNFINISHED_SUFFIXES):
        return False
    patterns = [pattern.strip() for pattern in then.pattern.lower().split(",")]
    return any(fnmatchcase("/".join([*folders, name]) if "/" in one else name, one) for one in patterns)


def complete(loose: Sequence[File], before: Mapping[File, float]) -> list[File]:
    """While the command runs: those that have not changed since the last look, less the newest."""
    newest = max(loose, key=lambda file: file.modified_ns, default=None)
    return [file for file in loose if file in before and file != newest]


def in_batches(files: Iterable[File], then: Then) -> Iterator[list[File]]:
    count_max = min(max(then.backlog_files // BATCHES_A_BACKLOG, 1), DUTY_JOB_FILES_MAX)
    bytes_max = min(then.backlog_bytes // BATCHES_A_BACKLOG, DUTY_JOB_BYTES_MAX)
    oldest_first = sorted(files, key=lambda file: (file.modified_ns, file.path))
    return grouped(oldest_first, lambda file: file.size_bytes, count_max, bytes_max)


def to_shed(waiting: Sequence[Batch], then: Then) -> Iterator[Batch]:
    """The oldest go first, but those whose job has begun go last."""
    count, size_bytes = _totals(waiting)
    for batch in sorted(waiting, key=lambda batch: batch.handed is not None):
        if count > then.backlog_files or size_bytes > then.backlog_bytes:
            yield batch
            count, size_bytes = count - len(batch.filed.clips), size_bytes - batch.size_bytes
