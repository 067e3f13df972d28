"""Opens the sensor that a `[sensors.NAME]` section describes."""

from contextlib import ExitStack, closing
from pathlib import Path

from agent_neo.hardware.interfaces import Sensor
from agent_neo.hardware.sections import SensorSection
from agent_neo.hardware.sensors.command import CommandSensor
from agent_neo.hardware.sensors.file import FileSensor
from agent_neo.hardware.sensors.iio import IioSensor
from agent_neo.hardware.sensors.one_wire import OneWireSensor
from agent_neo.runtime.clock import Clock


def open_sensor(
    section: SensorSection, sys_bus: Path, state_dir: Path, clock: Clock, opened: ExitStack
) -> Sensor[float]:
    if section.path:
        return FileSensor(state_dir / section.path)
    if section.iio and section.channel:
        return IioSensor(sys_bus, section.iio, section.channel)
    if section.one_wire:
        return OneWireSensor(sys_bus, section.one_wire)
    if section.command:
        return CommandSensor(section.command, state_dir, section.field)
    from agent_neo.hardware.sensors.mqtt import MqttSensor

    return opened.enter_context(closing(MqttSensor(section, clock)))
