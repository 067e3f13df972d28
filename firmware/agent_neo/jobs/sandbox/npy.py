"""Reads a `.npy` file as a model's input, or says why it would be misread."""

import io
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from agent_neo.jobs.sandbox.port import Array, Port
from agent_neo.jobs.sandbox.wire import Failure

MAGIC = b"\x93NUMPY"
_HEADERS_CACHED = 16


class _Plan(NamedTuple):
    dtype: np.dtype[Any]
    data_bytes: int
    shape: tuple[int, ...]  # the model's: it differs from the file's only by axes of length 1
    order: Any
    convert: Callable[[Array], Array] | None


class NpyReader:
    def __init__(self, port: Port) -> None:
        self._port = port
        # Parsing a header takes longer than a small model's inference, and a job's headers are all alike.
        self._plan_for = lru_cache(_HEADERS_CACHED)(self._plan)

    def read(self, data: bytes) -> Array:
        length_end = 10 if data[6:7] == b"\x01" else 12
        start = length_end + int.from_bytes(data[8:length_end], "little")
        plan = self._plan_for(data[:start])
        if len(data) - start != plan.data_bytes:
            cause = (
                f"its header promises {plan.data_bytes:,} bytes of data and it holds {len(data) - start:,}"
            )
            raise Failure("bad_input", f"The .npy file is damaged: {cause}.")
        values = np.ndarray(plan.shape, plan.dtype, data, start, order=plan.order)
        return plan.convert(values) if plan.convert else values

    def _plan(self, header: bytes) -> _Plan:
        file = io.BytesIO(header)
        try:
            major, _ = npy_format.read_magic(file)
            parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            shape, is_fortran, dtype = parse(file)
        except Exception:  # numpy evaluates the header as a Python literal, which can raise nearly anything
            raise Failure("bad_input", "The .npy file is damaged: its header cannot be read.") from None
        mismatch = f"The tensor is {dtype.name} {list(shape)}, but the model takes {self._port.describe()}."
        fitted = self._fit(shape)
        if fitted is None:
            raise Failure("bad_input", mismatch)
        convert = self._converter(dtype, mismatch)
        return _Plan(dtype, math.prod(shape) * dtype.itemsize, fitted, "F" if is_fortran else "C", convert)

    def _fit(self, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """`shape` with its axes of length 1 moved to where the model has them."""
        if any(length < 1 for length in shape):
            return None
        signature = self._port.signature
        lengths = [length for length in shape if length != 1]
        spare = len(lengths) - sum(wanted > 1 for wanted in signature)  # for the axes of any length
        fitted = []
        for wanted in signature:
            takes_one = bool(lengths) and (wanted > 1 or (wanted == -1 and spare > 0))
            spare -= wanted == -1
            fitted.append(lengths.pop(0) if takes_one else 1)
        fits = all(wanted in (-1, length) for wanted, length in zip(signature, fitted, strict=True))
        return tuple(fitted) if fits and not lengths else None

    def _converter(self, dtype: np.dtype[Any], mismatch: str) -> Callable[[Array], Array] | None:
        port = self._port
        if dtype == port.dtype:
            return None
        if dtype.newbyteorder() == port.dtype or dtype.kind == port.dtype.kind == "f":
            return lambda values: values.astype(port.dtype)
        if dtype.kind == "f" and port.scale:
            return self._quantized
        if dtype.kind in "iu" and port.dtype.kind in "iu" and not port.scale:
            return self._same_integers
        # Other integers could be pixels, samples or another model's steps: only their maker knows.
        advice = f"Save it as {port.dtype.name}" + (", or as floats to be quantized." if port.scale else ".")
        raise Failure("bad_input", f"{mismatch} {advice}")

    def _quantized(self, values: Array) -> Array:
        if np.isnan(values).any():
            raise Failure("bad_input", "The tensor holds NaN, which a quantized model cannot take.")
        return self._port.from_real(values)

    def _same_integers(self, values: Array) -> Array:
        wanted = self._port.dtype
        if int(values.min()) < np.iinfo(wanted).min or int(values.max()) > np.iinfo(wanted).max:
            cause = (
                f"The tensor is {values.dtype.name}, with values that the model's {wanted.name} cannot hold."
            )
            raise Failure("bad_input", cause)
        return values.astype(wanted)
