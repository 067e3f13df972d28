"""A model run straight on LiteRT: what Celery's workers do, and the reference for both sides."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

_NPY_PREAMBLE_BYTES = 10  # magic, version 1.0, and the length of the header


class Classifier:
    def __init__(self, model: Path) -> None:
        self._interpreter = Interpreter(model_content=model.read_bytes(), num_threads=1)
        self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()
        self.shape = tuple(self._input["shape"])
        self.dtype = np.dtype(self._input["dtype"])
        labels = model.with_name("labels.txt")
        self._labels = labels.read_text().strip().splitlines() if labels.exists() else None

    def classify(self, npy: bytes) -> tuple[list[float], str | None]:
        # Skipping the header spares the peer np.load, which would cost a good part of an inference.
        start = _NPY_PREAMBLE_BYTES + int.from_bytes(npy[8:_NPY_PREAMBLE_BYTES], "little")
        interpreter = self._interpreter
        interpreter.reset_all_variables()
        interpreter.set_tensor(
            self._input["index"], np.frombuffer(npy, self.dtype, -1, start).reshape(self.shape)
        )
        interpreter.invoke()
        scores: list[float] = []
        for output in self._outputs:
            values = interpreter.get_tensor(output["index"]).ravel().tolist()
            scale, zero_point = output["quantization"]
            scores += [(value - zero_point) * scale for value in values] if scale else values
        if not self._labels:
            return scores, None
        return scores, self._labels[max(range(len(self._labels)), key=scores.__getitem__)]
