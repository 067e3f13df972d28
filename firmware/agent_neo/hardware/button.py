"""A push button, with a short press and a long one."""

import os
import selectors
import time
from collections.abc import Callable
from threading import Thread
from typing import Protocol

PRESS_S_MIN = 0.03  # contact bounce and noise on the wire are shorter; a finger is longer
HOLD_S = 3.0


class Contact(Protocol):
    def fileno(self) -> int:
        """Readable while edges are waiting."""

    def edges(self) -> list[tuple[bool, float]]:
        """Whether each went down, and when, by `time.monotonic`."""

    def is_down(self) -> bool: ...


class Button:
    """Calls `on_press` when it is let go, or `on_hold` while it is still held, from a thread of its own.

    That thread sleeps in the kernel until an edge comes. Only a button that is down sets it a timer. One
    that is down from the start, as a wet or crushed one is, does nothing.
    """

    def __init__(self, contact: Contact, on_press: Callable[[], None], on_hold: Callable[[], None]) -> None:
        self._contact = contact
        self._on_press = on_press
        self._on_hold = on_hold
        self._down_since_s: float | None = None
        self._closed, self._closer = os.pipe()
        self._thread = Thread(target=self._watch, name="button", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self._closer)
        self._thread.join()
        os.close(self._closed)

    def _watch(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._contact.fileno(), selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            while True:
                since_s = self._down_since_s
                ready = selector.select(None if since_s is None else since_s + HOLD_S - time.monotonic())
                if any(key.fd == self._closed for key, _ in ready):
                    return
                if ready:
                    for is_down, at_s in self._contact.edges():
                        self._moved(is_down, at_s)
                else:
                    self._down_since_s = None
                    if self._contact.is_down():  # a lost edge must not halt the node
                        self._on_hold()

    def _moved(self, is_down: bool, at_s: float) -> None:
        since_s, self._down_since_s = self._down_since_s, at_s if is_down else None
        if is_down or since_s is None:
            return
        if at_s - since_s >= HOLD_S:  # both edges came while this thread was kept waiting
            self._on_hold()
        elif at_s - since_s >= PRESS_S_MIN:
            self._on_press()
