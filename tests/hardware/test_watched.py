"""Devices that hang, as a named pipe with no writer does."""

import os
import threading
import time
from contextlib import closing

import pytest

from agent_neo.hardware.board import Board, SensorSection, load_board
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.sensors.file import FileSensor
from agent_neo.hardware.watched import Watched
from tests.rig import eventually


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr("agent_neo.hardware.watched.ANSWER_WITHIN_S", 0.4)


def unstick(pipe, value):
    with pipe.open("w") as writer:
        pipe.unlink()
        pipe.write_text(value)
        writer.write("1")


def test_hung_sensor_is_a_fault_with_one_thread_and_its_late_answer_is_not_used(tmp_path, hasty):
    os.mkfifo(tmp_path / "hung")
    before = threading.active_count()
    board = Board("test", 1, 2, sensors={"soil": SensorSection("hung")})
    with closing(open_devices(board, tmp_path, print)) as devices:
        devices.settle()
        assert [devices.sensors["soil"].take(60) for _ in range(20)] == [None] * 20
        assert "sensor soil cannot be read: it gave no answer" in devices.faults[0]
        assert threading.active_count() <= before + 1
        unstick(tmp_path / "hung", "7")
        assert eventually(lambda: devices.sensors["soil"].take(60)) == 7
        assert devices.faults == []


def test_hung_gauge_keeps_its_last_reading_until_it_is_lost(tmp_path, hasty):
    with closing(open_devices(load_board("simulated"), tmp_path, print)) as devices:
        (capacity := tmp_path / "sim/power_supply/battery/capacity").unlink()
        os.mkfifo(capacity)
        assert devices.battery.read().pct == 90
        devices.settle()
        assert (devices.battery.read(), devices.battery.lost, devices.thermometer.read()) == (None, True, 45)
        unstick(capacity, "60")
        assert eventually(devices.battery.read).pct == 60


def test_slow_answer_goes_to_a_later_call_once_and_closing_ends_a_wait(tmp_path):
    os.mkfifo(pipe := tmp_path / "slow")
    sensor = Watched("sensor", None, FileSensor(pipe))
    assert sensor.take(0.01) is None
    pipe.write_text("5")
    assert eventually(lambda: sensor.take(0.01)) == 5

    threading.Timer(0.05, sensor.close).start()
    start_s = time.monotonic()
    assert sensor.take(60) is None
    assert time.monotonic() - start_s < 5
    pipe.write_text("6")
