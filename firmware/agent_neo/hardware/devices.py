"""Opens the devices that a board names. One that is missing or broken becomes a fault, never an error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Generic

from agent_neo.hardware.board import Board
from agent_neo.hardware.file_sensor import FileSensor
from agent_neo.hardware.interfaces import BatteryReading, Indicator, Reading, Sensor, State
from agent_neo.hardware.power_supply import PowerSupply
from agent_neo.hardware.simulated import create_simulated, sim_dir
from agent_neo.hardware.thermal_zone import ThermalZone
from agent_neo.hardware.wall_clock import KernelClock, SimulatedClock

SYS_CLASS = Path("/sys/class")


class Watched(Generic[Reading]):
    """A sensor whose failures are noted instead of raised."""

    def __init__(self, name: str, section: str | None, sensor: Sensor[Reading] | None) -> None:
        self._name = name
        self._section = section
        self._sensor = sensor
        self._has_worked = False
        self.fault: str | None = None
        self.read()

    @property
    def lost(self) -> bool:
        """It gave readings before, and the latest attempt failed."""
        return self._has_worked and self.fault is not None

    def read(self) -> Reading | None:
        try:
            reading = self._sensor.read() if self._sensor else None
        except (OSError, ValueError) as error:
            self.fault = _fault(f"The {self._name} cannot be read", error, self._section)
            return None
        self.fault = None
        self._has_worked |= reading is not None
        return reading


class _NoLed:
    def show(self, state: State) -> None:
        """There is nothing to light."""


class Devices:
    def __init__(self, battery: Sensor[BatteryReading] | None, thermometer: Sensor[float] | None) -> None:
        self.battery = Watched("battery gauge", "battery", battery)
        self.thermometer = Watched("thermometer", "thermal", thermometer)
        self.sensors: dict[str, Watched[float]] = {}
        self.clock: KernelClock | SimulatedClock = KernelClock()
        self.led: Indicator = _NoLed()
        self._unopened: list[str] = []
        self._opened = ExitStack()

    @property
    def faults(self) -> list[str]:
        """What could not be opened, and what failed at its latest reading."""
        watched = (self.battery, self.thermometer, *self.sensors.values())
        return [*(one.fault for one in watched if one.fault), *self._unopened]

    def close(self) -> None:
        self.led = _NoLed()
        self._opened.close()

    def _open_led(self, gpio: int, sim: Path | None) -> None:
        with self._opening(f"LED on GPIO{gpio}", "led"):
            from agent_neo.hardware.led import Led

            pins = None
            if sim:
                from agent_neo.hardware.simulated_pins import mirrored_output

                pins = self._opened.enter_context(mirrored_output(gpio, sim / "led"))
            self.led = self._opened.enter_context(closing(Led(gpio, pins)))

    def _open_button(self, gpio: int, sim: Path | None, on_press: Callable[[], None]) -> None:
        with self._opening(f"button on GPIO{gpio}", "button"):
            from agent_neo.hardware.button import Button

            pins = None
            if sim:
                from agent_neo.hardware.simulated_pins import piped_input

                pins = self._opened.enter_context(piped_input(gpio, sim / "button"))
            self._opened.enter_context(closing(Button(gpio, pins, on_press)))

    @contextmanager
    def _opening(self, name: str, section: str) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # gpiozero warns of each pin library it tries
                yield
        except Exception as error:  # those libraries' errors share no other base
            self._unopened.append(_fault(f"The {name} cannot be opened", error, section))


def open_devices(board: Board, state_dir: Path, on_press: Callable[[], None]) -> Devices:
    """`on_press` is called from another thread. gpiozero is imported only if the board has pins."""
    sim = sim_dir(state_dir) if board.simulated else None
    if sim:
        create_simulated(state_dir)
    sys_class = sim or SYS_CLASS
    devices = Devices(
        battery=PowerSupply(sys_class, board.battery) if board.battery else None,
        thermometer=ThermalZone(sys_class, board.thermal) if board.thermal else None,
    )
    if sim:
        devices.clock = SimulatedClock(sim / "clock_error_s")
    for name, section in board.sensors.items():
        devices.sensors[name] = Watched(f"sensor {name}", None, FileSensor(state_dir, section))
    if board.led:
        devices._open_led(board.led.gpio, sim)
    if board.button:
        devices._open_button(board.button.gpio, sim, on_press)
    return devices


def _fault(what: str, error: Exception, section: str | None) -> str:
    cause = str(error).rstrip(".!")
    remedy = f"put `{section} = false` in" if section else "take it out of"
    return f"{what}: {cause}. Check it, or {remedy} board.toml if there is none."
