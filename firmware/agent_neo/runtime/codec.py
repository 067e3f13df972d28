"""Typed msgpack, the one encoding of records and signals. Decoding is also validation."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from agent_neo.runtime.errors import Invalid

T = TypeVar("T")

encode = msgspec.msgpack.Encoder().encode


@cache
def _decoder(shape: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(shape)


def decode(data: bytes | memoryview, shape: type[T]) -> T:
    try:
        value: T = _decoder(shape).decode(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Invalid(f"malformed data: {error}") from None
    return value
