"""Runs skills with no files and no network, under CPU, memory and time limits."""
