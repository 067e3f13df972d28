"""Prints from SQLite just what `neoctl ledger export --kind sensor` prints from a ledger.

Usage: sqlite_export.py DATABASE json|csv AUTHOR DID EPOCH. It imports nothing of Agent Neo's.
"""

import csv
import sqlite3
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any

import msgspec

_EPOCH = datetime(1970, 1, 1)
_ROWS_AT_ONCE = 1000


class Record(msgspec.Struct, array_like=True, gc=False):
    kind: str
    time_ms: int
    after: tuple[Any, ...]
    body: bytes
    unset_clock: int


class Reading(msgspec.Struct, gc=False):
    sensor: str
    value: float
    suspect: str | None = None


class Row(msgspec.Struct, gc=False):
    time: str
    clock: str
    author: str
    kind: str
    did: str
    log: str
    epoch: str
    branch: str
    seq: int
    void: bool
    body: Reading


def stored(path: str) -> Iterator[bytes]:
    database = sqlite3.connect(path)
    if database.execute("SELECT name FROM sqlite_master").fetchone() == ("records",):
        return chain.from_iterable(database.execute("SELECT record FROM records ORDER BY seq"))
    batches = database.execute("SELECT records FROM batches ORDER BY seq")
    return chain.from_iterable(msgspec.msgpack.decode(records) for (records,) in batches)


def rows(path: str, author: str, did: str, epoch: str) -> Iterator[Row]:
    record_of, reading_of = msgspec.msgpack.Decoder(Record).decode, msgspec.msgpack.Decoder(Reading).decode
    shown_ms, shown = None, ""
    for seq, record in enumerate(map(record_of, stored(path)), 1):
        if record.kind.startswith("sensor"):
            if record.time_ms != shown_ms:
                shown_ms = record.time_ms
                shown = (_EPOCH + timedelta(milliseconds=shown_ms)).isoformat(timespec="milliseconds") + "Z"
            clock, body = "unset" if record.unset_clock else "set", reading_of(record.body)
            yield Row(shown, clock, author, record.kind, did, "journal", epoch, "", seq, False, body)


def main() -> None:
    path, form, author, did, epoch = sys.argv[1:]
    found = rows(path, author, did, epoch)
    if form == "csv":
        writer, astuple = csv.writer(sys.stdout, lineterminator="\n"), msgspec.structs.astuple
        writer.writerow(Row.__struct_fields__[:-1] + Reading.__struct_fields__)
        writer.writerows(astuple(row)[:-1] + astuple(row.body) for row in found)
    else:
        encoder = msgspec.json.Encoder()
        while some := list(islice(found, _ROWS_AT_ONCE)):
            sys.stdout.buffer.write(encoder.encode_lines(some))


if __name__ == "__main__":
    main()
