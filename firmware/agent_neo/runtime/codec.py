"""Typed msgpack, the one encoding of records and signals. Decoding is also validation."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from agent_neo.runtime.errors import Invalid

T = TypeVar("T")

encode = msgspec.msgpack.Encoder().encode


DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_decoders: dict[Any, Callable[[bytes | memoryview], Any]] = {}


def decoder(shape: type[T]) -> Callable[[bytes | memoryview], T]:
    """For tight loops. It raises `DECODING_ERRORS`."""
    return _decoders.get(shape) or _decoders.setdefault(shape, msgspec.msgpack.Decoder(shape).decode)


def decode(data: bytes | memoryview, shape: type[T]) -> T:
    try:
        return decoder(shape)(data)
    except DECODING_ERRORS as error:
        raise Invalid(f"malformed data: {error}") from None
