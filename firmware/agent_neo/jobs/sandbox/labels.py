"""Names a model's answer, or refuses: a wrong label is worse than none."""

import math

from agent_neo.jobs.sandbox.port import Array, Port
from agent_neo.jobs.sandbox.wire import Failure


class Labels:
    def __init__(self, text: bytes, output: Port) -> None:
        self._names = [line.decode(errors="replace") for line in text.splitlines()]
        self._output = output
        self._is_class_number = output.dtype.kind in "iub" and not output.scale
        if output.is_fixed and output.shape:  # else only running the model tells its size
            self._check_fit(math.prod(output.shape))

    def choose(self, scores: Array) -> str | None:
        if scores.size != len(self._names) or scores.size == 1:
            self._check_fit(scores.size)
            return self._choose_by_one(scores.item())
        top = scores.argmax()
        return None if math.isnan(scores.item(top)) else self._names[top]

    def _choose_by_one(self, value: float) -> str | None:
        if self._is_class_number:
            if not 0 <= value < len(self._names):
                raise _misfit(f"The model gave class {value}, but there are {len(self._names)} labels.")
            return self._names[int(value)]
        probability = self._output.to_real(value)
        if math.isnan(probability):
            return None
        if not -0.01 <= probability <= 1.01:
            raise _misfit(f"The model's one score is {probability:g}, not a probability that picks a label.")
        return self._names[probability > 0.5]

    def _check_fit(self, scores: int) -> None:
        names = len(self._names)
        if scores == 1 and names != 2 and not self._is_class_number:
            raise _misfit(f"The model gives one score, which needs 2 labels (no, then yes), not {names}.")
        if scores not in (1, names):
            raise _misfit(f"The model gives {scores} scores, but the number of labels is {names}.")


def _misfit(cause: str) -> Failure:
    return Failure("bad_output", f"{cause} Correct or remove labels.txt.")
