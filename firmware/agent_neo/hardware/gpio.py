"""Pins of the 40-pin header, through the kernel's GPIO character device."""

import errno
from datetime import timedelta
from pathlib import Path

import gpiod
from gpiod.line import Bias, Direction, Edge, Value

DEV = Path("/dev")
# By label, since the header of a Pi 5 is gpiochip4 or gpiochip0, depending on the kernel.
_HEADER_LABELS = ("pinctrl-bcm2835", "pinctrl-bcm2711", "pinctrl-rp1")
_DEBOUNCE = timedelta(milliseconds=10)
_REMEDIES = {
    errno.EACCES: "neod's user may not use the pins, so add it to the group `gpio`",
    errno.EBUSY: "another program or a `dtoverlay` holds the pin, and `gpioinfo` says which",
}


class GpioOutput:
    def __init__(self, gpio: int) -> None:
        self._gpio = gpio
        self._line = _request(gpio, gpiod.LineSettings(direction=Direction.OUTPUT))

    def set(self, is_high: bool) -> None:
        self._line.set_value(self._gpio, Value.ACTIVE if is_high else Value.INACTIVE)

    def close(self) -> None:
        self._line.release()


class GpioContact:
    """A switch to ground. The kernel takes the interrupt, debounces it and stamps the time."""

    def __init__(self, gpio: int) -> None:
        self._gpio = gpio
        settings = gpiod.LineSettings(
            direction=Direction.INPUT, edge_detection=Edge.BOTH, bias=Bias.PULL_UP, debounce_period=_DEBOUNCE
        )
        self._line = _request(gpio, settings)

    def fileno(self) -> int:
        return self._line.fd

    def is_down(self) -> bool:
        return self._line.get_value(self._gpio) == Value.INACTIVE

    def edges(self) -> list[tuple[bool, float]]:
        falling = gpiod.EdgeEvent.Type.FALLING_EDGE
        return [(one.event_type == falling, one.timestamp_ns / 1e9) for one in self._line.read_edge_events()]

    def close(self) -> None:
        self._line.release()


def _request(gpio: int, settings: gpiod.LineSettings) -> gpiod.LineRequest:
    try:
        for path in sorted(DEV.glob("gpiochip*")):
            with gpiod.Chip(str(path)) as chip:
                if chip.get_info().label in _HEADER_LABELS:
                    return chip.request_lines({gpio: settings}, consumer="neod")
    except OSError as error:
        raise OSError(_REMEDIES.get(error.errno or 0, str(error))) from None
    raise OSError("this machine has no Raspberry Pi header")
