"""Seeded inputs for a model, and the check that both sides answered them alike."""

import io
import json
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.classifier import Classifier

REFERENCE_INPUTS_MAX = 200  # of each batch; the rest are compared between the sides only
TOLERANCE = 1e-5  # both sides run the same kernels on the same machine


class Answer(NamedTuple):
    output: list[float]
    label: str | None

    def matches(self, other: Answer) -> bool:
        return (self.label, len(self.output)) == (other.label, len(other.output)) and all(
            math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
            for a, b in zip(self.output, other.output, strict=True)
        )


class Batch(NamedTuple):
    folder: Path
    files: list[Path]


class Workload:
    def __init__(self, model: Path, scratch: Path, seed: int) -> None:
        self.faults: list[str] = []
        self.checked = 0
        self.distinct_outputs: set[tuple[float, ...]] = set()  # few would make agreement mean little
        self._classifier = Classifier(model)
        self._folder = scratch / "inputs"
        self._random = np.random.default_rng(seed)

    @contextmanager
    def batch(self, count: int) -> Iterator[Batch]:
        """New inputs every time, or our content-addressed store would have them already."""
        self._folder.mkdir()
        files = [self._folder / f"{index:06}.npy" for index in range(count)]
        for file in files:
            file.write_bytes(self._new_input())
        os.sync()  # or the first side to sync would pay for writing them
        try:
            yield Batch(self._folder, files)
        finally:
            shutil.rmtree(self._folder)

    def inference_s(self, count: int) -> float:
        """CPU time for one input, with nothing around the model."""
        inputs = [self._new_input() for _ in range(count)]
        began_s = time.thread_time()
        for data in inputs:
            self._classifier.classify(data)
        return (time.thread_time() - began_s) / count

    def check(self, case: str, batch: Batch, printed: Mapping[str, str]) -> None:
        """`printed` has the JSON lines from each side, by its name."""
        expected = {
            file.name: Answer(*self._classifier.classify(file.read_bytes()))
            for file in batch.files[:REFERENCE_INPUTS_MAX]
        }
        names = sorted(file.name for file in batch.files)
        for side, lines in printed.items():
            results = [result for result in map(json.loads, lines.splitlines()) if result["ok"]]
            answers = {Path(r["input"]).name: Answer(r["output"], r["label"]) for r in results}
            if len(results) != len(names) or sorted(answers) != names:
                self.faults.append(
                    f"{case}: {side} gave {len(results):,} results for {len(names):,} inputs, not one each."
                )
            elif wrong := [n for n in names if not expected.setdefault(n, answers[n]).matches(answers[n])]:
                self.faults.append(
                    f"{case}: {side} differs on {len(wrong):,} of {len(names):,} inputs. "
                    f"For {wrong[0]} it gave {answers[wrong[0]]}, not {expected[wrong[0]]}."
                )
        self.checked += len(names)
        self.distinct_outputs.update(tuple(answer.output) for answer in expected.values())

    def _new_input(self) -> bytes:
        """Noise of a random level and spread: to a classifier, all full-range noise looks the same."""
        shape, dtype = self._classifier.shape, self._classifier.dtype
        least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
        low, high = sorted(self._random.uniform(least, most, size=2))
        file = io.BytesIO()
        np.save(file, self._random.uniform(low, high, shape).astype(dtype))
        return file.getvalue()
