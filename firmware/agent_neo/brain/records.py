"""What the brain keeps in its node's journal, and the fold that reads it back."""

from msgspec import structs

from agent_neo.brain.features import Lesson
from agent_neo.brain.gate import Experience
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.kinds import Body
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.limits import LESSONS_MAX


class Noted(Body, frozen=True):
    kind = "brain.lesson"
    stream = "journal"
    authors = ("node",)

    number: int  # orders lessons across epochs, which a clock cannot
    lesson: Lesson

    def describe(self) -> dict[str, object]:
        lesson = self.lesson
        return {"job": lesson.job, "succeeded": lesson.succeeded, "failed": lesson.failed}


class Learned(Body, frozen=True):
    kind = "brain.trained"
    stream = "journal"
    authors = ("node",)

    number: int  # of the last lesson that it saw
    model: str  # CID
    model_bytes: int
    experience: Experience

    def describe(self) -> dict[str, object]:
        return {"lessons": self.number, "model": self.model, "setbacks": len(self.experience.setbacks)}


class Memory:
    """One node's latest lessons and model. A job's batches merge, or a huge one would crowd out the rest."""

    kinds = (Noted, Learned)

    def __init__(self, node: str) -> None:
        self.journal_of: str | None = node
        self.reset()

    def reset(self) -> None:
        self.learned: Learned | None = None
        self.last_number = 0
        self._by_job: dict[str, Noted] = {}

    def save(self) -> bytes:
        return encode((self.learned, self.last_number, self._by_job))

    def load(self, saved: bytes) -> None:
        self.learned, self.last_number, self._by_job = decode(
            saved, tuple[Learned | None, int, dict[str, Noted]]
        )

    def apply(self, entry: Entry[Noted | Learned]) -> None:
        body = entry.body
        if isinstance(body, Learned):
            self.learned = max(body, self.learned or body, key=lambda one: (one.number, one.model))
            return
        self.last_number = max(self.last_number, body.number)
        if known := self._by_job.get(body.lesson.job):
            latest = max(known, body, key=lambda noted: noted.number)
            succeeded, failed = (
                known.lesson.succeeded + body.lesson.succeeded,
                known.lesson.failed + body.lesson.failed,
            )
            body = Noted(latest.number, structs.replace(latest.lesson, succeeded=succeeded, failed=failed))
        self._by_job[body.lesson.job] = body
        if len(self._by_job) > 2 * LESSONS_MAX:
            self._by_job = {noted.lesson.job: noted for noted in self._latest()}

    def lessons(self, after: int = 0) -> list[Lesson]:
        """Oldest first."""
        return [noted.lesson for noted in self._latest() if noted.number > after]

    def _latest(self) -> list[Noted]:
        return sorted(self._by_job.values(), key=lambda noted: noted.number)[-LESSONS_MAX:]
