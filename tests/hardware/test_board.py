import random
import re
import subprocess
import sys
import tomllib

import pytest

from agent_neo.hardware.board import BatterySection, board_names, load_board, salvage_board
from agent_neo.hardware.toml_lines import Document
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BOARD_FILE_BYTES_MAX
from tests.needs import REPO

FIELD_FILE = """\
idle_w = 0.9
battery_wh = 77

[battery]
driver = "ina219"
chemistry = "lifepo4"
cells = 4

[wake]
driver = "rtc"

[led]
gpio = 23

[sensors.soil]
command = [
    "probe",  # not a [section]
    "--raw",
]
min = 0

[sensors.air]
one_wire = "28-01"
"""


@pytest.fixture
def own_file(tmp_path):
    return tmp_path / "board.toml"


def test_every_profile_loads_and_only_one_is_simulated(own_file):
    boards = {name: load_board(name, own_file) for name in board_names()}
    assert list(boards) == ["generic", "pi-3b-plus", "pi-4", "pi-5", "pi-zero-2w", "simulated"]
    assert [board.name for board in boards.values() if board.simulated] == ["simulated"]
    assert {(board.wake, board.halted_w) for board in boards.values()} == {(None, 0.02)}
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
    ("content", "line", "complaint"),
    [
        ("\nbatery_wh = 77", 2, "`batery_wh`. Did you mean `battery_wh`?"),
        ("[LED]\ngpio = 5", 1, "`LED`. Did you mean `led`?"),
        ("[battery]\n# suply\nsuply = 'BAT0'", 3, "`battery.suply`. Did you mean `battery.supply`?"),
        ("[led]\npin = 5", 2, "`led.pin`. Did you mean `led.gpio`?"),
        ("[led]\nbattery_wh = 77", 2, "Move `battery_wh` above the first [section]"),
        ("'led.gpio' = 5", 1, '`"led.gpio"`'),
        ("xyzzy = 1", 1, "The keys are idle_w, busy_w"),
        ("battery_wh = '77 Wh'", 1, "`battery_wh` is wrong: expected a number, got text"),
        ("battery_wh = nan", 1, "`battery_wh` is wrong"),
        ("busy_w = inf", 1, "`busy_w` is wrong"),
        ("led = 22", 1, "`led` is wrong: expected a section"),
        ("sensors = 3", 1, "`sensors` is wrong: expected a section"),
        ("led.gpio = 40", 1, "`led.gpio` is wrong: expected a whole number <= 27"),
        ("\nled.gpio = 27", 2, "`led.gpio` and `button.gpio` are both 27"),
        ("\nidle_w = 9", 2, "`busy_w` (7.2) is less than `idle_w` (9)"),
        ("\nidle_w = 2,5", 2, "not valid TOML"),
        ("idle_w = 2\nidle_w = 3", 2, "already set on line 1"),
        ("[battery]\ndriver = 'INA-219'", 2, 'Did you mean "ina219"?'),
        ("[wake]\ndriver = 'alarm'", 2, "The choices are rtc, witty-pi-4, pisugar"),
        ("\n[wake]", 2, "it needs `driver`"),
        ("[battery]\ndriver = 'ina219'", 1, "needs `cells` and `chemistry`"),
        (
            "[battery]\ndriver = 'pisugar'\nshunt_ohms = 1",
            3,
            "`shunt_ohms` means nothing to the driver pisugar",
        ),
        ("[battery]\ndriver = 'command'\ncommand = 'gauge -p'", 3, "expected a [list], got text"),
        ("[sensors.a]\npath = 'v'\n[sensors.b]\npth = 'v'", 4, "Did you mean `sensors.b.path`?"),
        ("[sensors.a]\npath = 'v'\n[sensors.b]", 3, "`sensors.b` is wrong: it needs one of `path`"),
        ("[sensors.a]\npath = 'v'\nmin = 5\nmax = 1", 4, "`min` (5) is not below `max` (1)"),
        ("[sensors.a]\ntopic = 'barn/#'", 2, "has no wildcard"),
        ("[[sensors.a]]\npath = 'v'", 1, "single brackets"),
        pytest.param("[led" + ".a" * 3000 + "]", 1, "too long", id="endless key"),
        pytest.param("idle_w = " + "[" * 5000, 1, "too long", id="bottomless"),
    ],
)
def test_a_mistake_is_named_with_its_line(own_file, content, line, complaint):
    own_file.write_text(content)
    (mistake,) = salvage_board("pi-4", own_file)[1]
    assert mistake.startswith(f"board.toml line {line}: ") and complaint in mistake
    with pytest.raises(BadInput, match=re.escape(mistake)):
        load_board("pi-4", own_file)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("idle_w = 2".encode("utf-16"), "Save it again as UTF-8"),
        (b"#" * (BOARD_FILE_BYTES_MAX + 1), "over 64 KiB"),
    ],
    ids=["UTF-16", "huge"],
)
def test_a_file_that_cannot_be_read_may_have_named_a_battery(own_file, content, complaint):
    own_file.write_bytes(content)
    board, (mistake,) = salvage_board("pi-4", own_file)
    assert board.is_battery_unknown and complaint in mistake


def test_a_folder_in_place_of_the_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match="cannot be read"):
        load_board("pi-4", tmp_path)


@pytest.mark.parametrize("slip", ["mni = 0", "min = zero", "min = 'zero'", 'min = "0', "min = [0,", "min 0"])
def test_a_slip_in_one_sensor_costs_only_that_sensor(own_file, slip):
    own_file.write_text(FIELD_FILE.replace("min = 0", slip))
    board, (mistake,) = salvage_board("pi-4", own_file)
    assert (board.battery.driver, board.wake.driver, list(board.sensors)) == ("ina219", "rtc", ["air"])
    assert "line 20" in mistake and "without this `sensors.soil`" in mistake


@pytest.mark.parametrize(
    ("right", "wrong"), [("cells", "cels"), ("[battery]", "[batery]"), ("[battery]", "[battery")]
)
def test_a_slip_in_the_battery_does_not_pass_for_having_none(own_file, right, wrong):
    own_file.write_text(FIELD_FILE.replace(right, wrong))
    board, _ = salvage_board("pi-4", own_file)
    assert (board.is_battery_unknown, board.wake.driver, board.battery_wh) == (True, "rtc", 77)


def test_a_slip_in_a_pin_does_not_bring_back_the_profiles(own_file):
    own_file.write_text(FIELD_FILE.replace("gpio", "gpoi"))
    assert salvage_board("pi-4", own_file)[0].led is None


@pytest.mark.parametrize("seed", range(3))
def test_no_typing_stops_the_node_and_what_is_toml_is_read_as_toml(own_file, seed):
    chance = random.Random(seed)
    for _ in range(100):
        text = list(FIELD_FILE)
        for _ in range(chance.randint(1, 3)):
            text[chance.randrange(len(text))] = chance.choice(["", *"[]{}=.,#'\"\n x9", "'''", "[["])
        own_file.write_text(text := "".join(text))
        board, mistakes = salvage_board("pi-4", own_file)
        assert all(re.match(r"board.toml line \d+: ", mistake) for mistake in mistakes)
        try:
            assert tomllib.loads(text) == Document(text).table
        except tomllib.TOMLDecodeError:
            assert mistakes, text
        if text.startswith(FIELD_FILE.partition("[led]")[0] + "[led]\n"):
            assert (board.battery.cells, board.wake.driver) == (4, "rtc"), text


def test_every_example_in_the_manual_is_sound(own_file):
    manual = "".join((REPO / "docs" / page).read_text("utf-8") for page in ("boards.md", "drivers.md"))
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert len(examples) > 2
    for example in examples:
        own_file.write_text(example)
        assert salvage_board("pi-4", own_file)[1] == []


def test_hosts_and_boards_without_pins_import_no_device_library():
    script = """
import pathlib, sys
from agent_neo.hardware import board, devices, simulated
devices.open_devices(board.load_board("generic"), pathlib.Path(), print)
print({"gpiod", "smbus2", "serial", "paho", "psutil"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
