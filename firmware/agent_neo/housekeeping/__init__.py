"""Looks after a ledger for years unattended: its damage, its size, its clock and whose card it is on."""
