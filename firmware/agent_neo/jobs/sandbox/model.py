"""Runs a `.tflite` model, inside a confined child."""

import re
from typing import Any

from agent_neo.jobs.sandbox import confine, litert, npy
from agent_neo.jobs.sandbox.images import ImageReader
from agent_neo.jobs.sandbox.labels import Labels
from agent_neo.jobs.sandbox.port import Port
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.jobs.skill import Fault, Outcome, Tensor

_CLAUSES_MAX = 2
# Nothing separates one complaint from the next, at times not even a full stop.
_END_OF_CLAUSE = re.compile(r"\n|\.(?=\s|[A-Z]|[a-z]+_|$)|(?=Node number)|(?<=XNNPACK delegate)")


class Model:
    def __init__(self, content: bytes, labels: bytes, pixel_range: tuple[float, float] | None) -> None:
        if content[4:8] != b"TFL3":
            raise Failure("crashed", "It is not a TensorFlow Lite model.")
        try:
            self._interpreter: Any = litert.open_model(content)
            inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        except (ValueError, RuntimeError) as error:
            raise _explained(error, "crashed", "LiteRT rejects it") from None
        if len(inputs) != 1:
            raise Failure("crashed", f"It takes {len(inputs)} inputs, and only models with one can run.")
        if not outputs:
            raise Failure("crashed", "It has no output.")
        self._input = Port.of(inputs[0])
        self._outputs = [Port.of(details) for details in outputs]
        self._allocated_shape: tuple[int, ...] | None = self._input.shape
        self._read_npy = npy.NpyReader(self._input).read
        self._read_image = ImageReader(self._input, pixel_range).read
        self._labels = Labels(labels, self._outputs[0]) if labels else None

    def run(self, data: bytes) -> Outcome:
        if not data:
            raise Failure("bad_input", "The file is empty.")
        values = self._read_npy(data) if data.startswith(npy.MAGIC) else self._read_image(data)
        interpreter = self._interpreter
        if values.shape != self._allocated_shape:
            self._reallocate(values.shape)
        try:
            interpreter.reset_all_variables()  # or an LSTM remembers the input before
            interpreter.set_tensor(self._input.index, values)
            interpreter.invoke()
            results = [interpreter.get_tensor(port.index) for port in self._outputs]
        except (ValueError, RuntimeError) as error:
            raise _explained(error, "crashed", "The model failed") from None
        tensors = [
            Tensor(port.format, result.tobytes(), port.scale, port.zero_point)
            for port, result in zip(self._outputs, results, strict=True)
        ]
        return Outcome(tuple(tensors), self._labels.choose(results[0]) if self._labels else None)

    def _reallocate(self, shape: tuple[int, ...]) -> None:
        self._allocated_shape = None
        try:
            self._interpreter.resize_tensor_input(self._input.index, shape, strict=True)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise _explained(error, "bad_input", f"The model cannot take shape {list(shape)}") from None
        self._allocated_shape = shape


def _explained(error: Exception, fault: Fault, lead: str) -> Failure | MemoryError:
    """LiteRT runs its complaints together, one for each tensor. The first says it all."""
    if confine.was_refused_memory():
        return MemoryError()
    clauses = (clause.strip() for clause in _END_OF_CLAUSE.split(str(error).replace(". Was ", ", was ")))
    useful = [clause for clause in dict.fromkeys(clauses) if clause and not clause.startswith("See ")]
    return Failure(fault, f"{lead} ({'; '.join(useful[:_CLAUSES_MAX]) or 'it gives no reason'}).")
