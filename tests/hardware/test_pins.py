import errno
import threading
import time
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue

import pytest
from gpiod.line import Bias, Edge, Value

from agent_neo.hardware.board import Board, PinSection
from agent_neo.hardware.devices import open_devices
from agent_neo.hardware.led import PATTERNS
from tests.hardware.wires import wire_gpio
from tests.rig import eventually

BOARD = Board("test", 1, 2, led=PinSection(22), button=PinSection(27))
OLD_PI_5 = ["gpio-brcmstb@107d508500"] * 4 + ["pinctrl-rp1"]
BOUNCE = [0.002] * 4


@pytest.fixture
def lines(monkeypatch, tmp_path):
    return wire_gpio(monkeypatch, tmp_path, OLD_PI_5)


@pytest.fixture
def heard():
    return SimpleQueue()


@pytest.fixture
def devices(lines, heard, tmp_path):
    with closing(
        open_devices(BOARD, tmp_path, lambda: heard.put("press"), lambda: heard.put("hold"))
    ) as devices:
        yield devices


def wiggle(line, *spans_s):
    """Down, up, down... for so many seconds each, by the kernel's stamps."""
    at_s = time.monotonic()
    for step, span_s in enumerate(spans_s):
        line.move(step % 2 == 0, at_s)
        at_s += span_s


def test_the_header_is_found_by_its_label_and_given_back(devices, lines):
    button = lines[27]
    assert (button.chip, button.settings.bias, button.settings.edge_detection) == (4, Bias.PULL_UP, Edge.BOTH)
    devices.close()
    assert button.is_released and lines[22].is_released


def test_bounce_and_noise_add_no_press(devices, lines, heard):
    wiggle(lines[27], 0.001, 5, *BOUNCE, 0.15, *BOUNCE, 0.2, 0.001, 5, *BOUNCE, 3.5, *BOUNCE, 0.2)
    assert [heard.get(timeout=5), heard.get(timeout=5)] == ["press", "hold"]


def test_a_long_press_fires_once_while_still_held(devices, lines, heard):
    lines[27].move(True, time.monotonic() - 2.9)
    assert heard.get(timeout=5) == "hold"
    lines[27].move(False, time.monotonic())
    wiggle(lines[27], 0.1, 0.1)
    assert heard.get(timeout=5) == "press"


def test_a_release_whose_edge_was_lost_halts_nothing(devices, lines, heard):
    lines[27].move(True, time.monotonic() - 2.8)
    lines[27].level = Value.ACTIVE
    time.sleep(0.4)
    wiggle(lines[27], 0.1, 0.1)
    assert heard.get(timeout=5) == "press"


def test_an_untouched_button_never_wakes_its_thread(devices):
    (thread,) = [one for one in threading.enumerate() if one.name == "button"]

    def switches():
        time.sleep(0.3)
        return Path(f"/proc/self/task/{thread.native_id}/status").read_text().split("voluntary_ctxt")[1]

    assert switches() == switches()


def test_showing_the_same_state_again_does_not_flash_again(devices, lines):
    devices.led.show("active")
    eventually(lambda: lines[22].levels == [True, False])
    devices.led.show("active")
    devices.close()
    assert lines[22].levels == [True, False, False]


def test_halting_flickers_and_every_lasting_pattern_is_mostly_dark(devices, lines):
    devices.led.show("halting")
    eventually(lambda: lines[22].levels[:4] == [True, False, True, False], timeout_s=2)
    assert all(
        lit_s / (lit_s + dark_s) <= 0.1 for state, (lit_s, dark_s) in PATTERNS.items() if state != "halting"
    )


@pytest.mark.parametrize(
    ("labels", "refusal", "remedy"),
    [
        ([], None, "no Raspberry Pi header"),
        (OLD_PI_5, errno.EACCES, "group `gpio`"),
        (["pinctrl-bcm2711"], errno.EBUSY, "`gpioinfo`"),
    ],
)
def test_pins_that_cannot_be_had_are_faults_with_a_remedy(monkeypatch, tmp_path, labels, refusal, remedy):
    wire_gpio(monkeypatch, tmp_path, labels, refusal)
    with closing(open_devices(BOARD, tmp_path, print)) as devices:
        devices.led.show("paused")
        led, button = devices.faults
    assert led.startswith("The LED on GPIO22 cannot be opened") and remedy in led
    assert "`button = false`" in button
