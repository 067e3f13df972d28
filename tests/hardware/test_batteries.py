"""Each gauge on a wire, from its registers or bytes to the level that the node sees."""

import os
import random
import socketserver
import threading
import time
import tty
from contextlib import closing, contextmanager, suppress

import pytest

from agent_neo.hardware.batteries.ina219 import Ina219
from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.batteries.ve_direct import Blocks, sample_of
from agent_neo.hardware.board import BatterySection, Board
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.interfaces import BatteryReading
from tests.hardware.wires import wire_i2c
from tests.needs import shared_data
from tests.rig import eventually

LIFEPO4 = {"chemistry": "lifepo4", "cells": 4}


@pytest.fixture
def gauge(tmp_path):
    return lambda driver, **keys: open_devices(
        Board("test", 1, 2, battery=BatterySection(driver=driver, **keys)), tmp_path, print
    )


@pytest.fixture
def chips():
    return {0x40: {0: "399f", 1: "f060", 2: "65e2"}, 0x36: {2: "c350", 4: "4b80", 0x16: "0018"}}


@pytest.fixture
def bus(monkeypatch, tmp_path, chips):
    return wire_i2c(monkeypatch, tmp_path, chips)


def test_ina219_is_set_to_average_and_its_words_are_big_endian(gauge, bus, chips):
    reading = gauge("ina219", device=bus, **LIFEPO4).battery.read()
    assert reading == BatteryReading(50, charging=False, volts=13.04, is_estimate=True)
    assert chips[0x40][0] == "3fff"


def test_ina219_current_follows_the_shunt_and_the_wiring(bus):
    def read(**keys):
        return Ina219(BatterySection(driver="ina219", device=bus, **LIFEPO4, **keys)).read()

    assert read().amps == pytest.approx(-0.4)
    assert read(shunt_ohms=0.01, reversed=True) == Sample(None, 13.0, pytest.approx(4), charging=True)


@pytest.mark.parametrize(("register", "word", "cause"), [(1, "8300", "shunt is loose"), (2, "0002", "0 V")])
def test_ina219_with_a_wire_off_is_lost(gauge, bus, chips, register, word, cause):
    chips[0x40][register] = word
    devices = gauge("ina219", device=bus, **LIFEPO4)
    assert devices.battery.lost and cause in devices.faults[0]


def test_max1704x_tells_level_volts_and_for_the_17048_its_direction(gauge, bus, chips):
    assert gauge("max17040", device=bus).battery.read() == BatteryReading(75.5, False, volts=3.9062)
    assert gauge("max17048", device=bus, cells=2).battery.read() == BatteryReading(75.5, True, volts=7.8125)
    chips[0x36] |= {4: "6680", 0x16: "ffe8"}
    assert gauge("max17048", device=bus).battery.read() == BatteryReading(100, False, volts=3.9062)
    chips[0x36][4] = "ffff"
    assert "it says 256%" in gauge("max17040", device=bus).faults[0]


def test_a_named_gauge_that_never_answers_is_lost_with_a_remedy(gauge, bus, tmp_path):
    off = gauge("max17040", device=str(tmp_path / "i2c-9"))
    assert off.battery.lost and "dtparam=i2c_arm=on" in off.faults[0]
    unwired = gauge("ina219", device=bus, address=0x41, **LIFEPO4)
    assert unwired.battery.lost and "chip 0x41" in unwired.faults[0] and "wiring" in unwired.faults[0]


def test_a_battery_hidden_by_a_mistake_is_lost(tmp_path):
    assert open_devices(Board("test", 1, 2, is_battery_unknown=True), tmp_path, print).battery.lost


def test_pisugar_is_read_between_button_events_and_its_error_text_is_a_fault(gauge, tmp_path):
    answers = {
        "battery": "84.52",
        "battery_v": "4.01",
        "battery_charging": "true",
        "battery_power_plugged": "true",
    }

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            name = self.rfile.readline().decode().removeprefix("get ").strip()
            self.wfile.write(f"single\nlong{name}: {answers[name]}\n".encode())

    path = str(tmp_path / "s")
    assert "systemctl status pisugar-server" in gauge("pisugar", device=path).faults[0]
    with socketserver.UnixStreamServer(path, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert gauge("pisugar", device=path).battery.read() == BatteryReading(84.5, True, volts=4.01)
        answers["battery"] = "I2C not connected"
        assert "I2C not connected" in gauge("pisugar", device=path).faults[0]
        server.shutdown()


@pytest.mark.parametrize(
    ("printed", "pct"),
    [("61.5", 61.5), ("61 %", 61), ('{"volts": 13.16}', 70), ("nan", None), ("{}", None), ("ok", None)],
)
def test_a_command_prints_a_level_or_json(gauge, printed, pct):
    battery = gauge("command", command=("echo", printed), **LIFEPO4).battery
    assert (battery.lost, battery.read() and battery.read().pct) == (pct is None, pct)


def test_a_command_is_not_run_for_every_read(gauge, tmp_path):
    battery = gauge("command", command=("sh", "-c", "echo >> runs; echo 50")).battery
    assert {battery.read().pct for _ in range(100)} == {50}
    battery.settle()
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_slow_gauge_keeps_nobody_waiting_and_may_slip_once(gauge, tmp_path):
    (level := tmp_path / "level").write_text("50")
    battery = gauge("command", command=("sh", "-c", "sleep 0.3; cat level"), every_s=0.01).battery
    level.write_text("junk")
    start_s = time.monotonic()
    assert battery.read().pct == 50 and time.monotonic() - start_s < 0.2
    battery.settle()
    assert (battery.read().pct, battery.lost) == (50, False)
    eventually(lambda: battery.read() is None and battery.lost)
    level.write_text("49")
    assert eventually(battery.read).pct == 49


def capture(name):
    return shared_data(f"vedirect/{name}.dump").read_bytes()


@pytest.mark.parametrize(
    ("name", "count", "volts"),
    [
        ("bluesolar_1.23", 248, (12.45, 12.54)),
        ("smartsolar_1.39", 493, (12.72, 12.82)),
        ("bvm702", 906, (12.061, 12.169)),
    ],
)
def test_every_sound_block_of_a_capture_is_found_however_it_arrives(name, count, volts):
    data, chance, parser, blocks = capture(name), random.Random(name), Blocks(), []
    while data:
        size = chance.randint(1, 300)
        blocks += parser.feed(data[:size])
        data = data[size:]
    read = [sample_of(block).volts for block in blocks if "V" in block]
    assert (len(blocks), (min(read), max(read))) == (count, volts)


def test_a_damaged_byte_gives_no_false_block_and_a_hex_frame_spoils_none():
    data, chance = capture("bvm702")[:3000], random.Random(1)
    sound = list(Blocks().feed(data))
    assert list(Blocks().feed(data[:20] + b":A0102000543\n" + data[20:])) == sound
    for _ in range(100):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        found = list(Blocks().feed(damaged))
        assert len(found) >= len(sound) - 2 and all(block in sound for block in found)


def test_a_monitor_that_is_not_synchronised_tells_no_level():
    assert sample_of({"V": "12500", "I": "-200", "SOC": "---"}) == Sample(None, 12.5, -0.2)


@contextmanager
def cable(data):
    """A serial port on which `data` comes over and over."""
    device, port = os.openpty()
    tty.setraw(port)
    os.set_blocking(device, False)
    pulled = threading.Event()

    def send():
        while not pulled.wait(0.02):
            with suppress(BlockingIOError):
                os.write(device, data)

    with closing(open(device)), closing(open(port)):
        (sender := threading.Thread(target=send)).start()
        try:
            yield os.ttyname(port)
        finally:
            pulled.set()
            sender.join()


def test_a_monitor_and_a_charger_are_read_over_a_serial_port(gauge):
    with cable(capture("bvm702")[:500]) as port:
        reading = gauge("ve-direct", device=port).battery.read()
        assert (reading.pct, reading.charging, reading.is_estimate) == (83.9, False, False)
    with cable(capture("smartsolar_1.39")[-500:]) as port:
        assert "needs `chemistry` and `cells`" in gauge("ve-direct", device=port).faults[0]
        reading = gauge("ve-direct", device=port, **LIFEPO4).battery.read()
        assert reading.is_estimate and 17 <= reading.pct <= 18


def test_a_port_that_is_missing_silent_or_garbled_is_told_apart(gauge, monkeypatch, tmp_path):
    monkeypatch.setattr("agent_neo.hardware.batteries.ve_direct.ANSWER_WITHIN_S", 0.2)
    assert "/dev/serial/by-id" in gauge("ve-direct", device=str(tmp_path / "ttyUSB0")).faults[0]
    for data, cause in ((b"", "is silent"), (b"\r\nlogin: ", "no sound block")):
        with cable(data) as port:
            assert cause in gauge("ve-direct", device=port).faults[0]
