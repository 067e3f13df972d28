"""The inference runtime, and what it must learn about the machine while files can still be read."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
from ai_edge_litert.interpreter import Interpreter

_RELU = 19  # in the TFLite schema's BuiltinOperator


def open_model(content: bytes) -> Any:
    interpreter = Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def warm_up() -> None:
    """XNNPACK picks its kernels from /proc/cpuinfo and /sys on first use, which no child can do."""
    open_model(_smallest_model()).invoke()


def _smallest_model() -> bytes:
    """One ReLU on one float. The numbers given to `table` are field slots in the TFLite schema."""
    builder = flatbuffers.Builder()

    def vector(values: Sequence[int], *, of_tables: bool = False) -> Any:
        builder.StartVector(4, len(values), 4)
        for value in reversed(values):
            (builder.PrependUOffsetTRelative if of_tables else builder.PrependInt32)(value)
        return builder.EndVector()

    def table(vectors: dict[int, int], number_in_slot_0: int = 0) -> Any:
        builder.StartObject(5)
        builder.PrependInt32Slot(0, number_in_slot_0, 0)
        for slot, offset in vectors.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return builder.EndObject()

    def tables(*offsets: int) -> Any:
        return vector(offsets, of_tables=True)

    tensors = tables(table({0: vector([1])}), table({0: vector([1])}))
    inputs, outputs = vector([0]), vector([1])
    graph = table({0: tensors, 1: inputs, 2: outputs, 3: tables(table({1: inputs, 2: outputs}))})
    fields = {1: tables(table({}, _RELU)), 2: tables(graph), 4: tables(table({}))}
    builder.Finish(table(fields, 3), file_identifier=b"TFL3")  # 3 is the schema's version
    return bytes(builder.Output())
