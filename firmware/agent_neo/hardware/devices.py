"""Opens the devices that a board names. One that is missing or broken becomes a fault, never an error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_neo.hardware.batteries.drivers import open_gauge, pace_s
from agent_neo.hardware.board import Board
from agent_neo.hardware.button import Button, Contact
from agent_neo.hardware.interfaces import Indicator, LedState, Sensor
from agent_neo.hardware.led import Led
from agent_neo.hardware.sensors.drivers import open_sensor
from agent_neo.hardware.sensors.screened import Screened
from agent_neo.hardware.simulated import AwaitingFiles, create_simulated, sim_dir
from agent_neo.hardware.simulated_pins import FileOutput, PipeContact
from agent_neo.hardware.supply import DIP_FAULT, find_supply
from agent_neo.hardware.thermal_zone import ThermalZone
from agent_neo.hardware.wall_clock import KernelClock, SimulatedClock
from agent_neo.hardware.watched import ANSWER_WITHIN_S, Watched, describe_fault
from agent_neo.runtime.clock import Clock, SystemClock

if TYPE_CHECKING:
    from agent_neo.hardware.gpio import GpioContact, GpioOutput

SYS_CLASS = Path("/sys/class")
SYS_BUS = Path("/sys/bus")
SYS_FIRMWARE = Path("/sys/devices/platform/soc/soc:firmware")
_FIRST_READING_S = 1.0


class _NoLed:
    def show(self, state: LedState) -> None:
        """There is nothing to light."""


class Devices:
    def __init__(self, board: Board, state_dir: Path, clock: Clock, last_pct: float | None = None) -> None:
        self._sim = sim = sim_dir(state_dir) if board.simulated else None
        self._opened = ExitStack()
        sys_class = sim or SYS_CLASS
        gauge = open_gauge(board, sys_class, state_dir, clock, last_pct)
        thermometer: Sensor[float] | None = ThermalZone(sys_class, board.thermal) if board.thermal else None
        if sim:
            try:
                create_simulated(state_dir)
            except OSError:  # the node must still start, and these say what is wrong
                gauge = gauge and AwaitingFiles(state_dir, gauge)
                thermometer = thermometer and AwaitingFiles(state_dir, thermometer)
        is_named = board.is_battery_unknown or bool(
            board.battery and (board.battery.driver or board.battery.supply)
        )
        self.battery = Watched(
            "battery gauge", "battery", gauge, is_expected=is_named, every_s=pace_s(board.battery)
        )
        self.thermometer = Watched("thermometer", "thermal", thermometer)
        self.supply = Watched("supply monitor", "", find_supply(sys_class, sim or SYS_FIRMWARE, clock))
        self.sensors = {
            name: Screened(name, open_sensor(one, sim or SYS_BUS, state_dir, clock, self._opened), one, clock)
            for name, one in board.sensors.items()
        }
        self.clock = SimulatedClock(sim / "clock_error_s") if sim else KernelClock()
        self.led: Indicator = _NoLed()
        self.button: Contact | None = None
        #: Why the LED or the button could not be opened, by section.
        self.unopened: dict[str, str] = {}

    @property
    def faults(self) -> list[str]:
        """What failed or is doubted at its latest reading, and what could not be opened. Power first."""
        faults = [self.battery_fault, self.supply_fault, self.thermometer.fault]
        faults += [sensor.fault or sensor.doubt for sensor in self.sensors.values()]
        return [*filter(None, faults), *self.unopened.values()]

    @property
    def battery_fault(self) -> str | None:
        doubt = self.battery.latest and self.battery.latest.doubt
        return self.battery.fault or (f"The battery gauge is in doubt: {doubt}." if doubt else None)

    @property
    def supply_fault(self) -> str | None:
        has_dipped = self.supply.latest and self.supply.latest.is_under_voltage
        return self.supply.fault or (DIP_FAULT if has_dipped else None)

    def settle(self) -> None:
        """Waits until `faults` covers the slow devices too."""
        for one in self._watched():
            one.settle()

    def close(self) -> None:
        for one in self._watched():
            one.close()
        self.led = _NoLed()
        self._opened.close()

    def _watched(self) -> tuple[Watched[Any], ...]:
        return (self.battery, self.thermometer, self.supply, *self.sensors.values())

    def _open_led(self, gpio: int) -> None:
        with self._opening(f"LED on GPIO{gpio}", "led"):
            pin = FileOutput(self._sim / "led") if self._sim else _gpio_output(gpio)
            self._opened.callback(pin.close)
            self.led = self._opened.enter_context(closing(Led(pin)))

    def _open_button(self, gpio: int, on_press: Callable[[], None], on_hold: Callable[[], None]) -> None:
        with self._opening(f"button on GPIO{gpio}", "button"):
            self.button = contact = PipeContact(self._sim / "button") if self._sim else _gpio_contact(gpio)
            self._opened.callback(contact.close)
            self._opened.callback(Button(contact, on_press, on_hold).close)

    @contextmanager
    def _opening(self, name: str, section: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ImportError) as error:  # gpiod is compiled, and installs only on Linux
            self.unopened[section] = describe_fault(f"The {name} cannot be opened", error, section)


def open_devices(
    board: Board,
    state_dir: Path,
    on_press: Callable[[], None],
    on_hold: Callable[[], None] = lambda: None,
    last_pct: float | None = None,
) -> Devices:
    """`on_press` and `on_hold` are called from another thread."""
    devices = Devices(board, state_dir, SystemClock(), last_pct)
    for sensor in devices.sensors.values():
        sensor.take(0)  # so that a fault shows before the first reading is due
    devices.battery.take(ANSWER_WITHIN_S)  # in full: a gauge that is only slow must not pass for lost
    devices.thermometer.take(_FIRST_READING_S)
    devices.supply.take(_FIRST_READING_S)
    if board.led:
        devices._open_led(board.led.gpio)
    if board.button:
        devices._open_button(board.button.gpio, on_press, on_hold)
    return devices


def _gpio_output(gpio: int) -> GpioOutput:
    from agent_neo.hardware.gpio import GpioOutput

    return GpioOutput(gpio)


def _gpio_contact(gpio: int) -> GpioContact:
    from agent_neo.hardware.gpio import GpioContact

    return GpioContact(gpio)
