"""Writes a network as an int8 `.tflite` file.

The few tables needed are written field by field. The numbers are those of TFLite's `schema.fbs`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from agent_neo.brain.network import Floats, Layer, Network

SCHEMA_VERSION = 3
FLOAT32, INT32, INT8 = 0, 2, 9
FULLY_CONNECTED_OPTIONS, SOFTMAX_OPTIONS = 8, 9
BUFFER_ALIGNMENT = 16

#: Keeps a dead layer from getting a scale of zero, and its biases from overflowing 32 bits.
SPAN_MIN = 0.05


class Quantization(NamedTuple):
    """real = scale * (stored - zero_point)"""

    scale: float
    zero_point: int = 0

    @classmethod
    def spanning(cls, values: Floats) -> Self:
        """The finest int8 grid that holds all of `values`, and zero exactly."""
        low, high = min(float(values.min()), 0), max(float(values.max()), 0)
        scale = max(high - low, SPAN_MIN) / 255
        return cls(scale, round(-128 - low / scale))


PROBABILITY = Quantization(1 / 256, -128)  # the only output that int8 softmax and logistic allow


class _Operator(NamedTuple):
    code: int
    version: int  # the first that takes int8


DEQUANTIZE = _Operator(6, 2)
FULLY_CONNECTED = _Operator(9, 4)
LOGISTIC = _Operator(14, 2)
SOFTMAX = _Operator(25, 2)
QUANTIZE = _Operator(114, 1)


def to_tflite(
    network: Network,
    calibration: Floats,
    *,
    input_shape: Sequence[int] | None = None,
    input_quantization: Quantization | None = None,
    float_io: bool = False,
) -> bytes:
    """Weights and activations are int8, on grids fitted to what the `calibration` rows produce.

    The input is one row, [1, N] unless `input_shape` folds it otherwise. With `float_io` the model
    takes and gives float32, and converts at its edges.
    """
    rows, *activations = network.activations(calibration)
    shape = input_shape or (1, rows.shape[1])
    grid = input_quantization or Quantization.spanning(rows)
    graph = _Graph(shape, None if float_io else grid)
    if float_io:
        graph.append(QUANTIZE, shape, grid)
    for layer, values in zip(network.layers, activations, strict=True):
        given, grid = grid, Quantization.spanning(values)
        graph.append_dense(layer, given, grid, relu=layer is not network.layers[-1])
    shape = (1, activations[-1].shape[1])
    if network.head == "softmax":
        graph.append_softmax(shape)
    else:
        graph.append(LOGISTIC, shape, PROBABILITY)
    if float_io:
        graph.append(DEQUANTIZE, shape, None)
    return graph.finish()


class _Graph:
    """A chain of operators, each fed by the one before it."""

    def __init__(self, input_shape: Sequence[int], grid: Quantization | None) -> None:
        self._builder = flatbuffers.Builder()
        self._buffers = [self._table()]  # buffer 0 stands for "no data"
        self._tensors: list[int] = []
        self._operators: list[int] = []
        self._codes: dict[_Operator, int] = {}
        self._input = self._output = self._tensor(input_shape, INT8 if grid else FLOAT32, grid)

    def append(
        self,
        operator: _Operator,
        shape: Sequence[int],
        grid: Quantization | None,
        constants: Sequence[int] = (),
        options: tuple[int, int] = (0, 0),
    ) -> None:
        inputs = [self._output, *constants]
        self._output = self._tensor(shape, INT8 if grid else FLOAT32, grid)
        options_type, options_table = options
        self._operators.append(
            self._table(
                (0, "Uint32", self._codes.setdefault(operator, len(self._codes))),
                (1, "UOffsetTRelative", self._numbers(inputs, "<i4")),
                (2, "UOffsetTRelative", self._numbers([self._output], "<i4")),
                (3, "Uint8", options_type),
                (4, "UOffsetTRelative", options_table),
            )
        )

    def append_dense(self, layer: Layer, given: Quantization, grid: Quantization, *, relu: bool) -> None:
        weight_scale = max(float(np.abs(layer.weights).max()), SPAN_MIN) / 127
        bias_scale = given.scale * weight_scale  # biases are added to the 32-bit sums of products
        constants = (
            self._constant(np.rint(layer.weights / weight_scale).astype("i1"), INT8, weight_scale),
            self._constant(np.rint(layer.biases / bias_scale).astype("<i4"), INT32, bias_scale),
        )
        options = FULLY_CONNECTED_OPTIONS, self._table((0, "Int8", int(relu)))  # the fused activation
        self.append(FULLY_CONNECTED, (1, len(layer.biases)), grid, constants, options)

    def append_softmax(self, shape: Sequence[int]) -> None:
        options = SOFTMAX_OPTIONS, self._table((0, "Float32", 1.0))  # beta
        self.append(SOFTMAX, shape, PROBABILITY, options=options)

    def finish(self) -> bytes:
        subgraph = self._table(
            (0, "UOffsetTRelative", self._tables(self._tensors)),
            (1, "UOffsetTRelative", self._numbers([self._input], "<i4")),
            (2, "UOffsetTRelative", self._numbers([self._output], "<i4")),
            (3, "UOffsetTRelative", self._tables(self._operators)),
        )
        # The schema holds each code twice: in its original byte, and in the wider field that followed.
        codes = [
            self._table((0, "Int8", code), (2, "Int32", version), (3, "Int32", code))
            for code, version in self._codes
        ]
        model = self._table(
            (0, "Uint32", SCHEMA_VERSION),
            (1, "UOffsetTRelative", self._tables(codes)),
            (2, "UOffsetTRelative", self._tables([subgraph])),
            (4, "UOffsetTRelative", self._tables(self._buffers)),
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())

    def _constant(self, values: NDArray[Any], kind: int, scale: float) -> int:
        self._builder.Prep(BUFFER_ALIGNMENT, values.nbytes)  # kernels read the file in place
        data = self._builder.CreateByteVector(values.tobytes())
        self._buffers.append(self._table((0, "UOffsetTRelative", data)))
        return self._tensor(values.shape, kind, Quantization(scale), len(self._buffers) - 1)

    def _tensor(self, shape: Sequence[int], kind: int, grid: Quantization | None, buffer: int = 0) -> int:
        index = len(self._tensors)
        self._tensors.append(
            self._table(
                (0, "UOffsetTRelative", self._numbers(shape, "<i4")),
                (1, "Int8", kind),
                (2, "Uint32", buffer),
                (3, "UOffsetTRelative", self._builder.CreateString(f"t{index}")),
                (4, "UOffsetTRelative", self._quantization(grid) if grid else 0),
            )
        )
        return index

    def _quantization(self, grid: Quantization) -> int:
        return self._table(
            (2, "UOffsetTRelative", self._numbers([grid.scale], "<f4")),
            (3, "UOffsetTRelative", self._numbers([grid.zero_point], "<i8")),
        )

    def _table(self, *fields: tuple[int, str, float]) -> int:
        """Each field is its slot in the schema, its type and its value. Zeros are left out."""
        self._builder.StartObject(max((slot + 1 for slot, _, _ in fields), default=0))
        for slot, kind, value in fields:
            getattr(self._builder, f"Prepend{kind}Slot")(slot, value, 0)
        return int(self._builder.EndObject())

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _numbers(self, values: Sequence[float], dtype: str) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype)))
