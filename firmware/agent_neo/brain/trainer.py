"""Trains the gate's model: msgpack `list[Lesson]` on stdin, msgpack `Trained` on stdout.

`neod` runs it as `python -m agent_neo.brain.trainer`, so that numpy's memory goes when it exits.
"""

import os

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when numpy loads; more threads would only spin

import sys
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from agent_neo.brain.export import to_tflite
from agent_neo.brain.features import Lesson, Work, jitter, vector, work_of
from agent_neo.brain.gate import Experience, Trained
from agent_neo.brain.network import Network
from agent_neo.runtime.errors import BadInput

HIDDEN_WIDTHS = (64, 32)
STEPS = 1500
RATE = 0.01
SEED = 0

#: What a job still counts for after one more of the same work.
FADING = 0.8


def train(lessons: Sequence[Lesson]) -> Trained:
    """`lessons` are oldest first. The same lessons give the same model."""
    lessons = [lesson for lesson in lessons if lesson.outcomes]
    if not lessons:
        raise BadInput("No lesson has an outcome to learn from. Run some jobs first.")
    rows = np.array([vector(lesson.situation) for lesson in lessons], np.float32)
    targets = np.array([[lesson.succeeded / lesson.outcomes] for lesson in lessons], np.float32)
    rng = np.random.default_rng(SEED)
    network = Network.untrained((rows.shape[1], *HIDDEN_WIDTHS, 1), "sigmoid", rng)
    importance, noise = _importance(lessons), jitter(lessons[0].situation)
    network.train(rows, targets, rng, steps=STEPS, rate=RATE, importance=importance, jitter=noise)
    return Trained(to_tflite(network, rows, float_io=True), Experience.of(lessons))


def _importance(lessons: Sequence[Lesson]) -> list[float]:
    """A job counts once however many inputs it had, and for less as the same work is done again."""
    job_outcomes: Counter[str] = Counter()
    job_weights: dict[str, float] = {}
    later_jobs: Counter[Work] = Counter()
    for lesson in reversed(lessons):
        job_outcomes[lesson.job] += lesson.outcomes
        if lesson.job not in job_weights:
            work = work_of(lesson.situation)
            job_weights[lesson.job] = FADING ** later_jobs[work]
            later_jobs[work] += 1
    return [job_weights[lesson.job] * lesson.outcomes / job_outcomes[lesson.job] for lesson in lessons]


def main() -> None:
    try:
        trained = train(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[Lesson]))
    except (msgspec.DecodeError, BadInput) as error:
        sys.exit(f"The brain cannot train on these lessons: {error}")
    sys.stdout.buffer.write(msgspec.msgpack.encode(trained))


if __name__ == "__main__":
    main()
