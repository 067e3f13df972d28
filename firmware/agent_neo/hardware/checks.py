"""The devices' lines in `neod check`: what each one reads, or how to mend it."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from agent_neo.hardware.board import Board
from agent_neo.hardware.devices import Devices, open_devices
from agent_neo.hardware.interfaces import BatteryReading
from agent_neo.hardware.watched import ANSWER_WITHIN_S

Line = tuple[str, bool, str]  # a name, whether it is well, and the detail

FLICKER_S = 1.0


def held_by_neod(board: Board) -> list[str]:
    """The sections whose devices two processes cannot share."""
    is_serial = board.battery is not None and board.battery.driver == "ve-direct"
    return [
        name for name, held in (("battery", is_serial), ("led", board.led), ("button", board.button)) if held
    ]


def check_devices(board: Board, state_dir: Path, *, is_running: bool) -> list[Line]:
    if is_running:
        board = replace(board, **dict.fromkeys(held_by_neod(board)))
    with closing(open_devices(board, state_dir, lambda: None)) as devices:
        devices.settle()
        return [*_power(board, devices), *_sensors(devices), *_pins(board, devices)]


def _power(board: Board, devices: Devices) -> Iterator[Line]:
    if (battery := devices.battery.latest) or devices.battery_fault:
        yield _line("battery", devices.battery_fault, _describe(battery) if battery else "")
    elif board.battery:
        missed = "`battery_wh` is set, but the kernel knows of no battery. Name a `driver` under [battery]."
        yield _line(
            "battery", missed if board.battery_wh else None, "none found, so no floor protects this node"
        )
    if board.thermal:
        yield _line("thermal", devices.thermometer.fault, f"{devices.thermometer.read()} °C")
    if (supply := devices.supply.latest) or devices.supply_fault:
        slowed = "The firmware is slowing the processor. Shade the box, or fit a heat sink."
        fault = devices.supply_fault or (slowed if supply and supply.is_throttled else None)
        yield _line("supply", fault, "no under-voltage or throttling is flagged")


def _sensors(devices: Devices) -> Iterator[Line]:
    for name, sensor in devices.sensors.items():
        if sensor.value is None and not sensor.fault:
            sensor.take(ANSWER_WITHIN_S)
        reading = "subscribed; nothing was published yet" if sensor.value is None else f"{sensor.value:g}"
        yield _line(
            f"sensor {name}", sensor.fault or (sensor.doubt and f"{reading}. {sensor.doubt}"), reading
        )


def _pins(board: Board, devices: Devices) -> Iterator[Line]:
    if board.led:
        if "led" not in devices.unopened:
            devices.led.show("halting")
            time.sleep(FLICKER_S)
        advice = f"GPIO{board.led.gpio} was flickered; if the LED stayed dark, turn it round"
        yield _line("led", devices.unopened.get("led"), advice)
    if board.button:
        pin = f"GPIO{board.button.gpio}"
        stuck = f"{pin} is grounded. If nobody is pressing the button, look for water or a short."
        fault = stuck if devices.button and devices.button.is_down() else devices.unopened.get("button")
        yield _line("button", fault, f"{pin} is up")


def _describe(battery: BatteryReading) -> str:
    parts = (
        f"about {battery.pct:.0f}%" if battery.is_estimate else f"{battery.pct:g}%",
        battery.volts is not None and f"{battery.volts:.2f} V",
        "charging" if battery.charging else "not charging",
        battery.on_mains and "on mains",
    )
    return ", ".join(part for part in parts if part)


def _line(name: str, fault: str | None, reading: str) -> Line:
    return name, not fault, fault or reading
