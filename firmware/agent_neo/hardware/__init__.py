"""Boards and their devices, one driver a file."""
