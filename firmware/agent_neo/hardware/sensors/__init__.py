"""Sensors, one driver a file."""
