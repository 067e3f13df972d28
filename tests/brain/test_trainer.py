import io
import subprocess
import sys
from itertools import count
from random import Random

import msgspec
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from agent_neo.brain.features import Lesson, Situation, as_npy
from agent_neo.brain.gate import Gate, Trained
from agent_neo.brain.trainer import train
from agent_neo.runtime.limits import KIB, LESSONS_MAX, MIB


class Node:
    """A history of jobs in changing weather, and the brain that it trains."""

    def __init__(self, seed=0):
        self.rng = Random(seed)
        self.lessons = []
        self._jobs = count()

    def situation(self, skill, input_bytes=50 * KIB, cpu_seconds=10.0, temp_c=50):
        uniform = self.rng.uniform
        size = round(input_bytes * uniform(0.97, 1.03))
        state = uniform(30, 100), temp_c + uniform(-5, 5), uniform(0, 30), round(uniform(250, 350) * MIB)
        return Situation(skill, False, 2000, size, cpu_seconds, 256, *state)

    def run(self, skill, chance, *, jobs=1, batches=1, inputs=10, **work):
        for _ in range(jobs):
            job = f"job-{next(self._jobs)}"
            for _ in range(batches):
                succeeded = sum(self.rng.random() < chance for _ in range(inputs))
                self.lessons.append(Lesson(job, self.situation(skill, **work), succeeded, inputs - succeeded))

    def learn(self):
        self.trained = train(self.lessons)
        self._interpreter = Interpreter(model_content=self.trained.model)
        self._interpreter.allocate_tensors()

    def predict(self, situation):
        interpreter = self._interpreter
        interpreter.set_tensor(
            interpreter.get_input_details()[0]["index"], np.load(io.BytesIO(as_npy(situation)))
        )
        interpreter.invoke()
        output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        assert (output.shape, output.dtype) == ((1, 1), np.float32)
        return output.item()

    def chance(self, skill, **work):
        return self.predict(self.situation(skill, **work))

    def refuses(self, skill, **work):
        gate, situation = Gate(), self.situation(skill, **work)
        known = gate.knows(self.trained.experience, situation)
        return known and gate.judge(situation, self.predict(situation)) is not None


@pytest.fixture
def node():
    return Node()


def run_trainer(stdin):
    return subprocess.run([sys.executable, "-m", "agent_neo.brain.trainer"], input=stdin, capture_output=True)


def test_it_learns_which_skill_crashes(node):
    node.run("a", 0, jobs=3)
    node.run("b", 1, jobs=3)
    node.learn()
    assert node.refuses("a")
    assert node.chance("b") > 0.9


def test_a_node_that_has_only_failed_refuses_only_that_skill(node):
    node.run("a", 0, jobs=3)
    node.learn()
    assert node.refuses("a")
    assert not node.refuses("b")


def test_it_learns_that_only_large_inputs_time_out(node):
    node.run("a", 0, jobs=4, input_bytes=8 * MIB)
    node.run("a", 1, jobs=200, input_bytes=100 * KIB)
    node.learn()
    assert node.refuses("a", input_bytes=8 * MIB)
    assert node.chance("a", input_bytes=100 * KIB) > 0.9


def test_it_learns_that_only_a_low_cpu_limit_fails(node):
    node.run("a", 0, jobs=4, cpu_seconds=1.0)
    node.run("a", 1, jobs=4, cpu_seconds=3.0)
    node.learn()
    assert node.refuses("a", cpu_seconds=1.0)
    assert node.chance("a", cpu_seconds=3.0) > 0.9


def test_it_learns_that_a_skill_fails_only_in_the_heat(node):
    node.run("a", 1, jobs=10, temp_c=45)
    node.run("a", 0, jobs=4, temp_c=80)
    node.learn()
    assert node.refuses("a", temp_c=80)
    assert node.chance("a", temp_c=45) > 0.9


def test_a_skill_that_works_half_the_time_gets_even_odds(node):
    node.run("a", 0.5, jobs=30, inputs=100)
    node.learn()
    assert node.chance("a") == pytest.approx(0.5, abs=0.1)


def test_one_huge_job_does_not_drown_the_rest(node):
    node.run("a", 0, jobs=3)
    node.run("b", 1, jobs=5)
    node.run("b", 0, batches=1000, inputs=256)
    node.learn()
    assert node.refuses("a")
    assert np.mean([node.chance("b") for _ in range(50)]) > 0.5


def test_a_long_good_record_buys_patience_but_not_for_ever(node):
    node.run("a", 1, jobs=500)
    node.run("a", 0, jobs=3)
    node.learn()
    assert np.mean([node.refuses("a") for _ in range(50)]) < 0.2
    node.run("a", 0, jobs=15)
    node.learn()
    assert np.mean([node.refuses("a") for _ in range(50)]) > 0.8


def test_one_success_unblocks(node):
    node.run("a", 0, jobs=100)
    node.learn()
    assert node.refuses("a")
    node.run("a", 1, inputs=1)
    node.learn()
    assert not node.refuses("a")


@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_history_refuses_doomed_jobs_and_no_good_one(seed):
    node = Node(seed)

    def any_job():
        number = node.rng.randrange(40)
        size, cpu = node.rng.choice([4 * KIB, 4 * MIB]), node.rng.choice([1.0, 10.0])
        chance = {0: 0, 1: size < MIB, 2: cpu > 1, 3: 0.5, 4: 0.3}.get(number, 0.98)
        return f"skill-{number}", chance, {"input_bytes": size, "cpu_seconds": cpu}

    for skill, chance, work in (any_job() for _ in range(LESSONS_MAX)):
        node.run(skill, chance, inputs=node.rng.choice([1, 5, 30]), **work)
    node.learn()
    verdicts = [
        (chance, node.refuses(skill, **work)) for skill, chance, work in (any_job() for _ in range(2000))
    ]
    assert not any(refused for chance, refused in verdicts if chance)
    assert np.mean([refused for chance, refused in verdicts if not chance]) > 0.9


def test_the_process_gives_the_same_small_model_every_time(node):
    node.run("a", 0, jobs=3)
    node.run("b", 0.9, jobs=50)
    node.run("bad files only", 1, inputs=0)
    first, again = (run_trainer(msgspec.msgpack.encode(node.lessons)) for _ in range(2))
    assert (first.returncode, first.stderr, first.stdout) == (0, b"", again.stdout)
    trained = msgspec.msgpack.decode(first.stdout, type=Trained)
    assert len(trained.model) < 8 * KIB
    assert Gate().knows(trained.experience, node.situation("a"))


@pytest.mark.parametrize("stdin", [b"not msgpack", msgspec.msgpack.encode([])])
def test_the_process_explains_unusable_lessons(stdin):
    result = run_trainer(stdin)
    assert (result.returncode, result.stdout) == (1, b"")
    assert result.stderr.startswith(b"The brain cannot train on these lessons: ")
