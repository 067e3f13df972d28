"""Devices that can start a halted board, one driver a file."""
