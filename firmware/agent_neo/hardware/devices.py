"""Opens the devices that a board names. One that is missing or broken becomes a fault, never an error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from agent_neo.hardware.board import Board
from agent_neo.hardware.file_sensor import FileSensor
from agent_neo.hardware.interfaces import BatteryReading, Indicator, Sensor, State
from agent_neo.hardware.power_supply import PowerSupply
from agent_neo.hardware.simulated import AwaitingFiles, create_simulated, sim_dir
from agent_neo.hardware.thermal_zone import ThermalZone
from agent_neo.hardware.wall_clock import KernelClock, SimulatedClock
from agent_neo.hardware.watched import Watched, describe_fault

SYS_CLASS = Path("/sys/class")
_FIRST_READING_S = 1.0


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
        return [*filter(None, (one.fault for one in self._watched())), *self._unopened]

    def settle(self) -> None:
        """Waits until `faults` covers the slow devices too."""
        for one in self._watched():
            one.settle()

    def close(self) -> None:
        for one in self._watched():
            one.close()
        self.led = _NoLed()
        self._opened.close()

    def _watched(self) -> tuple[Watched[object], ...]:
        return (self.battery, self.thermometer, *self.sensors.values())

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
            self._unopened.append(describe_fault(f"The {name} cannot be opened", error, section))


def open_devices(
    board: Board, state_dir: Path, on_press: Callable[[], None], on_hold: Callable[[], None] = lambda: None
) -> Devices:
    """`on_press` and `on_hold` are called from another thread."""
    sim = sim_dir(state_dir) if board.simulated else None
    sys_class = sim or SYS_CLASS
    battery: Sensor[BatteryReading] | None = PowerSupply(sys_class, board.battery) if board.battery else None
    thermometer: Sensor[float] | None = ThermalZone(sys_class, board.thermal) if board.thermal else None
    if sim:
        try:
            create_simulated(state_dir)
        except OSError:  # the node must still start, and these say what is wrong
            battery = battery and AwaitingFiles(state_dir, battery)
            thermometer = thermometer and AwaitingFiles(state_dir, thermometer)
    devices = Devices(battery, thermometer)
    devices.battery.take(_FIRST_READING_S)
    devices.thermometer.take(_FIRST_READING_S)
    if sim:
        devices.clock = SimulatedClock(sim / "clock_error_s")
    for name, section in board.sensors.items():
        devices.sensors[name] = Watched(f"sensor {name}", None, FileSensor(state_dir, section))
        devices.sensors[name].take(0)  # so that a fault shows before the first reading is due
    if board.led:
        devices._open_led(board.led.gpio, sim)
    if board.button:
        devices._open_button(board.button.gpio, sim, on_press)
    return devices
