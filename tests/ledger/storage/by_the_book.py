"""A reader that follows docs/format.md, and uses nothing of the firmware but `columns.unpack`."""

import json
import struct
import zlib
from functools import reduce
from hashlib import sha256

import base58
from msgspec.msgpack import decode, encode
from nacl.signing import VerifyKey

from agent_neo.ledger.storage.columns import unpack

PAGE = 4096


def pages_of(path):
    data = path.read_bytes()
    return [data[start : start + PAGE] for start in range(0, len(data), PAGE)]


def is_sound(number, page):
    (start,) = struct.unpack_from("<I", sha256(struct.pack("<I", number)).digest())
    return page[:4] == struct.pack("<I", zlib.crc32(page[4:], start))


def guarded(path):
    pages = pages_of(path)
    n = len(pages) * 32 // 33
    s = -(-n // 32)
    for number in range(n):
        if not is_sound(number, pages[number]):
            others = [pages[i] for i in range(number % s, n, s) if i != number] + [pages[n + number % s]]
            pages[number] = reduce(int.__xor__, (int.from_bytes(page) for page in others)).to_bytes(PAGE)
            assert is_sound(number, pages[number])
    stream = b"".join(page[4:] for page in pages[:n])
    magic, version, length = struct.unpack_from("<8sIQ", stream)
    assert (magic, version) == (b"NEOGUARD", 1)
    return stream[20 : 20 + length]


def state(path):
    return decode(zlib.decompress(guarded(path)))


def live_segments(folder):
    names = {path: tuple(map(int, path.stem.split("-"))) for path in folder.glob("ledger/sealed/*.seg")}
    return {
        path: (first, last)
        for path, (first, last, generation) in names.items()
        if not any(a <= first and last <= b and later > generation for a, b, later in names.values())
    }


def sealed_batches(path):
    content = guarded(path)
    summary_length, directory_length = struct.unpack_from("<II", content)
    offset = 8 + summary_length + directory_length
    summary = {tuple(log): held for log, held in decode(content[8 : 8 + summary_length])}
    for run in decode(zlib.decompress(content[8 + summary_length : offset])):
        log, first, last, hash, kinds, earliest, latest, _unset, _is_short, length = run
        previous, signature, columns = decode(content[offset : offset + length])
        offset += length
        records = unpack(columns)
        fields = [decode(record) for record in records]
        times = [time for _kind, time, _dependencies, _body, _unset in fields]
        assert (len(records), earliest, latest) == (last - first + 1, min(times), max(times))
        assert set(kinds) == {kind for kind, *_ in fields}
        (ranges,), head_seq, head_hash = summary[tuple(log)]
        assert any(a <= first and last <= b for a, b in ranges) and (last < head_seq or hash == head_hash)
        yield log, first, previous, records, hash, signature
    assert offset == len(content)


def ring_batches(path, sealed_lap):
    pages = pages_of(path)
    headers = {n: struct.unpack_from("<BBHIHHHI", p, 4) for n, p in enumerate(pages) if is_sound(n, p)}
    current = max(sealed_lap + 1, *(h[3] if h[5] else h[3] + 1 for h in headers.values()))
    for start, (version, is_compressed, ring_pages, lap, part, parts, _, crc) in headers.items():
        assert (version, ring_pages) == (1, len(pages))
        numbers = range(start, start + parts)
        if lap == current and part == 0 and parts and all(n in headers for n in numbers):
            payload = b"".join(pages[n][22 : 22 + headers[n][6]] for n in numbers)
            if zlib.crc32(payload) == crc:
                yield from decode(zlib.decompress(payload) if is_compressed else payload)


def read(folder):
    """Each record's bytes, by log and seq. Every hash and signature is checked."""
    founder = json.loads((folder / "member.json").read_text())["founder"]
    segments = live_segments(folder)
    laps = sorted(lap for first, last in segments.values() for lap in range(first, last + 1))
    assert laps == list(range(1, len(laps) + 1))
    batches = [batch for path in segments for batch in sealed_batches(path)]
    found, hashes = {}, {}
    for log, first, hash, records, last_hash, signature in [
        *batches,
        *ring_batches(folder / "ledger" / "ring", len(laps)),
    ]:
        log, trunk = tuple(log), [*log[:3], ""]
        hashes.setdefault((log, 0), sha256(encode([founder, trunk])).digest())
        assert hashes.setdefault((log, first - 1), hash) == hash
        for seq, record in enumerate(records, first):
            hash = sha256(hash + record).digest()
            assert hashes.setdefault((log, seq), hash) == hash
            found[log, seq] = record
        assert hash == last_hash
        key = base58.b58decode(log[0].removeprefix("did:key:z")).removeprefix(b"\xed\x01")
        VerifyKey(key).verify(b"agent-neo/1/batch\0" + sha256(encode([trunk, seq, hash])).digest(), signature)
    return found
