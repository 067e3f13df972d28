"""Stand-ins for hardware, each at the lowest interface that a test can reach."""

import errno
import os
from types import SimpleNamespace

import gpiod
from gpiod.line import Value
from smbus2 import smbus2


class HandClock:
    at_s = 0.0

    def now_s(self):
        return self.at_s


def wire_i2c(monkeypatch, folder, chips):
    """Answers smbus2's ioctls from `chips`: by address and register, the bytes in their order on the wire."""
    chosen = None

    def ioctl(descriptor, request, argument):
        nonlocal chosen
        if request == smbus2.I2C_SLAVE:
            chosen = argument
        elif request == smbus2.I2C_SMBUS:
            if chosen not in chips:
                raise OSError(errno.EREMOTEIO, os.strerror(errno.EREMOTEIO))
            data = argument.data.contents
            if argument.read_write == smbus2.I2C_SMBUS_READ:
                data.word = int.from_bytes(bytes.fromhex(chips[chosen][argument.command]), "little")
            else:
                chips[chosen][argument.command] = data.word.to_bytes(2, "little").hex()

    monkeypatch.setattr(smbus2, "ioctl", ioctl)
    (folder / "i2c-1").touch()
    return str(folder / "i2c-1")


class Line:
    """A requested GPIO line. As in the kernel, its descriptor is readable while edges wait."""

    def __init__(self, chip, settings):
        self.chip, self.settings = chip, settings
        self.levels, self.level, self.is_released = [], Value.ACTIVE, False
        self.fd, self._interrupt = os.pipe()
        self._events = []

    def move(self, is_down, at_s):
        self.level = Value.INACTIVE if is_down else Value.ACTIVE
        kind = gpiod.EdgeEvent.Type.FALLING_EDGE if is_down else gpiod.EdgeEvent.Type.RISING_EDGE
        self._events.append(gpiod.EdgeEvent(kind.value, int(at_s * 1e9), 0, 0, 0))
        os.write(self._interrupt, b"!")

    def read_edge_events(self):
        return [self._events.pop(0) for _ in os.read(self.fd, 64)]

    def get_value(self, offset):
        return self.level

    def set_value(self, offset, value):
        self.levels.append(value == Value.ACTIVE)

    def release(self):
        self.is_released = True
        os.close(self.fd)
        os.close(self._interrupt)


def wire_gpio(monkeypatch, folder, labels, refusal=None):
    """Chips numbered in the order of `labels`. Returns the lines that get requested, by pin."""
    lines = {}

    class Chip:
        def __init__(self, path):
            self._number = int(path.rpartition("gpiochip")[2])

        def __enter__(self):
            return self

        def __exit__(self, *failure):
            return False

        def get_info(self):
            return SimpleNamespace(label=labels[self._number])

        def request_lines(self, config, consumer):
            if refusal:
                raise OSError(refusal, os.strerror(refusal))
            ((pin, settings),) = config.items()
            lines[pin] = Line(self._number, settings)
            return lines[pin]

    for number in range(len(labels)):
        (folder / f"gpiochip{number}").touch()
    monkeypatch.setattr("agent_neo.hardware.gpio.DEV", folder)
    monkeypatch.setattr(gpiod, "Chip", Chip)
    return lines
