"""The registers of one chip on an I2C bus."""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from smbus2 import SMBus

DEFAULT_BUS = "i2c-1"  # header pins 3 and 5

_REMEDIES = {
    errno.ENOENT: "I2C is off, so add `dtparam=i2c_arm=on` to /boot/firmware/config.txt, "
    "add `i2c-dev` to /etc/modules and reboot",
    errno.EACCES: "neod's user may not use the bus, so add it to the group `i2c`",
    errno.EBUSY: "a kernel driver holds it, so remove its `dtoverlay` or read it through that driver",
}
_NO_ANSWER = "check its wiring, and its address with `i2cdetect`"


class I2cChip:
    """Every failure is an OSError that says how to mend it. The bus is open only during a transfer."""

    def __init__(self, bus: str | None, address: int) -> None:
        """`bus` is a name under /dev, such as `i2c-1`, or a whole path."""
        self._path = Path("/dev") / (bus or DEFAULT_BUS)
        self._address = address

    def read_byte(self, register: int) -> int:
        with self._bus() as bus:
            return bus.read_byte_data(self._address, register)

    def write_byte(self, register: int, value: int) -> None:
        with self._bus() as bus:
            bus.write_byte_data(self._address, register, value)

    def read_word(self, register: int, *, signed: bool = False) -> int:
        """High byte first, as gauges send it. SMBus takes the first byte for the low one."""
        with self._bus() as bus:
            swapped = bus.read_word_data(self._address, register)
        return int.from_bytes(swapped.to_bytes(2, "little"), "big", signed=signed)

    def write_word(self, register: int, value: int) -> None:
        with self._bus() as bus:
            bus.write_word_data(self._address, register, int.from_bytes(value.to_bytes(2, "big"), "little"))

    @contextmanager
    def _bus(self) -> Iterator[SMBus]:
        from smbus2 import SMBus

        try:
            with closing(SMBus()) as bus:
                bus.open(str(self._path))
                yield bus
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, _NO_ANSWER)
            raise OSError(f"chip {self._address:#04x} on {self._path}: {error.strerror}; {remedy}") from None
