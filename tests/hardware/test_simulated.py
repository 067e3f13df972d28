import errno
import os
import subprocess
import threading
import time
from contextlib import closing

import pytest

from agent_neo.hardware.board import load_board
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.interfaces import SupplyReading
from agent_neo.hardware.serial import read_serial
from agent_neo.hardware.simulated import press_simulated_button, set_simulated
from agent_neo.runtime.errors import BadInput, NeoError
from tests.rig import eventually


@pytest.fixture
def presses():
    return threading.Semaphore(0)


@pytest.fixture
def boot(tmp_path, presses):
    return lambda: closing(open_devices(load_board("simulated"), tmp_path, presses.release))


def test_a_new_board_is_healthy_and_follows_a_persons_edits(boot, tmp_path):
    with boot() as devices:
        assert (devices.battery.read().pct, devices.thermometer.read(), devices.faults) == (90, 45, [])
        (tmp_path / "sim/power_supply/battery/capacity").write_text("14\n")
        assert devices.battery.read().pct == 14


def test_values_set_before_the_start_are_kept(boot, tmp_path):
    set_simulated(tmp_path, battery_pct=0)
    set_simulated(tmp_path, temp_c=81.5)
    with boot() as devices:
        assert (devices.battery.read().pct, devices.thermometer.read()) == (0, 81.5)


def test_a_reader_never_sees_half_a_change(boot, tmp_path):
    with boot() as devices:
        writer = threading.Thread(target=lambda: [set_simulated(tmp_path, battery_pct=n) for n in range(100)])
        writer.start()
        while writer.is_alive():
            assert devices.battery.read() is not None
        assert devices.battery.read().pct == 99


@pytest.mark.parametrize("values", [{"battery_pct": 140}, {"battery_pct": float("nan")}, {"temp_c": 45000}])
def test_an_impossible_value_is_refused(tmp_path, values):
    with pytest.raises(BadInput, match="cannot be at"):
        set_simulated(tmp_path, **values)


def test_another_process_can_press_the_button(boot, presses, tmp_path):
    with boot():
        subprocess.run("echo > sim/button", shell=True, cwd=tmp_path, check=True)
        press_simulated_button(tmp_path)
        assert presses.acquire(timeout=5) and presses.acquire(timeout=5)
    assert not presses.acquire(blocking=False)


def test_a_long_press_is_no_short_one(presses, tmp_path):
    held = threading.Event()
    with closing(open_devices(load_board("simulated"), tmp_path, presses.release, held.set)):
        press_simulated_button(tmp_path, held=True)
        assert held.wait(5)
    assert not presses.acquire(blocking=False)


def test_the_supply_can_be_made_to_sag(boot, tmp_path):
    with boot() as devices:
        set_simulated(tmp_path, is_under_voltage=True, is_throttled=True)
        eventually(lambda: devices.supply.read() == SupplyReading(True, True))
        set_simulated(tmp_path, is_under_voltage=False, is_throttled=False)
        eventually(lambda: devices.supply.read() == SupplyReading(True, False))
        assert "thicker cable" in devices.faults[0]


def test_the_pipe_of_a_killed_node_blocks_neither_a_press_nor_a_restart(boot, presses, tmp_path):
    set_simulated(tmp_path)
    os.mkfifo(tmp_path / "sim/button")
    with pytest.raises(NeoError, match="Start it first"):
        press_simulated_button(tmp_path)
    with boot():
        press_simulated_button(tmp_path)
        assert presses.acquire(timeout=5)


def test_the_led_shows_in_a_file_and_closing_leaves_nothing_running(boot, tmp_path):
    before = set(threading.enumerate())
    with boot() as devices:
        assert (tmp_path / "sim/led").read_text() == "0\n"
        devices.led.show("paused")
        while (tmp_path / "sim/led").read_text() != "1\n":
            time.sleep(0.005)
    assert (tmp_path / "sim/led").read_text() == "0\n"
    assert set(threading.enumerate()) <= before


def test_a_first_start_on_a_full_disk_is_a_fault_that_ends_when_there_is_room(boot, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("agent_neo.runtime.durable._write_all", refuse)
    assert read_serial(load_board("simulated"), tmp_path) is None
    with boot() as devices:
        assert str(tmp_path / "sim") in devices.faults[0] and "No space left" in devices.faults[0]
        monkeypatch.undo()
        eventually(lambda: (devices.thermometer.read(), devices.battery.read()) and not devices.faults)
        assert (devices.battery.read().pct, devices.thermometer.read()) == (90, 45)
