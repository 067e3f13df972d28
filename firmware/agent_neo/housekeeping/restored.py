"""The mark on a node's folder that was restored or rebuilt on purpose, and so may take a new board."""

from pathlib import Path

from agent_neo.runtime import durable

_MARK = "restored"


def mark_restored(folder: Path) -> None:
    durable.write_file(folder / _MARK, b"This node has yet to hear from a peer since it was restored.\n")


def is_restored(folder: Path) -> bool:
    return (folder / _MARK).exists()


def unmark_restored(folder: Path) -> None:
    durable.remove(folder / _MARK)
    durable.sync_folder(folder)
