"""Checks what a child wrote. A skill owns its whole process, so a reply can be any bytes at all."""

import math
import struct

import msgspec

from agent_neo.jobs.sandbox.wire import one_line
from agent_neo.jobs.skill import Outcome, SkillKind, Tensor
from agent_neo.runtime.limits import OUTPUT_BYTES_MAX, OUTPUT_NESTING_MAX

MALFORMED = Outcome(fault="bad_output", error="The skill sent a malformed reply.")
TOO_DEEP = Outcome(fault="bad_output", error=f"The result is nested more than {OUTPUT_NESTING_MAX} deep.")

_decode = msgspec.msgpack.Decoder(Outcome).decode
_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def checked(frame: bytes, kind: SkillKind | None) -> Outcome:
    """The outcome in `frame`, with only the fields that its kind may have. `None` expects no output."""
    try:
        outcome = _decode(frame)
        if outcome.fault:
            return Outcome(fault=outcome.fault, error=one_line(outcome.error or "The skill failed."))
        if kind == "model" and outcome.tensors and all(map(_is_sound, outcome.tensors)):
            return Outcome(outcome.tensors, outcome.label)
        if kind == "python" and outcome.json and len(outcome.json) <= OUTPUT_BYTES_MAX:
            return _checked_json(outcome.json)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return MALFORMED
    return MALFORMED if kind else Outcome()


def _is_sound(tensor: Tensor) -> bool:
    return len(tensor.data) % struct.calcsize(tensor.format) == 0 and math.isfinite(tensor.scale)


def _checked_json(text: bytes) -> Outcome:
    if _is_too_deep(text):
        return TOO_DEEP
    # `format` checks the grammar without building the value, which could be 30 times the size.
    return Outcome(json=msgspec.json.format(text.decode(), indent=-1).encode())


def _is_too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= OUTPUT_NESTING_MAX:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_SQUARE_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    for _ in range(OUTPUT_NESTING_MAX):
        brackets = brackets.replace(b"[]", b"")  # peels off the innermost level
    return bool(brackets)
