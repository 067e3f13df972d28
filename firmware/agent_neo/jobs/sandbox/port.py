"""One input or output of a model: its shape, type and quantization."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from agent_neo.jobs.sandbox.wire import Failure

Array = NDArray[Any]

# By name, because numpy's own letters differ between 32-bit and 64-bit machines.
_STRUCT_FORMATS = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
    "bool": "?",
}


@dataclass(frozen=True, slots=True)
class Port:
    index: int
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for each axis that may have any length
    dtype: np.dtype[Any]
    format: Any  # a `Tensor.format`
    scale: float  # 0 when not quantized
    zero_point: int

    @classmethod
    def of(cls, details: dict[str, Any]) -> Self:
        dtype = np.dtype(details["dtype"])
        if dtype.name not in _STRUCT_FORMATS:
            raise Failure("crashed", f"It takes or gives {dtype.name} values, which are not plain numbers.")
        if len(details["quantization_parameters"]["scales"]) > 1:
            raise Failure("crashed", "It has an input or output with a different scale for each channel.")
        scale, zero_point = details["quantization"] if dtype.kind in "iu" else (0.0, 0)
        shape, signature = tuple(details["shape"].tolist()), tuple(details["shape_signature"].tolist())
        if len(shape) > 1:
            signature = (shape[0], *signature[1:])  # one file is one example, whatever the batch may be
        return cls(details["index"], shape, signature, dtype, _STRUCT_FORMATS[dtype.name], scale, zero_point)

    @property
    def is_fixed(self) -> bool:
        return -1 not in self.signature

    def describe(self) -> str:
        return f"{self.dtype.name} {str(list(self.signature)).replace('-1', 'any')}"

    def from_real(self, values: Array) -> Array:
        """Real numbers as the model holds them. Those out of range saturate."""
        if self.dtype.kind not in "iu":
            return values.astype(self.dtype)
        steps = np.rint(values.astype(np.float64) / (self.scale or 1.0)) + self.zero_point
        bounds = np.iinfo(self.dtype)
        return np.asarray(steps.clip(bounds.min, bounds.max), self.dtype)

    def to_real(self, value: float) -> float:
        return (value - self.zero_point) * (self.scale or 1.0)
