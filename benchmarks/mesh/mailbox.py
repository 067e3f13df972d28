"""How the benchmark tells a node what to publish, and learns what it received: a pipe and a file."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

_ORDERS, _EVENTS = "orders", "events"
_ACCEPTED = b"accepted"


class NodeEnd:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events = (folder / _EVENTS).open("ab", buffering=0)

    def received(self, payload: bytes) -> None:
        self._events.write(b"%f %s\n" % (time.monotonic(), payload.hex().encode()))

    def obey(self, publish: Callable[[list[bytes]], object]) -> None:
        """For ever. Opening the pipe tells the benchmark that the node has started."""
        with open(os.open(self._folder / _ORDERS, os.O_RDWR)) as orders:
            for order in orders:
                publish([bytes.fromhex(word) for word in order.split()])
                self._events.write(_ACCEPTED + b"\n")


class BenchmarkEnd:
    def __init__(self, folder: Path) -> None:
        #: When each payload first came. Copies count for nothing.
        self.arrivals_s: dict[bytes, float] = {}
        self.unaccepted = 0
        self._folder = folder
        self._orders: int | None = None
        self._read_bytes = 0
        os.mkfifo(folder / _ORDERS)
        (folder / _EVENTS).touch()

    def connect(self) -> bool:
        if self._orders is None:
            with suppress(OSError):  # until the node has opened its end
                self._orders = os.open(self._folder / _ORDERS, os.O_WRONLY | os.O_NONBLOCK)
                os.set_blocking(self._orders, True)
        return self._orders is not None

    def disconnect(self) -> None:
        if self._orders is not None:
            os.close(self._orders)
            self._orders = None

    def order(self, payloads: Sequence[bytes]) -> None:
        assert self._orders is not None
        os.write(self._orders, " ".join(map(bytes.hex, payloads)).encode() + b"\n")
        self.unaccepted += 1

    def collect(self) -> None:
        with (self._folder / _EVENTS).open("rb") as events:
            events.seek(self._read_bytes)
            *lines, unfinished = events.read().split(b"\n")
            self._read_bytes = events.tell() - len(unfinished)
        for line in lines:
            if line == _ACCEPTED:
                self.unaccepted -= 1
            else:
                when_s, _, payload = line.decode().partition(" ")
                self.arrivals_s.setdefault(bytes.fromhex(payload), float(when_s))
