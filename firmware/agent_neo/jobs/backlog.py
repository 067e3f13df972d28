"""Takes a duty's complete files into its backlog, sheds what exceeds it, and puts files away afterwards."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from agent_neo.feature import Services
from agent_neo.jobs.batches import Batch, Batches, complete, in_batches, is_wanted, to_shed
from agent_neo.jobs.coordinator import Coordination
from agent_neo.jobs.request import grouped
from agent_neo.metabolism.duties.account import STRIKES_TO_STALL
from agent_neo.metabolism.duties.duty import Then
from agent_neo.metabolism.duties.feature import Duties
from agent_neo.metabolism.duties.folder import CLASSIFIED, UNCLASSIFIED, File, Folder
from agent_neo.metabolism.duties.records import Clip, DutyFiled, DutySettled, Fate
from agent_neo.metabolism.duties.runner import Runner
from agent_neo.runtime import chance
from agent_neo.runtime.codec import encode
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import (
    BACKLOG_FILES_MAX,
    BATCH_RECORDS_MAX,
    INPUT_BYTES_MAX,
    MIB,
    RECORD_BYTES_MAX,
)

log = logging.getLogger(__name__)

LOOK_EVERY_S = 60.0
FAILED = "the skill failed on them"
OVER_CAP = "the backlog was over its cap"
UNUSABLE = f"the files were empty, or over {INPUT_BYTES_MAX // MIB} MiB"


@dataclass
class _Look:
    """The last at one duty's folder."""

    phase: int = -1
    then: Then | None = None
    again_s: float = float("inf")
    is_mismatched: bool = False  # it makes files, and none has ever been one for its skill
    loose: dict[File, float] = field(default_factory=dict)  # in no batch yet, and since when


class Backlog:
    def __init__(self, services: Services, duties: Duties, coordination: Coordination) -> None:
        self.batches = Batches(services.key.did)
        self._services, self._duties, self._coordination = services, duties, coordination
        self._looks: dict[str, _Look] = {}
        self._turn = asyncio.Lock()
        #: Has `take_in` called soon.
        self.look_again: Callable[[], None] = lambda: None

    def terms_of(self, name: str) -> tuple[Then, Folder] | None:
        runner = self._duties.runners.get(name)
        if runner and runner.duty and runner.duty.then and runner.folder:
            return runner.duty.then, runner.folder
        return None

    @property
    def is_behind(self) -> bool:
        """A shift has begun or ended since its folder was last listed."""
        return any(map(self._is_stale, self._duties.runners.values()))

    def is_mismatched(self, name: str) -> bool:
        return name in self._looks and self._looks[name].is_mismatched

    async def take_in(self) -> float:
        """Returns the seconds until it should be called again."""
        now_s = self._services.clock.now_s
        self._looks = {name: look for name, look in self._looks.items() if self.terms_of(name)}
        for name, runner in list(self._duties.runners.items()):
            if (terms := self.terms_of(name)) and (
                self._is_stale(runner) or now_s() >= self._looks[name].again_s
            ):
                look, phase = self._looks.setdefault(name, _Look()), runner.phase
                with self._services.scheduler.contained(f"Filing what the duty {name} made"):
                    look.again_s = now_s() + min(LOOK_EVERY_S, terms[0].batch_s)
                    await self._file(runner, look, *terms)
                    for batch in list(to_shed(self.batches.waiting(name), terms[0])):
                        await self.settle(batch, "shed", OVER_CAP)
                look.phase, look.then = phase, terms[0]
                self._duties.changed()
        return min((look.again_s for look in self._looks.values()), default=float("inf")) - now_s()

    async def settle(self, batch: Batch, fate: Fate, reason: str, succeeded: Iterable[int] = ()) -> None:
        """Files move first, so that a power cut in between has none of them filed twice."""
        name, files, good = batch.filed.name, batch.files, set(succeeded)
        async with self._turn:
            if batch.filed.batch not in self.batches.open:
                return
            job = self._coordination.book.jobs.get(batch.handed.job) if batch.handed else None
            if job and not job.is_over:
                await self._coordination.close(job, reason)
                good.update(
                    index for run in (job.ending.succeeded if job.ending else ()) for index in range(*run)
                )
            done = [file for index, file in enumerate(files) if index in good]
            undone = [file for index, file in enumerate(files) if index not in good]
            deleted = await self._put_away(
                batch, done, [] if fate == "left" else undone, was_refused=fate == "ran" and reason != FAILED
            )
            size_bytes, reason = sum(file.size_bytes for file in undone), reason if undone else ""
            record = DutySettled(name, batch.filed.batch, fate, len(undone), size_bytes, deleted, reason)
            await self._services.writer.append(record, after=[batch.ref])
        if fate == "left" and name in self._looks:
            self._looks[name].again_s = self._services.clock.now_s() + LOOK_EVERY_S
            self.look_again()
        if undone:
            log.warning("The duty %s has no result for %d of its files: %s", name, len(undone), reason)
        self._duties.changed()

    def _is_stale(self, runner: Runner) -> bool:
        terms, look = self.terms_of(runner.name), self._looks.get(runner.name, _Look())
        return terms is not None and (look.phase, look.then) != (runner.phase, terms[0])

    async def _file(self, runner: Runner, look: _Look, then: Then, folder: Folder) -> None:
        services, phase = self._services, runner.phase
        async with self._turn:
            filed = {file for batch in self.batches.oldest_first(runner.name) for file in batch.files}
            found = (file for file in folder.files() if file not in filed and is_wanted(file, then))
            loose = await asyncio.to_thread(list, islice(found, BACKLOG_FILES_MAX))
            is_new = not (loose or self.batches.has_filed(runner.name))
            others = await asyncio.to_thread(list, islice(folder.files(), STRIKES_TO_STALL)) if is_new else []
            look.is_mismatched = len(others) == STRIKES_TO_STALL
        now_s, time_s = services.clock.now_s(), services.time_s()
        is_at_rest = phase == runner.phase and not phase % 2
        ready = loose if is_at_rest else complete(loose, look.loose)
        look.loose = {file: look.loose.get(file, now_s) for file in loose}
        is_more_coming = not is_at_rest or any(runner.account.unfinished(time_s, time_s + then.batch_s))
        wall_ns = services.clock.wall_ms() * 1_000_000
        ages_s = {file: max(wall_ns - file.modified_ns, 0) / 1e9 for file in ready}
        is_ripe = any(max(ages_s[file], now_s - look.loose[file]) >= then.batch_s for file in ready)
        if is_ripe or not is_more_coming:
            if ready and not is_at_rest:  # this opens to us the files that a running duty made private
                await self._duties.launcher.folder_of(runner.name)
            await self._record(runner.name, ages_s, then)
        if is_at_rest and (is_ripe or not is_more_coming or not loose) and len(loose) < BACKLOG_FILES_MAX:
            look.loose, look.again_s = {}, float("inf")

    async def _record(self, name: str, ages_s: dict[File, float], then: Then) -> None:
        usable = {file for file in ages_s if 0 < file.size_bytes <= INPUT_BYTES_MAX}
        groups = [*in_batches(usable, then), *in_batches(ages_s.keys() - usable, then)]
        records = [
            DutyFiled(name, chance.token_hex(8), serial, tuple(Clip(*f, round(ages_s[f], 3)) for f in group))
            for serial, group in enumerate(groups, self.batches.serial + 1)
        ]
        stamp = self._services.ledger.stamp()
        for some in grouped(records, lambda one: len(encode(one)), BATCH_RECORDS_MAX, RECORD_BYTES_MAX // 4):
            await self._services.writer.append(*some, stamps=[stamp] * len(some))
        for record, group in zip(records, groups, strict=True):
            if group[0] not in usable:
                await self.settle(self.batches.open[record.batch], "shed", UNUSABLE)

    async def _put_away(
        self, batch: Batch, done: list[File], undone: list[File], *, was_refused: bool
    ) -> int:
        """Returns how many were deleted."""
        if not (terms := self.terms_of(batch.filed.name)):
            return 0
        then, folder = terms
        # A folder for each batch, so that a name which the duty uses again overwrites nothing.
        day = time.strftime("%Y-%m-%d", time.gmtime(batch.time_ms // 1000))
        place = f"{day}-{batch.filed.batch[:8]}".encode()
        deleted = 0
        for files, shelf, deletes in (
            (done, CLASSIFIED, then.delete != "never"),
            (undone, UNCLASSIFIED, then.delete == "always" and not was_refused),
        ):
            try:
                deleted += deletes * await asyncio.to_thread(
                    folder.clear, files, None if deletes else (shelf, place)
                )
            except OSError as error:
                raise NeoError(f"files in {folder.path} cannot be put away: {error.strerror}.") from None
        return deleted
