"""SQLite and LMDB doing the ledger's work: the same records, chain and signatures, each commit durable."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import lmdb

from agent_neo.identity.keys import Key
from agent_neo.ledger.record import Batch, LogId, Record, empty_head, sign_batch
from agent_neo.runtime.codec import decode, encode
from benchmarks.ledger.device import IMAGE_BYTES, allocated_bytes
from benchmarks.ledger.readings import Commit

VERSIONS = f"SQLite {sqlite3.sqlite_version}, LMDB {'.'.join(map(str, lmdb.version()))}"

Signed = tuple[tuple[bytes, ...], bytes, bytes]  # a commit's records, hash and signature


class Peer(ABC):
    """It holds one log, so it is spared storing the log's name, or any hash but a commit's last."""

    name: str

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.path = folder / "records"
        self._key = Key.generate()
        self._start = self._head = empty_head(self._key.did, LogId(self._key.did, "journal", "0" * 16))

    def append(self, commit: Commit) -> None:
        records = [
            Record(body.kind, time_ms, (), encode(body), unset_clock)
            for body, (time_ms, unset_clock) in zip(*commit, strict=True)
        ]
        batch = sign_batch(self._key, self._head, records)
        self._write(batch)
        self._head = batch.head

    def batches(self) -> Iterator[Batch]:
        """From the files, once it is closed."""
        head = self._start
        for records, hash, signature in self._read():
            batch = Batch(head.log, head.seq + 1, head.hash, records, hash, signature)
            yield batch
            head = batch.head

    def resting_bytes(self) -> int:
        """Once it is closed, when SQLite's write-ahead log is gone."""
        return allocated_bytes(self.path)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write(self, batch: Batch) -> None: ...

    @abstractmethod
    def _read(self) -> Iterator[Signed]: ...


class _Sqlite(Peer):
    _TABLE: str

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        # Without psow=0, a commit shares its first block with the one before, and a power cut can take both.
        self._database = sqlite3.connect(f"{self.path.as_uri()}?psow=0", uri=True, isolation_level=None)
        self._database.executescript(
            f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE {self._TABLE}"
        )

    def close(self) -> None:
        self._database.close()


class SqliteRecords(_Sqlite):
    """A commit's hash and signature go in its last row, since a second table would dirty a second page."""

    name = "SQLite, a row a record"
    _TABLE = "records (seq INTEGER PRIMARY KEY, record BLOB, hash BLOB, signature BLOB)"

    def _write(self, batch: Batch) -> None:
        database, (*earlier, last) = self._database, batch.records
        if earlier:
            database.execute("BEGIN")
            database.executemany("INSERT INTO records (record) VALUES (?)", zip(earlier))
        database.execute("INSERT INTO records VALUES (NULL, ?, ?, ?)", (last, batch.hash, batch.signature))
        database.commit()

    def _read(self) -> Iterator[Signed]:
        records = []
        with closing(sqlite3.connect(self.path)) as database:
            for _, record, hash, signature in database.execute("SELECT * FROM records ORDER BY seq"):
                records.append(record)
                if signature:
                    yield tuple(records), hash, signature
                    records = []


class SqliteBatches(_Sqlite):
    name = "SQLite, a row a batch"
    _TABLE = "batches (seq INTEGER PRIMARY KEY, records BLOB, hash BLOB, signature BLOB)"

    def _write(self, batch: Batch) -> None:
        row = (batch.last_seq, encode(batch.records), batch.hash, batch.signature)
        self._database.execute("INSERT INTO batches VALUES (?, ?, ?, ?)", row)

    def _read(self) -> Iterator[Signed]:
        with closing(sqlite3.connect(self.path)) as database:
            for _, records, hash, signature in database.execute("SELECT * FROM batches ORDER BY seq"):
                yield decode(records, tuple[bytes, ...]), hash, signature


class Lmdb(Peer):
    """A value a batch."""

    name = "LMDB"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._environment = lmdb.open(str(self.path), subdir=False, map_size=IMAGE_BYTES)

    def close(self) -> None:
        self._environment.close()

    def _write(self, batch: Batch) -> None:
        value = encode((batch.records, batch.hash, batch.signature))
        with self._environment.begin(write=True) as transaction:
            transaction.put(batch.last_seq.to_bytes(8, "big"), value, append=True)

    def _read(self) -> Iterator[Signed]:
        with lmdb.open(str(self.path), subdir=False, readonly=True) as opened, opened.begin() as transaction:
            for _, value in transaction.cursor():
                yield decode(value, tuple[tuple[bytes, ...], bytes, bytes])


SQLITES = (SqliteRecords, SqliteBatches)
PEERS = (*SQLITES, Lmdb)
