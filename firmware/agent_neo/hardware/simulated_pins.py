"""gpiozero's mock pins, wired to files so that another process can see the LED and press the button."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from gpiozero.pins.mock import MockFactory, MockPin

_PRESS_S = 0.1


class _MirroredPin(MockPin):  # type: ignore[misc]  # gpiozero has no types
    mirror: int | None = None

    def _set_state(self, value: bool) -> None:
        super()._set_state(value)
        self.clear_states()  # a mock pin would remember every change for ever
        if self.mirror is not None:
            with suppress(OSError):  # a full disk must not end the blinking
                os.pwrite(self.mirror, b"%d\n" % value, 0)  # in place, so a reader never finds it empty


@contextmanager
def mirrored_output(gpio: int, path: Path) -> Iterator[MockFactory]:
    """Pins on which the level of `gpio` shows in the file `path`, as 1 or 0."""
    pins = MockFactory(pin_class=_MirroredPin)
    with path.open("wb") as file:
        pins.pin(gpio).mirror = file.fileno()
        yield pins


@contextmanager
def piped_input(gpio: int, path: Path) -> Iterator[MockFactory]:
    """Pins on which each line written to the named pipe `path` grounds `gpio` for a moment."""
    pins = MockFactory(pin_class=MockPin)
    pin = pins.pin(gpio)
    closing = Event()
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    # Holding the writing end too, we sleep between writers instead of seeing the end of the file.
    with path.open("r+b", buffering=0) as pipe:

        def press_for_each_line() -> None:
            while pipe.readline() and not closing.is_set():
                pin.drive_low()
                time.sleep(_PRESS_S)
                pin.drive_high()
                pin.clear_states()

        finger = Thread(target=press_for_each_line, name="simulated button", daemon=True)
        finger.start()
        try:
            yield pins
        finally:
            path.unlink(missing_ok=True)
            closing.set()
            pipe.write(b"\n")
            finger.join()
