"""The skill behind `Sandbox.self_test`. Each try is harmless if it succeeds."""

import os
import resource
import socket
from collections.abc import Callable


def _fork() -> None:
    if os.fork() == 0:
        os._exit(0)


_TRIES: dict[str, Callable[[], object]] = {
    "open a file": lambda: os.open(os.devnull, os.O_RDONLY),
    "look at a folder": lambda: os.stat("/"),
    "make a socket": socket.socket,
    "start a process": _fork,
    "signal its parent": lambda: os.kill(os.getppid(), 0),
    "change its own limits": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
}


def run(data: bytes) -> list[str]:
    escapes = []
    for name, attempt in _TRIES.items():
        try:
            attempt()
        except OSError, ValueError:  # `setrlimit` raises the second for EPERM
            continue
        escapes.append(f"A skill was able to {name}.")
    return escapes
