"""How the node is doing right now: the input of the budget, the brain and its status."""

import os
import time
from pathlib import Path
from typing import Protocol

import psutil
from msgspec import Struct

from agent_neo.hardware.devices import Devices
from agent_neo.hardware.interfaces import LedState

_CPU_WINDOW_S_MIN = 1.0  # the kernel counts in 10 ms ticks, so a short window reads 0 or 100


class Conditions(Struct, frozen=True):
    battery_pct: float | None  # None with no battery, or no reading
    charging: bool
    temp_c: float | None
    cpu_busy_pct: float  # of all cores together
    memory_free_bytes: int  # counting caches that the kernel would give up
    memory_total_bytes: int
    disk_free_bytes: int
    on_mains: bool = False  # there is a battery, but mains carries the load
    battery_gauge_lost: bool = False  # it worked earlier, and now does not
    is_under_voltage: bool = False  # lately
    cores: int = 1
    written_bytes: int = 0  # to the card, since this process started


class Sensing(Protocol):
    every_s: float

    @property
    def faults(self) -> list[str]: ...

    def read(self) -> Conditions: ...

    def show(self, state: LedState) -> None: ...


class Senses:
    every_s = 2.0

    def __init__(self, devices: Devices, state_dir: Path) -> None:
        self._devices = devices
        self._state_dir = state_dir
        self._cpu_busy_pct = 0.0
        self._cpu_window_start_s = time.monotonic()
        psutil.cpu_percent()  # each call reports on the time since this thread's last

    @property
    def faults(self) -> list[str]:
        return self._devices.faults

    def show(self, state: LedState) -> None:
        self._devices.led.show(state)

    def read(self) -> Conditions:
        import resource  # not on Windows, where a host imports this module

        if (now_s := time.monotonic()) - self._cpu_window_start_s >= _CPU_WINDOW_S_MIN:
            self._cpu_busy_pct, self._cpu_window_start_s = psutil.cpu_percent(), now_s
        battery = self._devices.battery.read()
        supply = self._devices.supply.read()
        memory = psutil.virtual_memory()
        return Conditions(
            battery_pct=battery.pct if battery else None,
            charging=battery is not None and battery.charging,
            temp_c=self._devices.thermometer.read(),
            cpu_busy_pct=self._cpu_busy_pct,
            memory_free_bytes=memory.available,
            memory_total_bytes=memory.total,
            disk_free_bytes=psutil.disk_usage(str(self._state_dir)).free,
            on_mains=battery is not None and battery.on_mains,
            battery_gauge_lost=self._devices.battery.lost,
            is_under_voltage=supply is not None and supply.is_under_voltage,
            cores=os.cpu_count() or 1,
            written_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_oublock * 512,
        )
