"""Codings that turn a column of 64-bit words into byte planes that deflate well. See docs/columns.md.

Each is exact whatever the words are: its choices (base, scale, table or not) only affect the size.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from math import log2
from operator import add, sub
from typing import Annotated, Self

from msgspec import Meta, Struct

Words = Sequence[int]
Write = Callable[[bytes], None]
Read = Callable[[int], bytes]

SAMPLE_SIZE = 24


def _wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def to_bytes(words: Words) -> bytes:
    """Eight bytes each, little-endian, modulo 2**64."""
    try:
        return struct.pack(f"<{len(words)}q", *words)
    except struct.error:
        return struct.pack(f"<{len(words)}q", *map(_wrap, words))


def to_words(data: bytes | bytearray) -> Words:
    return struct.unpack(f"<{len(data) // 8}q", data)


def _as_floats(words: Words) -> Sequence[float]:
    return struct.unpack(f"<{len(words)}d", to_bytes(words))


def _quotients(digits: Words, scale: float) -> Words:
    return to_words(struct.pack(f"<{len(digits)}d", *[digit / scale for digit in digits]))


def _digits(floats: Sequence[float], scale: float) -> Words:
    """NaNs, infinities and huge values become 0, which leaves all of them to their correction."""
    return [scaled.__round__() if -9e15 < (scaled := value * scale) < 9e15 else 0 for value in floats]


def _sample(words: Words) -> Words:
    return words[:: len(words) // SAMPLE_SIZE + 1]


def _power_of_ten(number: str) -> float:
    """The one that makes this number whole."""
    mantissa, _, exponent = number.partition("e")
    places = len(mantissa.partition(".")[2]) - int(exponent or 0)
    return 10.0 ** min(max(places, 0), 22)


def _best_scale(sample: Words) -> float:
    floats = _as_floats(sample)

    def cost_bits(scale: float) -> float:
        corrections = map(sub, sample, _quotients(_digits(floats, scale), scale), strict=False)
        return len(sample) * log2(scale) + 2 * sum(map(int.bit_length, corrections))

    # Averages such as 20.5333333333333 are short decimals once tripled.
    scales = {_power_of_ten(f"{value:.15g}") for value in floats}
    scales |= {3 * _power_of_ten(f"{3 * value:.13g}") for value in floats}
    return min(sorted(scales), key=cost_bits)


class Planes(Struct, array_like=True, forbid_unknown_fields=True, tag=0):
    base: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    width: Annotated[int, Meta(ge=0, le=8)]

    @classmethod
    def write(cls, words: Words, write: Write) -> Self:
        distinct = set(words) or {0}
        if len(distinct) == 1:
            return cls(_wrap(distinct.pop()), 0)
        # The usual word becomes 0x80 in every plane, so that words near it differ in the low planes only.
        sample = sorted(_sample(words))
        usual = sample[len(sample) // 2]
        reach = max(max(distinct) - usual, usual - min(distinct))
        width = next((width for width in range(1, 8) if reach <= int.from_bytes(b"\x7f" * width)), 8)
        base = usual - int.from_bytes(b"\x80" * width)
        data = to_bytes([word - base for word in words])
        for plane in range(width):
            write(data[plane::8])
        return cls(_wrap(base), width)

    def read(self, count: int, read: Read) -> Words:
        base = self.base
        if not self.width:
            return [base] * count
        data = bytearray(8 * count)
        for plane in range(self.width):
            data[plane::8] = read(count)
        return [word + base for word in to_words(data)]


class Deltas(Struct, array_like=True, forbid_unknown_fields=True, tag=1):
    first: int
    steps: Planes

    @classmethod
    def write(cls, words: Words, write: Write) -> Self:
        return cls(words[0], Planes.write(list(map(sub, words[1:], words, strict=False)), write))

    def read(self, count: int, read: Read) -> Words:
        return to_words(to_bytes(list(accumulate(self.steps.read(count - 1, read), initial=self.first))))


class Decimals(Struct, array_like=True, forbid_unknown_fields=True, tag=2):
    """Floats as `digits / scale`, plus whatever it takes to make the bits right."""

    scale: Annotated[float, Meta(ge=1)]
    digits: Deltas
    corrections: Planes

    @classmethod
    def write(cls, words: Words, write: Write) -> Self:
        scale = _best_scale(_sample(words))
        digits = _digits(_as_floats(words), scale)
        corrections = list(map(sub, words, _quotients(digits, scale), strict=False))
        return cls(scale, Deltas.write(digits, write), Planes.write(corrections, write))

    def read(self, count: int, read: Read) -> Words:
        digits = self.digits.read(count, read)
        return list(
            map(add, _quotients(digits, self.scale), self.corrections.read(count, read), strict=False)
        )


class Table(Struct, array_like=True, forbid_unknown_fields=True, tag=3):
    """Each distinct float once. They are sorted, so a slow signal moves by few ranks."""

    size: Annotated[int, Meta(ge=1)]
    entries: Decimals
    ranks: Deltas

    @classmethod
    def write(cls, words: Words, write: Write) -> Self:
        entries = sorted(set(words))
        rank = dict(zip(entries, range(len(entries)), strict=True))
        ranks = [rank[word] for word in words]
        return cls(len(entries), Decimals.write(entries, write), Deltas.write(ranks, write))

    def read(self, count: int, read: Read) -> Words:
        if self.size > count:
            raise ValueError("a table is longer than its column")
        entries = dict(enumerate(self.entries.read(self.size, read)))  # a list would take negative ranks
        return [entries[rank] for rank in self.ranks.read(count, read)]


def write_floats(words: Words, write: Write) -> Decimals | Table:
    return (Table if len(set(words)) < 0.85 * len(words) else Decimals).write(words, write)
