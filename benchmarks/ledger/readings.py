"""Sensor readings to store: two public data sets, or seeded stand-ins of the same shape."""

import csv
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, islice
from operator import itemgetter
from pathlib import Path

from agent_neo.ledger.record import Stamp
from agent_neo.metabolism.readings import Reading

MINUTE_MS = 60_000
ROOM_SENSORS = ("temperature", "humidity", "light", "co2", "humidity_ratio")
_SYNTHETIC_START_MS = 1_700_000_000_000
_SYNTHETIC_MINUTES = 10_000

Commit = tuple[Sequence[Reading], Sequence[Stamp]]


@dataclass(frozen=True)
class DataSet:
    name: str
    readings: Sequence[tuple[int, str, float]]  # time in ms, sensor, value

    def endless(self) -> Iterator[tuple[Reading, Stamp]]:
        """Round and round, with the times advancing."""
        bodies = [(Reading(sensor, value), time_ms) for time_ms, sensor, value in self.readings]
        period_ms = bodies[-1][1] - bodies[0][1] + MINUTE_MS
        for shift_ms in count(0, period_ms):
            for body, time_ms in bodies:
                yield body, Stamp(time_ms + shift_ms)

    def series(self) -> dict[str, list[float]]:
        by_sensor: dict[str, list[float]] = {}
        for _, sensor, value in self.readings:
            by_sensor.setdefault(sensor, []).append(value)
        return by_sensor


class Feed:
    """Deals a data set out in commits."""

    def __init__(self, data: DataSet) -> None:
        self.dealt = 0
        self._readings = data.endless()

    def commit(self, size: int) -> Commit:
        bodies, stamps = zip(*islice(self._readings, size), strict=True)
        self.dealt += size
        return bodies, stamps

    def commits(self, records: int, size: int) -> Iterator[Commit]:
        return (self.commit(min(size, records - done)) for done in range(0, records, size))


def has_real_data(folder: Path) -> bool:
    return any(folder.glob("occupancy/data*.txt")) and any(folder.glob("nab/*.csv"))


def load(folder: Path, seed: int) -> tuple[DataSet, DataSet]:
    """A room's five sensors, and lone sensors with many noisy digits."""
    if not has_real_data(folder):
        return _synthetic(seed)
    room = [
        (_time_ms(when), sensor, float(value))
        for file in sorted(folder.glob("occupancy/data*.txt"))
        for _, when, *values, _ in _rows(file)  # the first is a row number, and the last a label
        for sensor, value in zip(ROOM_SENSORS, values, strict=True)
    ]
    noisy = [
        (_time_ms(when), file.stem.removesuffix("_system_failure"), float(value))
        for file in sorted(folder.glob("nab/*.csv"))
        for when, value in _rows(file)
    ]
    return DataSet("occupancy", sorted(room, key=itemgetter(0))), DataSet("NAB", noisy)


def _rows(file: Path) -> list[list[str]]:
    return list(csv.reader(file.read_text().splitlines()))[1:]


def _time_ms(text: str) -> int:
    return round(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


def _synthetic(seed: int) -> tuple[DataSet, DataSet]:
    draw = random.Random(seed)

    def walks(sensors: Sequence[str], decimals: int) -> Iterator[tuple[int, str, float]]:
        levels = {sensor: draw.uniform(20, 80) for sensor in sensors}
        for minute in range(_SYNTHETIC_MINUTES):
            for sensor in sensors:
                levels[sensor] += draw.gauss(0, 0.2)
                yield _SYNTHETIC_START_MS + minute * MINUTE_MS, sensor, round(levels[sensor], decimals)

    return (
        DataSet("synthetic room", list(walks(ROOM_SENSORS, 2))),
        DataSet("synthetic noise", list(walks(["machine_temperature"], 8))),
    )
