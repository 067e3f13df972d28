"""A fleet in one process: the real mesh, ledger and job logic, on a virtual clock and a seeded radio."""
