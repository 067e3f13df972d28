"""An LED on a GPIO pin that shows the node's state."""

from gpiozero import DigitalOutputDevice, Factory

from agent_neo.hardware.interfaces import State

#: Seconds lit, then seconds dark. Each starts lit, so a press of the button is answered at once.
PATTERNS: dict[State, tuple[float, float]] = {
    "active": (0.05, 9.95),
    "conserving": (0.05, 29.95),
    "paused": (1.0, 9.0),
    "stalled": (0.05, 1.95),
}


class Led:
    def __init__(self, gpio: int, pins: Factory | None) -> None:
        self._output = DigitalOutputDevice(gpio, pin_factory=pins)
        self._shown: State | None = None

    def show(self, state: State) -> None:
        if state != self._shown:
            self._shown = state
            self._output.blink(*PATTERNS[state])  # its thread sleeps from edge to edge

    def close(self) -> None:
        self._output.off()
        self._output.close()
