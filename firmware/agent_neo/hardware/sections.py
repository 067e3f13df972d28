"""What each section of a board file may say. A complaint names its key in backticks, which finds its line."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

Text = Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
Command = Annotated[tuple[Text, ...], Meta(min_length=1)]  # a program and its arguments, for no shell
Number = Annotated[float, Meta(ge=-1e18, le=1e18)]  # TOML can spell infinity and NaN
Seconds = Annotated[float, Meta(gt=0, le=366 * 86_400)]
ChemistryName = Literal["lifepo4", "li-ion", "lead-acid"]
BatteryDriver = Literal["power_supply", "ina219", "max17040", "max17048", "pisugar", "ve-direct", "command"]

#: The keys that each driver needs, and those that it takes besides.
_BATTERY_KEYS: dict[BatteryDriver, tuple[set[str], set[str]]] = {
    "power_supply": (set(), {"supply", "ignore_mains"}),
    "ina219": ({"chemistry", "cells"}, {"device", "address", "shunt_ohms", "reversed", "every_s"}),
    "max17040": (set(), {"device", "every_s"}),
    "max17048": (set(), {"device", "every_s"}),
    "pisugar": (set(), {"device", "every_s"}),
    "ve-direct": ({"device"}, {"every_s"}),
    "command": ({"command"}, {"every_s"}),
}
#: The same for the key that says where a sensor's values come from.
_SENSOR_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "path": (set(), set()),
    "iio": ({"channel"}, set()),
    "one_wire": (set(), set()),
    "command": (set(), {"field"}),
    "topic": (set(), {"host", "port", "username", "password", "field", "silent_after_s"}),
}


class BatterySection(Struct, frozen=True):
    supply: Text | None = None  # its name under /sys/class/power_supply; by default the first battery
    ignore_mains: bool = False  # for a solar charger that the kernel calls mains
    driver: BatteryDriver | None = None  # by default the kernel's battery, if it knows of one
    device: Text | None = None  # an I2C bus such as i2c-1, a serial port or a socket
    address: Annotated[int, Meta(ge=0x40, le=0x4F)] = 0x40
    shunt_ohms: Annotated[float, Meta(ge=1e-5, le=10)] = 0.1
    reversed: bool = False  # the battery is on VIN+, so a positive current drains it
    command: Command | None = None
    every_s: Annotated[float, Meta(ge=2, le=300)] | None = None
    chemistry: ChemistryName | None = None
    cells: Annotated[int, Meta(ge=1, le=32)] | None = None  # in series

    def __post_init__(self) -> None:
        driver = self.driver or "power_supply"
        needed, taken = _BATTERY_KEYS[driver]
        _check_keys(self, f"the driver {driver}", needed, taken | {"driver", "chemistry", "cells"})
        if driver.startswith("max1704"):
            if self.cells not in (None, 1, 2):
                raise ValueError("`cells` is 1 for this chip, or 2 for a MAX17041 or MAX17049")
        elif (self.chemistry is None) != (self.cells is None):
            raise ValueError("`chemistry` and `cells` go together")


class ThermalSection(Struct, frozen=True):
    zone: Annotated[int, Meta(ge=0)] = 0


class PinSection(Struct, frozen=True):
    gpio: Annotated[int, Meta(ge=0, le=27)]  # Broadcom's number, not the place on the header


class WakeSection(Struct, frozen=True):
    driver: Literal["rtc", "witty-pi-4", "pisugar"]
    device: str | None = None  # rtc0, an I2C bus such as i2c-1, or a socket's path; each driver has a default


class SensorSection(Struct, frozen=True):
    path: Text | None = None  # of a file that holds one number
    divide_by: Annotated[float, Meta(ge=1e-12, le=1e12)] = 1.0
    iio: Text | None = None  # a device's name, such as bme280
    channel: Text | None = None  # temp, for the files in_temp_*
    one_wire: Text | None = None  # a probe's id, such as 28-0301a279a2b1
    command: Command | None = None
    topic: Annotated[str, Meta(pattern=r"\A[^\x00#+]+\Z", max_length=1024)] | None = None
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65_535)] = 1883
    username: Text | None = None
    password: Text | None = None
    silent_after_s: Seconds = 3600.0
    field: Text | None = None  # where the number is, in a JSON object
    min: Number | None = None
    max: Number | None = None
    stuck_after_s: Seconds | None = None

    def __post_init__(self) -> None:
        source = next((key for key in _SENSOR_KEYS if getattr(self, key)), None)
        if source is None:
            raise ValueError(f"it needs one of {', '.join(f'`{key}`' for key in _SENSOR_KEYS)}")
        needed, taken = _SENSOR_KEYS[source]
        _check_keys(
            self,
            f"a sensor with {source}",
            needed,
            taken | {source, "divide_by", "min", "max", "stuck_after_s"},
        )
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"`min` ({self.min:g}) is not below `max` ({self.max:g})")


def _check_keys(section: Struct, reader: str, needed: set[str], taken: set[str]) -> None:
    given = {key.name for key in structs.fields(section) if getattr(section, key.name) != key.default}
    if unread := sorted(given - needed - taken):
        raise ValueError(f"`{unread[0]}` means nothing to {reader}")
    if missing := sorted(needed - given):
        raise ValueError(f"{reader} needs {' and '.join(f'`{key}`' for key in missing)}")
