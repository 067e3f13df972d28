"""Seals records into compressed columns, and gives them back byte for byte. See docs/columns.md.

Records that differ only in their numbers form a series: one template, and a column for each number.
Nothing is ever re-encoded, so a misread record can cost space but cannot come back changed.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import compress
from operator import attrgetter, not_
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from agent_neo.ledger.record import Record
from agent_neo.ledger.storage.numeric import (
    Decimals,
    Deltas,
    Read,
    Table,
    Write,
    to_bytes,
    to_words,
    write_floats,
)
from agent_neo.runtime.codec import decode, decoder, encode
from agent_neo.runtime.errors import Malformed

# Part of the stored format.
PLAIN, COLUMNS = b"\0", b"\1"
RECORDS_MAX = 4096
BYTES_MAX = 2 * 2**20
INFLATED_BYTES_MAX = 8 * BYTES_MAX
SERIES_MAX = 255

# The writer's choices.
SERIES_RECORDS_MIN = 8
TEMPLATE_BYTES_MAX = 512
FIELDS_MAX = 32
SHAPES_PER_LENGTH_MAX = 8
SMALL_CALL_RECORDS = 256

FLOAT64 = 0xCB
NUMBER_BYTES = dict(zip(range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=True))

Spans = tuple[tuple[int, int], ...]  # the offset and size of each number in a record


class Packed(NamedTuple):
    data: bytes
    kinds: tuple[str, ...]
    earliest_ms: int
    latest_ms: int
    has_unset_clock: bool


class Field(Struct, array_like=True, forbid_unknown_fields=True):
    offset: Annotated[int, Meta(ge=0)]
    size: Annotated[int, Meta(ge=1, le=8)]
    column: Deltas | Decimals | Table


class Series(Struct, array_like=True, forbid_unknown_fields=True):
    template: bytes
    fields: list[Field]


def pack(records: Sequence[bytes]) -> Packed:
    if not 1 <= len(records) <= RECORDS_MAX or sum(map(len, records)) > BYTES_MAX:
        raise ValueError(f"pack takes 1 to {RECORDS_MAX} records of at most {BYTES_MAX} bytes in all")
    data = _pack_columns(records)
    if data is None:
        data = PLAIN + _pack_plain(records)
    elif len(records) <= SMALL_CALL_RECORDS:
        data = min(PLAIN + _pack_plain(records), data, key=len)
    rows = list(map(decoder(Record), records))
    times = [row.time_ms for row in rows]
    kinds = tuple(sorted({row.kind for row in rows}))
    return Packed(data, kinds, min(times), max(times), any(map(attrgetter("unset_clock"), rows)))


def unpack(data: bytes | memoryview) -> list[bytes]:
    try:
        if data[:1] not in (PLAIN, COLUMNS):
            raise ValueError("the layout is unknown")
        records = (_unpack_plain if data[:1] == PLAIN else _unpack_columns)(data[1:])
        if not 1 <= len(records) <= RECORDS_MAX or sum(map(len, records)) > BYTES_MAX:
            raise ValueError("there are no records, or too many")
    except (ValueError, LookupError, zlib.error) as error:
        raise Malformed(f"malformed columns: {error}") from None
    return records


def _deflate(parts: Iterable[bytes], level: int = 6) -> bytes:
    """Each part ends a block, so that it gets a Huffman code of its own."""
    deflater = zlib.compressobj(level, wbits=-15)
    blocks = [deflater.compress(part) + deflater.flush(zlib.Z_BLOCK) for part in parts]
    return b"".join([*blocks, deflater.flush()])


def _inflate(data: bytes | memoryview) -> bytes:
    inflater = zlib.decompressobj(wbits=-15)
    inflated = inflater.decompress(data, INFLATED_BYTES_MAX)
    if not inflater.eof or inflater.unused_data:
        raise ValueError("a deflate stream is cut short or too long")
    return inflated


def _pack_plain(records: Sequence[bytes]) -> bytes:
    return _deflate([encode(list(records))], level=1)  # these may be large, and may not compress at all


def _unpack_plain(data: bytes | memoryview) -> list[bytes]:
    return decode(_inflate(data), list[bytes])


def _find_numbers(record: bytes) -> Spans:
    """Walks the msgpack tokens of a record and of its body, as far as it can follow them."""
    spans: list[tuple[int, int]] = []
    at, in_body = 0, False
    while at < len(record) - 1 and len(spans) < FIELDS_MAX:
        marker = record[at]
        at += 1
        if 0xA0 <= marker <= 0xBF:  # a short string
            at += marker - 0xA0
        elif marker in NUMBER_BYTES:
            spans.append((at, NUMBER_BYTES[marker]))
            at += NUMBER_BYTES[marker]
        elif marker < 0x80 or marker >= 0xE0 or marker in (0xC2, 0xC3):  # a small integer or a boolean
            spans.append((at - 1, 1))
        elif marker in (0xC4, 0xC5) and not in_body:  # the first binary is the body: step into it
            at, in_body = at + marker - 0xC3, True
        elif marker in (0xC4, 0xD9):  # a binary or a string, with a one-byte length
            at += 1 + record[at]
        elif marker in (0xDC, 0xDE):  # a long array or map
            at += 2
        elif marker > 0xC0:
            break
    return tuple(span for span in spans if sum(span) <= len(record))


def _mask(length: int, spans: Spans) -> int:
    """Ones for the bytes outside the spans."""
    mask = bytearray(b"\xff" * length)
    for offset, size in spans:
        mask[offset : offset + size] = bytes(size)
    return int.from_bytes(mask)


def _group(records: Sequence[bytes]) -> list[tuple[Spans, list[int]]]:
    """The positions of records that have the same length and the same bytes outside their spans."""
    shapes: defaultdict[int, list[tuple[int, dict[int, list[int]]]]] = defaultdict(list)
    groups = []
    as_int = int.from_bytes
    for position, record in enumerate(records):
        length = len(record)
        if length > TEMPLATE_BYTES_MAX:
            continue
        bits = as_int(record)
        for mask, known in shapes[length]:  # a mask seen before saves walking the record
            if positions := known.get(bits & mask):
                positions.append(position)
                break
        else:
            spans = _find_numbers(record)
            mask = _mask(length, spans)
            known = dict(shapes[length]).get(mask, {})
            if not known and len(shapes[length]) < SHAPES_PER_LENGTH_MAX:
                shapes[length].append((mask, known))
            known[bits & mask] = positions = [position]
            groups.append((spans, positions))
    return [group for group in groups if len(group[1]) >= SERIES_RECORDS_MIN][:SERIES_MAX]


def _pack_series(records: list[bytes], spans: Spans, write: Write) -> Series:
    template, rows, fields = bytearray(records[0]), b"".join(records), []
    for offset, size in spans:
        data = bytearray(8 * len(records))
        for byte in range(size):
            data[byte::8] = rows[offset + size - 1 - byte :: len(template)]
        if data != data[:8] * len(records):  # a constant stays in the template
            is_float = size == 8 and template[offset - 1] == FLOAT64
            column = (write_floats if is_float else Deltas.write)(to_words(data), write)
            fields.append(Field(offset, size, column))
            template[offset : offset + size] = bytes(size)
    return Series(bytes(template), fields)


def _unpack_series(series: Series, count: int, read: Read) -> Iterator[bytes]:
    length, rows, end = len(series.template), bytearray(series.template * count), 0
    for field in series.fields:
        if not count or not end <= field.offset <= length - field.size:
            raise ValueError("a field is out of place")
        end = field.offset + field.size
        data = to_bytes(field.column.read(count, read))
        for byte in range(field.size):
            rows[end - 1 - byte :: length] = data[byte::8]
    return iter(struct.Struct(f"{length}s" * count).unpack(rows))


def _pack_columns(records: Sequence[bytes]) -> bytes | None:
    order = bytearray(len(records))
    series: list[Series] = []
    planes: list[bytes] = []
    for number, (spans, positions) in enumerate(_group(records), 1):
        series.append(_pack_series([records[position] for position in positions], spans, planes.append))
        for position in positions:
            order[position] = number
    if not series:
        return None
    loose = list(compress(records, map(not_, order))) if 0 in order else []
    return COLUMNS + encode((_deflate([encode((order, series))]), _deflate(planes), _pack_plain(loose)))


def _unpack_columns(data: bytes | memoryview) -> list[bytes]:
    header, planes, plain = decode(data, tuple[bytes, bytes, bytes])
    order, series = decode(_inflate(header), tuple[bytes, list[Series]])
    if len(order) > RECORDS_MAX or len(series) > SERIES_MAX:
        raise ValueError("there are too many records or series")
    loose, stream = _unpack_plain(plain), BytesIO(_inflate(planes))
    counts = [order.count(number) for number in range(1, len(series) + 1)]
    if len(loose) != order.count(0):
        raise ValueError("the loose records do not match the order")
    if sum(len(one.template) * count for one, count in zip(series, counts, strict=True)) > BYTES_MAX:
        raise ValueError("the records are too long")

    def read(count: int) -> bytes:
        if len(plane := stream.read(count)) < count:
            raise ValueError("a plane is cut short")
        return plane

    sources = [iter(loose)]
    sources += [_unpack_series(one, count, read) for one, count in zip(series, counts, strict=True)]
    if stream.read(1):
        raise ValueError("there are planes left over")
    return list(map(next, map(sources.__getitem__, order)))
