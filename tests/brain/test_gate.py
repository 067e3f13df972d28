from itertools import count

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.brain.features import Lesson, Situation
from agent_neo.brain.gate import REFRESH_JOBS, SETBACKS_MAX, Experience, Gate, worth_training
from agent_neo.runtime.limits import KIB, LESSONS_MAX, MIB, SKILLS_REMEMBERED_MAX

USUAL = Situation("a", False, 2000, 50_000, 10.0, 256, 80.0, 70.0, 60.0, 300 * MIB)
job_numbers = count()


def jobs(number, succeeded=0, failed=0, **changes):
    situation = replace(USUAL, **changes)
    return [Lesson(f"{next(job_numbers):059}", situation, succeeded, failed) for _ in range(number)]


def knows(lessons, **changes):
    return Gate().knows(Experience.of(lessons), replace(USUAL, **changes))


def trainings(history):
    """After which lessons a node that lives through `history` trains."""
    experience, trained_at = None, [0]
    for seen in range(1, len(history) + 1):
        if worth_training(history[:seen], history[trained_at[-1] : seen], experience):
            experience = Experience.of(history[:seen])
            trained_at.append(seen)
    return trained_at[1:]


def test_an_untrained_gate_abstains():
    assert not Gate().knows(None, USUAL)


def test_it_takes_three_jobs_and_twenty_failures():
    assert knows(jobs(3, failed=7))
    assert knows(jobs(20, failed=1))
    assert not knows(jobs(19, failed=1))
    assert not knows(jobs(2, failed=256) * 100)


def test_the_batches_of_a_job_add_up():
    assert knows(jobs(3, failed=1) * 7)


def test_jobs_of_bad_files_are_no_evidence():
    assert not knows(jobs(2, failed=50) + jobs(10))
    assert knows(jobs(3, failed=50) + jobs(10))


def test_a_job_that_partly_worked_is_no_setback():
    (good,) = jobs(1, succeeded=1)
    assert not knows([good, *jobs(2, failed=50), replace(good, succeeded=0, failed=5)])


@pytest.mark.parametrize(
    "change",
    [
        {"skill": "b"},
        {"cpu_seconds": 11.0},
        {"memory_mb": 257},
        {"input_bytes": 40_000},
        {"input_bytes": 200_000},
        {"temp_c": 45.0},
        {"cpu_busy_pct": 5.0},
        {"memory_free_bytes": 600 * MIB},
    ],
    ids=str,
)
def test_it_abstains_where_things_differ_from_the_failures(change):
    assert not knows(jobs(50, failed=50), **change)


@pytest.mark.parametrize(
    "change",
    [
        {"cpu_seconds": 1.0},
        {"input_bytes": 70_000},
        {"temp_c": 65.0},
        {"temp_c": None},
        {"battery_pct": 100.0},
    ],
    ids=str,
)
def test_it_knows_where_things_are_no_easier(change):
    assert knows(jobs(3, failed=10), **change)


def test_tiny_inputs_count_as_alike():
    assert knows(jobs(3, failed=10, input_bytes=8), input_bytes=0)


def test_success_at_easier_work_does_not_excuse_the_failures():
    easier = jobs(1, 9, cpu_seconds=60.0) + jobs(1, 9, memory_mb=512) + jobs(1, 9, input_bytes=500)
    assert knows(jobs(3, failed=10) + easier + jobs(1, 9, skill="b"))


situations = st.builds(
    lambda **changes: replace(USUAL, **changes),
    skill=st.sampled_from("aab"),
    input_bytes=st.integers(20_000, 80_000),
    cpu_seconds=st.sampled_from([1.0, 10.0]),
    temp_c=st.floats(60, 80),
)


@given(st.lists(situations, max_size=15), situations)
def test_one_success_unblocks_its_work_whatever_failed_before(failures, situation):
    past = [Lesson(f"{n}-{again}", then, 0, 10) for n, then in enumerate(failures) for again in range(3)]
    success = Lesson("last", situation, 1, 0)
    if Gate().knows(before := Experience.of(past), situation):
        assert worth_training([*past, success], [success], before)
    assert not Gate().knows(Experience.of([*past, success]), situation)


def test_experience_is_bounded_and_keeps_the_latest():
    lessons = [job for n in range(LESSONS_MAX // 4) for job in jobs(4, failed=256, skill=f"{n:059}")]
    experience = Experience.of(lessons)
    stored = msgspec.msgpack.encode(experience)
    assert len(experience.setbacks) == SETBACKS_MAX
    assert len(stored) < 24 * KIB
    assert Gate().knows(msgspec.msgpack.decode(stored, type=Experience), lessons[-1].situation)


def test_a_refusal_gives_the_numbers_and_the_ways_out():
    reason = Gate().judge(USUAL, 0.098)
    for part in (
        "9% chance",
        "10%",
        "50,000 bytes",
        "10 s",
        "256 MB",
        "--force",
        "--cpu-seconds",
        "--memory-mb",
    ):
        assert part in reason


@pytest.mark.parametrize("success", [0.1, 1.0, float("nan")])
def test_only_a_prediction_under_a_tenth_refuses(success):
    assert Gate().judge(USUAL, success) is None


def test_every_tenth_blocked_job_of_each_skill_runs():
    gate = Gate()
    ran = [(n, s) for n in range(1, 26) for s in "ab" if not gate.judge(replace(USUAL, skill=s), 0.0)]
    assert ran == [(10, "a"), (10, "b"), (20, "a"), (20, "b")]


def test_the_count_of_a_skill_long_unseen_is_dropped():
    gate = Gate()
    for skill in ["a"] * 9 + [str(n) for n in range(SKILLS_REMEMBERED_MAX)]:
        gate.judge(replace(USUAL, skill=skill), 0.0)
    assert gate.judge(USUAL, 0.0) is not None


def test_a_healthy_node_trains_once_and_then_rarely():
    assert trainings(jobs(REFRESH_JOBS + 100, succeeded=10)) == [3, 3 + REFRESH_JOBS]


def test_scattered_failures_cause_no_training():
    history = [job for _ in range(40) for job in jobs(2, succeeded=10) + jobs(2, failed=10)]
    assert trainings(history) == [3]


def test_it_trains_when_a_skill_breaks_and_when_it_recovers():
    assert trainings(jobs(10, succeeded=10) + jobs(3, failed=10) + jobs(5, succeeded=10)) == [3, 13, 14]


def test_a_huge_failing_job_does_not_train_at_every_batch():
    assert trainings(jobs(3, failed=10) + jobs(1, failed=256) * 200) == [3]


def test_failures_that_keep_getting_through_are_learnt_every_third_job():
    assert trainings(jobs(10, failed=10)) == [3, 6, 9]
