"""When the brain may refuse a job, and when it should learn. Needs no numpy.

A network answers confidently even where it has seen nothing, and a wrong refusal costs more than a
wasted run. So a refusal takes both a low prediction and a record of failures just like this job.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Self

from msgspec import Struct

from agent_neo.brain.features import Lesson, Situation, Work, size_of, work_of
from agent_neo.runtime.limits import SETBACKS_MAX, SKILLS_REMEMBERED_MAX
from agent_neo.runtime.recent import Recent

SUCCESS_MIN = 0.1
JOBS_MIN = 3
OUTCOMES_MIN = 20
PROBE_EVERY = 10
REFRESH_JOBS = 500

# How far a situation may be from one that failed, and still be expected to fail.
SIZE_RATIO_MIN, SIZE_RATIO_MAX = 0.9, 2.0
COOLER_C_MAX = 10
IDLER_PCT_MAX = 40
MEMORY_FREE_RATIO_MAX = 1.5


class Experience(Struct, frozen=True):
    """The latest failed jobs that no later success has called into doubt, one lesson for each job."""

    setbacks: tuple[Lesson, ...] = ()

    @classmethod
    def of(cls, lessons: Sequence[Lesson]) -> Self:
        """`lessons` are oldest first."""
        sound_jobs = {lesson.job for lesson in lessons if _went_well(lesson)}
        later_successes: defaultdict[str, set[Work]] = defaultdict(set)
        by_job: dict[str, Lesson] = {}
        for lesson in reversed(lessons):
            work = work_of(lesson.situation)
            if _went_well(lesson):
                later_successes[work.skill].add(work)
            elif lesson.failed and lesson.job not in sound_jobs:
                if any(_disproves(success, work) for success in later_successes[work.skill]):
                    continue
                later = by_job[lesson.job].failed if lesson.job in by_job else 0
                by_job[lesson.job] = Lesson(lesson.job, lesson.situation, 0, lesson.failed + later)
        by_skill: defaultdict[str, list[Lesson]] = defaultdict(list)
        for setback in by_job.values():
            by_skill[setback.situation.skill].append(setback)
        troubled = {skill for skill, setbacks in by_skill.items() if _enough(setbacks)}
        setbacks = (setback for setback in by_job.values() if setback.situation.skill in troubled)
        return cls(tuple(islice(setbacks, SETBACKS_MAX)))

    def warns_of(self, situation: Situation) -> bool:
        return _enough([setback for setback in self.setbacks if _no_easier(situation, setback.situation)])


class Trained(Struct, frozen=True):
    model: bytes  # .tflite: float32 [1, N] in, the chance of success as float32 [1, 1] out
    experience: Experience


class Gate:
    """Ask `knows` first. Only if it does, run the model and pass its answer to `judge`."""

    def __init__(self) -> None:
        self._blocked = Recent[str, int](SKILLS_REMEMBERED_MAX)  # by skill, or one could take every probe

    def knows(self, experience: Experience | None, situation: Situation) -> bool:
        return experience is not None and experience.warns_of(situation)

    def judge(self, situation: Situation, success: float) -> str | None:
        """The reason to refuse, or None to run the job."""
        if not success < SUCCESS_MIN or self._is_probe(situation.skill):
            return None
        return (
            f"this skill keeps failing here on inputs of about {situation.input_bytes:,} bytes with "
            f"{situation.cpu_seconds:g} s of CPU and {situation.memory_mb} MB, so the brain gives it a "
            f"{int(100 * success)}% chance, under the {SUCCESS_MIN:.0%} it needs; "
            "fix the skill, raise --cpu-seconds or --memory-mb, or run it anyway with --force"
        )

    def _is_probe(self, skill: str) -> bool:
        count = self._blocked.put(skill, (self._blocked.get(skill) or 0) + 1)
        return count % PROBE_EVERY == 0


def worth_training(lessons: Sequence[Lesson], new: Sequence[Lesson], experience: Experience | None) -> bool:
    """`new` is the end of `lessons`: those since `experience` was made."""
    if experience is None:
        return _enough(lessons)
    successes = {work_of(lesson.situation) for lesson in new if _went_well(lesson)}
    setbacks = {work_of(setback.situation) for setback in experience.setbacks}
    if any(_disproves(success, setback) for success in successes for setback in setbacks):
        return True
    failures = [lesson for lesson in new if lesson.failed and not _went_well(lesson)]
    latest = {lesson.situation.skill: lesson.situation for lesson in failures}
    if latest:
        fresh = Experience.of(lessons)
        for skill, situation in latest.items():
            # Failures that were warned of and still ran may mean that the network is too hopeful.
            repeated = _jobs(lesson for lesson in failures if lesson.situation.skill == skill) >= JOBS_MIN
            if fresh.warns_of(situation) and (repeated or not experience.warns_of(situation)):
                return True
    return _jobs(new) >= REFRESH_JOBS


def _went_well(lesson: Lesson) -> bool:
    return lesson.succeeded > 0 and lesson.succeeded / lesson.outcomes >= SUCCESS_MIN


def _jobs(lessons: Iterable[Lesson]) -> int:
    return len({lesson.job for lesson in lessons if lesson.outcomes})


def _enough(lessons: Collection[Lesson]) -> bool:
    return _jobs(lessons) >= JOBS_MIN and sum(lesson.outcomes for lesson in lessons) >= OUTCOMES_MIN


def _disproves(success: Work, failure: Work) -> bool:
    return (
        success.skill == failure.skill
        and abs(success.size_class - failure.size_class) <= 1
        and success.cpu_seconds <= failure.cpu_seconds
        and success.memory_mb <= failure.memory_mb
    )


def _no_easier(now: Situation, then: Situation) -> bool:
    return (
        now.skill == then.skill
        and SIZE_RATIO_MIN <= size_of(now) / size_of(then) <= SIZE_RATIO_MAX
        and now.cpu_seconds <= then.cpu_seconds
        and now.memory_mb <= then.memory_mb
        and now.memory_free_bytes <= then.memory_free_bytes * MEMORY_FREE_RATIO_MAX
        and now.cpu_busy_pct >= then.cpu_busy_pct - IDLER_PCT_MAX
        and (now.temp_c is None or then.temp_c is None or now.temp_c >= then.temp_c - COOLER_C_MAX)
    )
