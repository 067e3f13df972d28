"""The ledger beside SQLite and LMDB: wear, size, speed, start-up and reading back."""
