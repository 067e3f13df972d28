"""Names a model's answer, or refuses: a wrong label is worse than none."""

import math

from agent_neo.jobs.sandbox.port import Array, Port
from agent_neo.jobs.sandbox.wire import Failure


class Labels:
    def __init__(self, text: bytes, output: Port) -> None:
        self._lines = [line.decode(errors="replace") for line in text.splitlines()]
        self._names = [line for line in self._lines if line]
        self._output = output
        self._is_class_number = output.dtype.kind in "iub" and not output.scale
        if output.is_fixed and output.shape:  # else only running the model tells its size
            self._names_for(math.prod(output.shape))

    def choose(self, scores: Array) -> str | None:
        names = self._names_for(scores.size)
        if scores.size == 1:
            return self._choose_by_one(scores.item(), names)
        top = scores.argmax()
        return None if math.isnan(scores.item(top)) else names[top] or None

    def _choose_by_one(self, value: float, names: list[str]) -> str | None:
        if self._is_class_number:
            if not 0 <= value < len(names):
                raise _misfit(f"The model gave class {value}, but there are {len(names)} labels.")
            return names[int(value)]
        probability = self._output.to_real(value)
        if math.isnan(probability):
            return None
        if not -0.01 <= probability <= 1.01:
            raise _misfit(f"The model's one score is {probability:g}, not a probability that picks a label.")
        return names[probability > 0.5] or None

    def _names_for(self, scores: int) -> list[str]:
        """A blank line is spacing or a class with no name. The number of scores tells which."""
        count = len(self._names)
        if scores == 1 and self._is_class_number:
            if count < len(self._lines):
                raise _misfit(f"Line {self._lines.index('') + 1} is blank, and may or may not be a class.")
            return self._names
        for names in (self._names, self._lines):
            if len(names) == (2 if scores == 1 else scores):
                return names
        if scores == 1:
            raise _misfit(f"The model gives one score, which needs 2 labels (no, then yes), not {count}.")
        raise _misfit(f"The model gives {scores} scores, but the number of labels is {count}.")


def _misfit(cause: str) -> Failure:
    return Failure("bad_output", f"{cause} Correct the labels file, or run without one.")
