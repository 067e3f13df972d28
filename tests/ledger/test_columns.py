import csv
import random
import struct
import zlib
from datetime import UTC, datetime
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw, msgpack

from agent_neo.ledger.record import LogId, Record, Ref
from agent_neo.ledger.storage.columns import pack, unpack
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid
from tests.needs import shared_data

START_MS = 1_700_000_000_000


def read_as_documented(data):
    """Follows docs/columns.md, and shares no code with the codec."""
    if data[0] == 0:
        return msgpack.decode(zlib.decompress(data[1:], -15))
    header, planes, loose = (zlib.decompress(part, -15) for part in msgpack.decode(data[1:]))
    order, all_series = msgpack.decode(header)
    planes = BytesIO(planes)

    def words(column, n):
        match column:
            case [0, base, width]:
                taken = [planes.read(n) for _ in range(width)]
                found = [base + sum(plane[i] << 8 * k for k, plane in enumerate(taken)) for i in range(n)]
            case [1, first, steps]:
                found = [first]
                for step in words(steps, n - 1):
                    found.append(found[-1] + step)
            case [2, scale, digits, corrections]:
                bits = [int.from_bytes(struct.pack(">d", float(digit) / scale)) for digit in words(digits, n)]
                found = [a + b for a, b in zip(bits, words(corrections, n), strict=True)]
            case [3, size, entries, ranks]:
                table = words(entries, size)
                found = [table[rank] for rank in words(ranks, n)]
        return [(word + 2**63) % 2**64 - 2**63 for word in found]

    sources = [msgpack.decode(loose)]
    for number, (template, fields) in enumerate(all_series, 1):
        rows = [bytearray(template) for _ in range(order.count(number))]
        for offset, size, column in fields:
            for row, word in zip(rows, words(column, len(rows)), strict=True):
                row[offset : offset + size] = (word % 256**size).to_bytes(size)
        sources.append(rows)
    return [bytes(sources[number].pop(0)) for number in order]


def round_trip(records):
    data = pack(records).data
    assert unpack(memoryview(data)) == records
    assert read_as_documented(data) == records
    return data


def reading(time_ms, sensor, value):
    return encode(Record("sensor.reading", time_ms, (), encode({"sensor": sensor, "value": value})))


def number(marker, size):
    edges = st.sampled_from([0, 1, 256**size // 2 - 1, 256**size // 2, 256**size - 1])
    return (edges | st.integers(0, 256**size - 1)).map(lambda bits: bytes([marker]) + bits.to_bytes(size))


NUMBERS = [
    *map(number, range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=False),
    st.floats().map(encode),
    st.integers(-(10**6), 10**6).map(lambda digits: encode(digits / 300)),
    st.sampled_from([0.0, -0.0, 20.5, float("nan"), float("inf"), 5e-324, 1.7e308]).map(encode),
    st.sampled_from([True, False, None, 0, 1, -1]).map(encode),
]
ODDITIES = [b"\x82\xa1a\x01\xa1a\x02", b"\xa2\xff\xfe", b"\xd5\x07ab", b"\x91" * 2000, b"\xc1", b"\xcb\0"]


@st.composite
def look_alikes(draw):
    """Records of one shape, with any body, that another encoder may have written."""
    kind = draw(st.sampled_from([b"\xa1a", b"\xd9\x01a", b"\xa0", encode("ώ")]))
    time = draw(st.sampled_from([number(0xCF, 8), number(0xD3, 8), st.integers(0, 300).map(encode)]))
    after = encode(draw(st.sampled_from([(), (Ref(LogId("x", "fleet", "0" * 16), 7),)])))
    filler = st.binary(max_size=12) | st.sampled_from(ODDITIES)
    body = draw(st.lists(st.sampled_from(NUMBERS) | filler.map(st.just), max_size=4))
    rest = draw(st.sampled_from([[], [b"\0"], [b"\xcc\x09"]]))
    is_long_form = draw(st.booleans())
    records = []
    for _ in range(draw(st.integers(1, 30))):
        content = b"".join(map(draw, body))
        content = b"\xc5" + len(content).to_bytes(2) + content if is_long_form else encode(content)
        records.append(encode([Raw(part) for part in (kind, draw(time), after, content, *rest)]))
    return records


@given(st.lists(look_alikes(), min_size=1, max_size=3), st.integers(0, 99), st.booleans())
def test_any_records_come_back_byte_for_byte(shapes, seed, is_large):
    records = [record for shape in shapes for record in shape]
    if is_large:  # a small call may take the plain layout
        records += [reading(START_MS, "padding", 1.0)] * 257
    random.Random(seed).shuffle(records)
    round_trip(records)
    rows = [decode(record, Record) for record in records]
    times = [row.time_ms for row in rows]
    kinds = tuple(sorted({row.kind for row in rows}))
    assert pack(records)[1:] == (kinds, min(times), max(times), any(row.unset_clock for row in rows))


@given(st.sampled_from(NUMBERS).flatmap(lambda kind: st.lists(kind, min_size=2, max_size=40)), st.booleans())
def test_any_numbers_survive_a_column(values, repeats):
    values = values * 8 if repeats else values
    padding = [reading(START_MS, "padding", 1.0)] * 257
    assert round_trip([reading(START_MS, "s", Raw(value)) for value in values] + padding)[0] == 1


@pytest.mark.parametrize("width", range(1, 8))
def test_steps_at_the_edge_of_a_plane_survive(width):
    edge = int.from_bytes(b"\x7f" * width)
    for step in (edge, edge + 1, -edge, -edge - 1, -edge - 2, -(256**width), 256**width):
        round_trip([reading(2**62 + step * (i > 150), "s", 1.0) for i in range(300)])


def test_more_series_and_shapes_than_the_writer_tracks():
    round_trip([reading(START_MS + i, f"s{i % 400}", i / 10) for i in range(4096)])
    bodies = [encode(["x" * (i % 20), i / 10, "y" * (20 - i % 20), *range(i % 3, 50)]) for i in range(600)]
    round_trip([encode(Record("k", START_MS, (), body)) for body in bodies])


def test_the_largest_call_fits_and_a_larger_one_is_refused():
    noise = random.Random(0)
    records = [encode(Record("k", 0, (), noise.randbytes(503))) for _ in range(4096)]
    assert sum(map(len, records)) == 2 * 2**20
    assert len(round_trip(records)) < 1.01 * 2 * 2**20
    for refused in ([], [*records[1:], reading(0, "s" * 600, 0.0)], [reading(0, "s", 0.0)] * 4097):
        with pytest.raises(ValueError, match="pack takes"):
            pack(refused)


@pytest.mark.parametrize("count", range(1, 21))
def test_small_calls_do_not_balloon(count):
    records = [reading(START_MS + 1000 * i, f"s{i % 2}", 20 + i / 7) for i in range(count)]
    assert len(round_trip(records)) <= len(records[0]) + 20 * count


def test_an_unknown_kind_packs_as_well_as_readings():
    bodies = [{"mv": 3700 + i % 9, "volts": i / 100, "on": i % 50 < 9, "unit": "V"} for i in range(4096)]
    records = [encode(Record("new", START_MS + 500 * i, (), encode(body))) for i, body in enumerate(bodies)]
    assert len(round_trip(records)) < len(records) / 4


GOLDEN_RECORDS = [
    *(reading(START_MS + i * i, "ab"[i % 2], i / 3 if i % 2 else [0.5, -0.0][i % 3 % 2]) for i in range(120)),
    encode(Record("note", 5, (), b"\xff", 9)),
]
GOLDEN_COLUMNS = bytes.fromhex(
    "0193c4859a74a49291696020c3a44947cca6ae2b4ecd2bce2fd22b4a4d4cc9cc4b3fcf0005138e48362d83c82d4c5c5a9698"
    "539a7a1a26c73069b220c76446a05ac6eef34f331826335c6c28619aaccb318599690ad369071588aac98c401956203e5f0f"
    "010d404d8c93192e3430126b73127e9b19413657806d065acb01b31628cc04b49681013000c45b9a3063c18a0d3b0e9cb870"
    "e3c18b0f3f1838042414340c2c1c3c022212320a2a1a3a26e09607a81e053410008dc800a08606801a1a006a6800a8a101a0"
    "8606801a1a006a680088a101a086fa46721140781c48c8030051e001c000c4139a788467ea92bcfc9254d6094718ff730206"
    "00"
)
GOLDEN_PLAIN = bytes.fromhex("009a788467ea92bcfc9254d6094718ff73020600")


@pytest.mark.parametrize("read", [unpack, read_as_documented])
def test_stored_data_stays_readable(read):
    assert read(GOLDEN_COLUMNS) == GOLDEN_RECORDS
    assert read(GOLDEN_PLAIN) == GOLDEN_RECORDS[-1:]


def deflate(data):
    return zlib.compress(data, wbits=-15)


def columns(order, series, planes=b"", loose=()):
    return b"\1" + encode([deflate(encode([order, series])), deflate(planes), deflate(encode(loose))])


ZEROS = [1, 0, [0, 0, 0]]
FLOATS = [2, 1.0, ZEROS, [0, 0, 0]]
MALFORMED = {
    "empty": b"",
    "unknown layout": b"\2" + GOLDEN_PLAIN[1:],
    "cut short": GOLDEN_PLAIN[:-1],
    "trailing byte": GOLDEN_PLAIN + b"\0",
    "no records": b"\0" + deflate(encode([])),
    "inflates too far": b"\0" + deflate(encode([bytes(2**24)])),
    "too many records": columns(b"\1" * 4097, [[b"x", []]]),
    "too many bytes": columns(b"\1" * 4096, [[bytes(513), []]]),
    "no such series": columns(b"\2", [[b"x", []]]),
    "loose record missing": columns(b"\0", []),
    "field outside": columns(b"\1", [[b"x", [[1, 1, ZEROS]]]]),
    "fields overlap": columns(b"\1", [[b"x", [[0, 1, ZEROS]] * 2]]),
    "plane missing": columns(b"\1\1", [[b"x", [[0, 1, [1, 0, [0, 0, 1]]]]]]),
    "plane left over": columns(b"\1", [[b"x", []]], planes=b"x"),
    "zero scale": columns(b"\1", [[b"x", [[0, 1, [2, 0.0, ZEROS, [0, 0, 0]]]]]]),
    "table too long": columns(b"\1", [[b"x", [[0, 1, [3, 2**40, FLOATS, ZEROS]]]]]),
    "negative rank": columns(b"\1", [[b"x", [[0, 1, [3, 1, FLOATS, [1, -1, [0, 0, 0]]]]]]]),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_data_is_invalid(name):
    with pytest.raises(Invalid):
        unpack(MALFORMED[name])


def test_damage_is_invalid_or_reads_as_documented():
    noise = random.Random(0)
    parts = [zlib.decompress(part, -15) for part in msgpack.decode(GOLDEN_COLUMNS[1:])]
    for _ in range(2000):
        damaged = list(map(bytearray, parts))
        part = noise.choice([damaged[0], *damaged])
        part[noise.randrange(len(part))] = noise.randrange(256)
        data = b"\1" + encode(list(map(deflate, damaged)))
        try:
            records = unpack(data)
        except Invalid:
            continue
        assert records == read_as_documented(data)


@pytest.mark.parametrize("jitter_ms", [0, 7])
@pytest.mark.parametrize(
    ("name", "bytes_max"),
    [
        ("occupancy/datatraining.txt", 1.5),
        ("occupancy/datatest.txt", 1.9),
        ("nab/ambient_temperature_system_failure.csv", 4.5),
        ("nab/machine_temperature_system_failure.csv", 4.5),
    ],
)
def test_real_readings_take_few_bytes(name, bytes_max, jitter_ms):
    (_, *sensors), *rows = csv.reader(shared_data(f"sensors/{name}").read_text().splitlines())
    noise, records = random.Random(0), []
    for row in rows:
        date, *values = row[-len(sensors) - 1 :]
        time_ms = int(datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()) * 1000
        time_ms += noise.randint(0, jitter_ms)
        records += [reading(time_ms, *pair) for pair in zip(sensors, map(float, values), strict=True)]
    size = sum(len(round_trip(records[at : at + 4096])) for at in range(0, len(records), 4096))
    print(f"{name}, jitter {jitter_ms} ms: {size / len(records):.2f} bytes a reading")
    assert size <= bytes_max * len(records)
