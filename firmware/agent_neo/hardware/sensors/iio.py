"""A channel of an Industrial I/O device, in the kernel's unit for its type, such as millivolts."""

import re
from pathlib import Path

from agent_neo.hardware.sysfs import VALUE_MAX, read_number, read_optional


class IioSensor:
    def __init__(self, sys_bus: Path, name: str, channel: str) -> None:
        self._devices = sys_bus / "iio" / "devices"
        self._name = name
        self._channel = channel.removeprefix("in_")

    def read(self) -> float:
        device = self._find()
        if (processed := self._attribute(device, "input", self._channel)) is not None:
            return processed
        if (raw := self._attribute(device, "raw", self._channel)) is None:
            files = (re.fullmatch("in_(.+)_(raw|input)", file.name) for file in device.iterdir())
            channels = ", ".join(sorted({found[1] for found in files if found}))
            raise ValueError(f"{self._name} has no channel {self._channel}, only {channels or 'none'}")
        # Channels of one type may share these: in_voltage_scale serves in_voltage0_raw.
        owners = (self._channel, re.split(r"[\d_]", self._channel)[0])
        offset, scale = self._attribute(device, "offset", *owners), self._attribute(device, "scale", *owners)
        return float(f"{(raw + (offset or 0)) * (1 if scale is None else scale):.12g}")  # less binary dust

    def _find(self) -> Path:
        """By name each time, since the numbers change from boot to boot."""
        names = {
            device: read_optional(device / "name") for device in sorted(self._devices.glob("iio:device*"))
        }
        found = [device for device, name in names.items() if self._name in (name, device.name)]
        if len(found) > 1:
            raise ValueError(f"several devices are called {self._name}; name one, such as {found[0].name}")
        if not found:
            seen = ", ".join(filter(None, names.values())) or "none"
            raise OSError(
                f"no IIO device is called {self._name} (found: {seen}); is its `dtoverlay` in config.txt?"
            )
        return found[0]

    @staticmethod
    def _attribute(device: Path, name: str, *owners: str) -> float | None:
        paths = (device / f"in_{owner}_{name}" for owner in owners)
        return next((read_number(path, -VALUE_MAX, VALUE_MAX) for path in paths if path.exists()), None)
