"""A small ReLU network with float weights, and its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Head = Literal["sigmoid", "softmax"]

BATCH_ROWS = 64
WEIGHT_DECAY = 0.1
MOMENTUM_DECAY, VARIANCE_DECAY = 0.9, 0.99


class Layer(NamedTuple):
    weights: Floats  # [outputs, inputs], as TFLite stores them
    biases: Floats


@dataclass(frozen=True)
class Network:
    layers: tuple[Layer, ...]
    head: Head

    @classmethod
    def untrained(cls, widths: Sequence[int], head: Head, rng: np.random.Generator) -> Self:
        """He initialisation. `widths` runs from the inputs to the outputs."""
        layers = (
            Layer(
                rng.normal(0, (2 / inputs) ** 0.5, (outputs, inputs)).astype(np.float32),
                np.zeros(outputs, np.float32),
            )
            for inputs, outputs in pairwise(widths)
        )
        return cls(tuple(layers), head)

    def activations(self, rows: Floats) -> list[Floats]:
        """The rows themselves, then what each layer makes of them. The last are the logits."""
        values = [rows]
        for layer in self.layers:
            sums = values[-1] @ layer.weights.T + layer.biases
            values.append(sums if layer is self.layers[-1] else np.maximum(sums, 0))
        return values

    def predict(self, rows: Floats) -> Floats:
        return self._probabilities(self.activations(rows)[-1])

    def gradients(self, rows: Floats, targets: Floats) -> list[Layer]:
        """The slope of the mean cross-entropy, for each layer."""
        *inputs, logits = self.activations(rows)
        error = (self._probabilities(logits) - targets) / len(rows)
        slopes = []
        for layer, given in zip(reversed(self.layers), reversed(inputs), strict=True):
            slopes.append(Layer(error.T @ given, error.sum(axis=0)))
            if layer is not self.layers[0]:
                error = (error @ layer.weights) * (given > 0)
        return slopes[::-1]

    def train(
        self,
        rows: Floats,
        targets: Floats,
        rng: np.random.Generator,
        *,
        steps: int,
        rate: float,
        importance: Sequence[float] | None = None,
        jitter: Sequence[float] | None = None,
    ) -> None:
        """AdamW, in place.

        Rows are drawn in proportion to `importance`, so `steps` alone sets the cost. `jitter` is the
        deviation of the noise added to each column, which hides differences too small to matter.
        """
        odds = None if importance is None else np.divide(importance, sum(importance))
        parameters = [array for layer in self.layers for array in layer]
        moments = [(np.zeros_like(array), np.zeros_like(array)) for array in parameters]
        for step, batch in enumerate(rng.choice(len(rows), (steps, BATCH_ROWS), p=odds), start=1):
            pace = rate * (1 - (step - 1) / steps)
            unbias = (1 - VARIANCE_DECAY**step) ** 0.5 / (1 - MOMENTUM_DECAY**step)
            drawn = rows[batch]
            if jitter is not None:
                drawn += rng.standard_normal(drawn.shape, np.float32) * np.array(jitter, np.float32)
            slopes = [array for layer in self.gradients(drawn, targets[batch]) for array in layer]
            for array, slope, (momentum, variance) in zip(parameters, slopes, moments, strict=True):
                momentum += (1 - MOMENTUM_DECAY) * (slope - momentum)
                variance += (1 - VARIANCE_DECAY) * (slope * slope - variance)
                array -= pace * (unbias * momentum / (np.sqrt(variance) + 1e-8) + WEIGHT_DECAY * array)

    def _probabilities(self, logits: Floats) -> Floats:
        if self.head == "sigmoid":
            return np.asarray((1 + np.tanh(logits / 2)) / 2)  # unlike exp, tanh cannot overflow
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))
