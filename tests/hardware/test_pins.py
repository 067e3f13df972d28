import threading
import time
from contextlib import closing

import pytest
from gpiozero import Device
from gpiozero.pins.mock import MockFactory

from agent_neo.hardware.board import Board, PinSection
from agent_neo.hardware.devices import open_devices

BOARD = Board("test", 1, 2, led=PinSection(22), button=PinSection(27))


@pytest.fixture
def pins(monkeypatch):
    monkeypatch.setattr(Device, "pin_factory", MockFactory())
    return Device.pin_factory


@pytest.fixture
def presses():
    return []


@pytest.fixture
def devices(pins, presses, tmp_path):
    with closing(open_devices(BOARD, tmp_path, lambda: presses.append("press"))) as devices:
        yield devices


@pytest.fixture
def wiggle(pins, monkeypatch):
    """Holds the button's pin low, high, low... for so many seconds each, on a clock of the test's own."""

    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

    monkeypatch.setattr("agent_neo.hardware.button.time", clock := Clock())

    def wiggle(*spans_s):
        for step, span_s in enumerate(spans_s):
            (pins.pin(27).drive_high if step % 2 else pins.pin(27).drive_low)()
            clock.now_s += span_s

    return wiggle


def test_a_press_that_bounces_at_both_ends_counts_once(devices, presses, wiggle):
    bounce = [0.002] * 4
    wiggle(*bounce, 0.15, *bounce, 0.2)
    assert presses == ["press"]
    wiggle(*bounce, 3.0, *bounce, 0.2)
    assert presses == ["press", "press"]


def test_noise_on_the_wire_is_not_a_press(devices, presses, wiggle):
    wiggle(0.001, 5.0, 0.001, 5.0)
    assert presses == []


def test_watching_the_button_starts_no_thread(pins, tmp_path):
    before = set(threading.enumerate())
    with closing(open_devices(BOARD, tmp_path, print)):
        assert set(threading.enumerate()) <= before


def test_showing_the_same_state_again_does_not_flash_again(devices, pins):
    devices.led.show("active")
    while len(pins.pin(22).states) < 3:
        time.sleep(0.01)
    devices.led.show("active")
    devices.close()
    assert [change.state for change in pins.pin(22).states] == [False, True, False]


def test_with_no_pin_library_the_node_gets_faults_and_carries_on(monkeypatch, tmp_path):
    monkeypatch.setattr(Device, "pin_factory", None)
    monkeypatch.setenv("GPIOZERO_PIN_FACTORY", "absent")
    with closing(open_devices(BOARD, tmp_path, print)) as devices:
        devices.led.show("paused")
        led, button = devices.faults
    assert led.startswith("The LED on GPIO22 cannot be opened")
    assert "`button = false`" in button
