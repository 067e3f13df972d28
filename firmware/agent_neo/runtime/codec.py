"""Typed msgpack, the one encoding of records and signals. Decoding is also validation."""

from collections.abc import Callable
from typing import Any

import msgspec

from agent_neo.runtime.errors import Malformed

Buffer = bytes | memoryview | msgspec.Raw

encode = msgspec.msgpack.Encoder().encode


DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_decoders: dict[Any, Callable[[Buffer], Any]] = {}


def decoder[T](shape: type[T]) -> Callable[[Buffer], T]:
    """For tight loops. It raises `DECODING_ERRORS`."""
    return _decoders.get(shape) or _decoders.setdefault(shape, msgspec.msgpack.Decoder(shape).decode)


def decode[T](data: Buffer, shape: type[T]) -> T:
    try:
        return decoder(shape)(data)
    except DECODING_ERRORS as error:
        raise Malformed(f"malformed data: {error}") from None
