import re
import subprocess
import sys

import pytest

from agent_neo.hardware.board import BatterySection, board_names, load_board
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BOARD_FILE_BYTES_MAX
from tests.needs import REPO


@pytest.fixture
def own_file(tmp_path):
    return tmp_path / "board.toml"


def test_every_profile_loads_and_only_one_is_simulated(own_file):
    boards = {name: load_board(name, own_file) for name in board_names()}
    assert list(boards) == ["generic", "pi-3b-plus", "pi-4", "pi-5", "pi-zero-2w", "simulated"]
    assert [board.name for board in boards.values() if board.simulated] == ["simulated"]
    assert boards["generic"].led is boards["generic"].button is None


def test_a_mistyped_board_gets_the_nearest_name():
    with pytest.raises(BadInput, match="Did you mean `pi-zero-2w`"):
        load_board("Pi-Zero2")


def test_the_manuals_example_saved_by_notepad_extends_the_profile(own_file):
    example = re.search(r"```toml\n(.*?)```", (REPO / "docs/boards.md").read_text("utf-8"), re.DOTALL)[1]
    own_file.write_text(example, "utf-8-sig", newline="\r\n")
    board = load_board("pi-zero-2w", own_file)
    assert (board.idle_w, board.busy_w, board.battery_wh) == (0.9, 3.0, 77)
    assert (board.battery, board.led.gpio, board.button) == (BatterySection("battery"), 23, None)


def test_an_empty_section_keeps_the_profiles_keys(own_file):
    own_file.write_text("[led]")
    assert load_board("pi-4", own_file) == load_board("pi-4")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"batery_wh = 77", "`batery_wh`. Did you mean `battery_wh`?"),
        (b"[LED]\ngpio = 5", "`LED`. Did you mean `led`?"),
        (b"[battery]\nsuply = 'BAT0'", "`battery.suply`. Did you mean `battery.supply`?"),
        (b"[led]\npin = 5", "`led.pin`. Did you mean `led.gpio`?"),
        (b"[led]\nbattery_wh = 77", "Move `battery_wh` above the first [section]"),
        (b"'led.gpio' = 5", "`led.gpio`"),
        (b"xyzzy = 1", "The keys are idle_w, busy_w"),
        (b"battery_wh = '77 Wh'", "Expected `float`, got `str` at `battery_wh`"),
        (b"battery_wh = 0", "at `battery_wh`"),
        (b"battery_wh = nan", "at `battery_wh`"),
        (b"busy_w = inf", "at `busy_w`"),
        (b"led = 22", "Expected a section, got `int` at `led`"),
        (b"led.gpio = 40", "<= 27 at `led.gpio`"),
        (b"led.gpio = 27", "`led.gpio` and `button.gpio` are both 27"),
        (b"idle_w = 9", "`busy_w` (7.2) is less than `idle_w` (9)"),
        (b"\nidle_w = 2,5", "line 2"),
        ("idle_w = 2".encode("utf-16"), "Save it again as UTF-8"),
        pytest.param(b"#" * (BOARD_FILE_BYTES_MAX + 1), "is over 64 KiB", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_file(own_file, content, complaint):
    own_file.write_bytes(content)
    with pytest.raises(BadInput) as raised:
        load_board("pi-4", own_file)
    assert str(own_file) in str(raised.value)
    assert complaint in str(raised.value)


def test_a_folder_in_place_of_the_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match="cannot be read"):
        load_board("pi-4", tmp_path)


def test_hosts_and_boards_without_pins_import_no_device_library():
    script = """
import pathlib, sys
from agent_neo.hardware import board, devices, simulated
devices.open_devices(board.load_board("generic"), pathlib.Path(), print)
print({"gpiozero", "psutil"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_sensors_are_named_by_their_section_and_a_mistyped_key_is_caught(tmp_path):
    file = tmp_path / "board.toml"
    file.write_text('[sensors.soil]\npath = "probe"\ndivide_by = 1000\n')
    assert load_board("pi-4", file).sensors["soil"].divide_by == 1000
    file.write_text('[sensors.soil]\npath = "probe"\ndivideby = 1000\n')
    with pytest.raises(BadInput, match=r"Did you mean `sensors\.soil\.divide_by`"):
        load_board("pi-4", file)


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ('pth = "v"', "`sensors.b.pth`. Did you mean `sensors.b.path`?"),
        ("path = 3", "at `sensors.b.path`"),
        ("", "`path` at `sensors.b`"),
    ],
)
def test_a_mistake_names_its_sensor_and_says_that_none_is_recorded(own_file, section, complaint):
    own_file.write_text(f'[sensors.a]\npath = "v"\n[sensors.b]\n{section}')
    with pytest.raises(BadInput, match=r"^No sensor is recorded") as raised:
        load_board("pi-4", own_file)
    assert complaint in str(raised.value)
