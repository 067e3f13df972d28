"""An LED that shows the node's state."""

from queue import Empty, SimpleQueue
from threading import Thread
from typing import Protocol

from agent_neo.hardware.interfaces import LedState

#: Seconds lit, then seconds dark. Each starts lit, so a press of the button is answered at once.
PATTERNS: dict[LedState, tuple[float, float]] = {
    "active": (0.05, 9.95),
    "conserving": (0.05, 29.95),
    "paused": (1.0, 9.0),
    "stalled": (0.05, 1.95),
    "halting": (0.1, 0.1),
}


class Output(Protocol):
    def set(self, is_high: bool) -> None: ...


class Led:
    """Its thread sleeps from edge to edge."""

    def __init__(self, pin: Output) -> None:
        self._pin = pin
        self._shown: LedState | None = None
        self._changes: SimpleQueue[LedState | None] = SimpleQueue()
        self._thread = Thread(target=self._blink, name="LED", daemon=True)
        self._thread.start()

    def show(self, state: LedState) -> None:
        if state != self._shown:
            self._shown = state
            self._changes.put(state)

    def close(self) -> None:
        self._changes.put(None)
        self._thread.join()

    def _blink(self) -> None:
        state, is_lit = self._changes.get(), True
        while state:
            self._pin.set(is_lit)
            lit_s, dark_s = PATTERNS[state]
            try:
                state, is_lit = self._changes.get(timeout=lit_s if is_lit else dark_s), True
            except Empty:
                is_lit = not is_lit
        self._pin.set(False)
