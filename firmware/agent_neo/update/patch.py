"""The format of a patch, and how one is applied. docs/releases.md specifies the bytes.

Only a patch's result is signed, so nothing here is believed: the limits bound the memory that any patch can
take, and the work that it can ask for each byte of its result.
"""

import io
from collections.abc import Buffer, Iterable, Iterator
from compression import zstd
from functools import lru_cache
from itertools import accumulate, batched, islice
from typing import BinaryIO, Final, NamedTuple

from agent_neo.runtime.errors import Invalid
from agent_neo.runtime.limits import KIB, MIB
from agent_neo.update.flat import Flat

PATCH_VERSION: Final = 1
ZSTD_MAGIC: Final = b"\x28\xb5\x2f\xfd"  # every frame starts so, and so no patch carries it

COPY_BYTES_MIN: Final = 16
PIECE_BYTES: Final = 64 * KIB
CONTEXT_REACH_BYTES: Final = 8 * KIB
WINDOW_LOG_MAX: Final = 22
UNCHANGED: Final = 0x80  # the digit zero

# Of one stretch
STRETCH_BYTES_MIN: Final = 64 * KIB
STEPS_MAX: Final = 8192
LITERAL_BYTES_MAX: Final = 2 * MIB
CONTEXT_BYTES_MAX: Final = 2 * MIB
CHANGES_MAX: Final = 512 * KIB

_NUMBER_BYTES_MAX: Final = 5
_GAPS_BYTES_MAX: Final = 3 * CHANGES_MAX  # few can be long, since they add up to at most a release
_PREFIX_BYTES_MIN: Final = 8  # Python takes no shorter one

assert LITERAL_BYTES_MAX + CONTEXT_BYTES_MAX <= 1 << WINDOW_LOG_MAX


class Step(NamedTuple):
    """Some new bytes, then a copy of some old ones."""

    literal_bytes: int
    copy_start: int
    copy_bytes: int

    @property
    def copy_end(self) -> int:
        return self.copy_start + self.copy_bytes


def context_of(steps: Iterable[Step], position: int, old: Flat | None) -> zstd.ZstdDict | None:
    """The old bytes around where new ones go. They tend to be alike, so they prime the compressor."""
    context = bytearray()
    if old:
        spans, covered = [], 0
        for step in steps:
            if step.literal_bytes:
                spans.append((position, position + step.literal_bytes))
            position = step.copy_end
        for start, end in sorted(spans):
            start = max(start - CONTEXT_REACH_BYTES, covered)
            end = min(end + CONTEXT_REACH_BYTES, old.size_bytes, start + CONTEXT_BYTES_MAX - len(context))
            if start < end:
                context += old.read(start, end)
                covered = end
    return zstd.ZstdDict(context, is_raw=True) if len(context) >= _PREFIX_BYTES_MIN else None


def changes_between(old: bytes, new: bytes) -> bytes:
    """Their difference as little-endian numbers, in digits from -128 to 127, each stored plus 128.

    When code moves, thousands of addresses in it shift by one amount. Whatever carries that causes, the
    digits are the same for each.
    """
    return _piece(_number(new) - _number(old) + _no_change(len(old)), len(old))


def _changed(old: bytes, changes: bytearray) -> bytes:
    return _piece(_number(old) + _number(changes) - _no_change(len(old)), len(old))


def _number(piece: bytes | bytearray) -> int:
    return int.from_bytes(piece, "little")


def _piece(number: int, length: int) -> bytes:
    return number.to_bytes(length + 1, "little", signed=True)[:length]


@lru_cache(1)
def _no_change(length: int) -> int:
    return _number(bytes([UNCHANGED]) * length)


class Patch:
    """Raises `Invalid` wherever the bytes are not those of a patch."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._source = _reader(chunks)
        version, needs_base = divmod(self._read_number(), 2)
        if version != PATCH_VERSION:
            raise Invalid(f"it has format version {version}, and this node reads {PATCH_VERSION}")
        self.needs_base = bool(needs_base)

    def applied_to(self, old: Flat | None) -> BinaryIO:
        """The flat form of the new release, made as it is read."""
        return _reader(self._result(old))

    def _result(self, old: Flat | None) -> Iterator[bytes]:
        position, made_bytes = 0, STRETCH_BYTES_MIN
        while self._source.peek(1):
            if made_bytes < STRETCH_BYTES_MIN:
                raise Invalid("it goes on after its last stretch")
            steps = _steps(self._read_section(3 * STEPS_MAX * _NUMBER_BYTES_MAX), position, old)
            made_bytes = sum(step.literal_bytes + step.copy_bytes for step in steps)
            yield from self._stretch(steps, position, old)
            position = steps[-1].copy_end

    def _stretch(self, steps: list[Step], position: int, old: Flat | None) -> Iterator[bytes]:
        literals = memoryview(self._read_section(LITERAL_BYTES_MAX, context_of(steps, position, old)))
        if len(literals) != sum(step.literal_bytes for step in steps):
            raise Invalid("its steps do not fit its new bytes")
        gaps = _numbers(self._read_section(_GAPS_BYTES_MAX))
        changes = _Changes(gaps, self._read_section(CHANGES_MAX))
        for literal_bytes, copy_start, copy_bytes in steps:
            yield bytes(literals[:literal_bytes])  # a view would keep them all, well into the next stretch
            literals = literals[literal_bytes:]
            copy_end = copy_start + copy_bytes
            for start in range(copy_start, copy_end, PIECE_BYTES):
                assert old
                yield changes.applied_to(old.read(start, min(start + PIECE_BYTES, copy_end)))

    def _read_section(self, bytes_max: int, context: zstd.ZstdDict | None = None) -> bytes:
        length, is_compressed = divmod(self._read_number(), 2)
        if length > bytes_max or len(section := self._source.read(length)) < length:
            raise Invalid("a section of it is too long, or cut short")
        if not is_compressed:
            return section
        options = {zstd.DecompressionParameter.window_log_max.value: WINDOW_LOG_MAX}
        frame = zstd.ZstdDecompressor(context.as_prefix if context else None, options)
        section = ZSTD_MAGIC + section
        try:
            content = frame.decompress(section, bytes_max + 1)
        except zstd.ZstdError:
            raise Invalid("a section of it cannot be decompressed") from None
        if len(content) > bytes_max or not frame.eof or frame.unused_data:
            raise Invalid("a section of it is not one frame of an allowed size")
        return content

    def _read_number(self) -> int:
        for number in _numbers(byte[0] for byte in iter(lambda: self._source.read(1), b"")):
            return number
        raise Invalid("it is cut short")


def _steps(section: bytes, position: int, old: Flat | None) -> list[Step]:
    numbers = list(islice(_numbers(section), 3 * STEPS_MAX + 1))
    if not numbers or len(numbers) % 3:
        raise Invalid("its steps are incomplete, or too many")
    steps: list[Step] = []
    count = len(numbers) // 3
    for literal_bytes, copy_bytes, jump in zip(*batched(numbers, count, strict=True), strict=True):
        position += -(jump + 1) // 2 if jump % 2 else jump // 2
        steps.append(Step(literal_bytes, position, copy_bytes))
        is_inside = 0 <= position <= (old.size_bytes if old else 0) - copy_bytes
        if not is_inside:
            raise Invalid("it copies from beyond the release that this node has")
        if copy_bytes < COPY_BYTES_MIN and 1 < len(steps) < count:
            raise Invalid("its steps are too small")
        position += copy_bytes
    return steps


class _Changes:
    """The few digits that are not zero, among all that one stretch copies."""

    def __init__(self, gaps: Iterable[int], digits: bytes) -> None:
        self._rest = zip(accumulate(gaps), digits, strict=False)
        self._next = next(self._rest, None)
        self._copied_bytes = 0

    def applied_to(self, piece: bytes) -> bytes:
        start, change = self._copied_bytes, self._next
        self._copied_bytes = end = start + len(piece)
        if change is None or change[0] >= end:
            return piece
        digits = bytearray([UNCHANGED]) * len(piece)
        while change and change[0] < end:
            digits[change[0] - start] = change[1]
            change = next(self._rest, None)
        self._next = change
        return _changed(piece, digits)


def _numbers(encoded: Iterable[int]) -> Iterator[int]:
    """LEB128."""
    number = shift = 0
    for byte in encoded:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield number
            number = shift = 0
        elif shift == 7 * _NUMBER_BYTES_MAX:
            raise Invalid("a number in it is too long")


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not self._rest:
            if (chunk := next(self._chunks, None)) is None:
                return 0
            self._rest = memoryview(chunk)
        room = memoryview(buffer)
        length = min(len(room), len(self._rest))
        room[:length], self._rest = self._rest[:length], self._rest[length:]
        return length


def _reader(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks))
