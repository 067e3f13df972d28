"""The simulated board as seen from outside the node: files under STATE/sim/, laid out like /sys/class."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from agent_neo.hardware.interfaces import Sensor
from agent_neo.hardware.thermal_zone import PLAUSIBLE_C
from agent_neo.runtime.durable import writing
from agent_neo.runtime.errors import BadInput, NeoError

_CAPACITY = "power_supply/battery/capacity"
_TEMPERATURE = "thermal/thermal_zone0/temp"
_VOLTAGE_ALARM = "hwmon/hwmon0/in0_lcrit_alarm"
_THROTTLED = "get_throttled"
_HEALTHY = {
    "power_supply/battery/type": "Battery",
    "power_supply/battery/status": "Discharging",
    _CAPACITY: "90",
    _TEMPERATURE: "45000",
    "hwmon/hwmon0/name": "rpi_volt",
    _VOLTAGE_ALARM: "0",
    _THROTTLED: "0",
    "clock_error_s": "0",
}


def sim_dir(state_dir: Path) -> Path:
    return state_dir / "sim"


def create_simulated(state_dir: Path) -> None:
    """Gives each missing file a healthy value."""
    for name, value in (_HEALTHY | {"serial-number": os.urandom(8).hex()}).items():
        path = sim_dir(state_dir) / name
        try:
            if not path.exists():  # whole or not at all: a full disk must not leave it empty for good
                with suppress(FileExistsError), writing(path, replace=False) as write:
                    write(f"{value}\n".encode())
        except OSError as error:
            raise OSError(f"{path} cannot be written: {error.strerror}") from None


class AwaitingFiles[Reading]:
    """A simulated device whose files could not be made at the start. Each read tries again."""

    def __init__(self, state_dir: Path, sensor: Sensor[Reading]) -> None:
        self._state_dir = state_dir
        self._sensor = sensor
        self._has_files = False

    def read(self) -> Reading | None:
        if not self._has_files:
            create_simulated(self._state_dir)
            self._has_files = True
        return self._sensor.read()


def set_simulated(
    state_dir: Path,
    *,
    battery_pct: float | None = None,
    temp_c: float | None = None,
    is_under_voltage: bool | None = None,
    is_throttled: bool | None = None,
) -> None:
    """Sets what the node reads next. It need not be running."""
    coldest_c, hottest_c = PLAUSIBLE_C
    if battery_pct is not None and not 0 <= battery_pct <= 100:
        raise BadInput(f"A battery cannot be at {battery_pct:g}%. Give a level from 0 to 100.")
    if temp_c is not None and not coldest_c <= temp_c <= hottest_c:
        raise BadInput(f"A board cannot be at {temp_c:g} °C. Give {coldest_c} to {hottest_c}.")
    create_simulated(state_dir)
    if battery_pct is not None:
        _replace(sim_dir(state_dir) / _CAPACITY, f"{battery_pct:g}")
    if temp_c is not None:
        _replace(sim_dir(state_dir) / _TEMPERATURE, f"{temp_c * 1000:.0f}")
    if is_under_voltage is not None:
        _replace(sim_dir(state_dir) / _VOLTAGE_ALARM, "1" if is_under_voltage else "0")
    if is_throttled is not None:
        _replace(sim_dir(state_dir) / _THROTTLED, "4" if is_throttled else "0")


def press_simulated_button(state_dir: Path, *, held: bool = False) -> None:
    try:
        # Without O_NONBLOCK, the pipe that a killed node left behind would block for ever.
        pipe = os.open(sim_dir(state_dir) / "button", os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        raise NeoError(f"No simulated node is watching a button in {state_dir}. Start it first.") from None
    with open(pipe, "wb") as file:
        file.write(b"hold\n" if held else b"\n")


def _replace(path: Path, value: str) -> None:
    with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        print(value, file=draft)
    os.replace(draft.name, path)
