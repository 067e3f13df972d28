"""A push button between a GPIO pin and ground."""

import time
from collections.abc import Callable

from gpiozero import DigitalInputDevice, Factory

PRESS_S_MIN = 0.03  # contact bounce and noise on the wire are shorter; a finger is longer


class Button:
    """Calls `on_press`, from the pin library's thread, when the button is let go."""

    def __init__(self, gpio: int, pins: Factory | None, on_press: Callable[[], None]) -> None:
        self._on_press = on_press
        self._down_since_s: float | None = None
        # Not gpiozero.Button, whose hold thread wakes ten times a second.
        self._input = DigitalInputDevice(gpio, pull_up=True, pin_factory=pins)
        self._input.when_activated = self._went_down
        self._input.when_deactivated = self._came_up

    def _went_down(self) -> None:
        self._down_since_s = time.monotonic()

    def _came_up(self) -> None:
        down_since_s, self._down_since_s = self._down_since_s, None
        if down_since_s is not None and time.monotonic() - down_since_s >= PRESS_S_MIN:
            self._on_press()

    def close(self) -> None:
        self._input.close()
