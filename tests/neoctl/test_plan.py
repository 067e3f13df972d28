import csv
import json

import pytest
from PIL import Image

from tests.needs import shared_data
from tests.rig import neoctl

SIZE = ("--board", "pi-zero-2w", "--panel-w", 10, "--battery-wh", 37)
WINDOWS = ("--window", "06:00-08:00", "--window", "17:00-19:00")


@pytest.fixture
def weather(tmp_path):
    """Ten bright days, and twelve dark ones."""
    rows = (f"{hour},{600 * (9 <= hour % 24 < 15 and hour < 240)},5\n" for hour in range(22 * 24))
    (path := tmp_path / "weather.csv").write_text("hour,ghi_w_m2,air_c\n" + "".join(rows))
    return "--weather", path


def plan(*arguments):
    return json.loads(neoctl("plan", *arguments, "--json").stdout)


def test_policies_rank_as_they_should_and_the_trace_adds_up(weather, tmp_path):
    usual = (*weather, *SIZE, *WINDOWS, "--fleet", tmp_path / "none")
    found = plan(*usual, "--trace", tmp_path / "trace.csv")
    always, best = (plan(*usual, "--policy", policy) for policy in ("always-on", "optimum"))
    assert always["coverage"] < found["coverage"] < best["coverage"] <= 1
    assert always["brownouts"] and not found["brownouts"] and not found["dark_hours"]
    rows = list(csv.DictReader((tmp_path / "trace.csv").read_text().splitlines()))
    assert list(rows[0]) == ["hour", "awake_fraction", "work_wh", "battery_wh"] and len(rows) == 22 * 24
    assert sum(float(row["work_wh"]) for row in rows) == pytest.approx(found["work_wh"], abs=0.01)


@pytest.mark.slow
def test_each_extra_draw_costs_coverage(weather):
    extras = [(), ("--microphone-w", 0.3), ("--inference", 0.2), ("--modem-w", 5)]
    plain, *others = (plan(*weather, *SIZE, *WINDOWS, *extra)["coverage"] for extra in extras)
    assert max(others) < plain


def test_year_is_drawn_with_its_missed_windows(weather, tmp_path):
    shown = neoctl("plan", *weather, *SIZE, *WINDOWS, "--chart", tmp_path / "year.png").stdout
    missed = next(line for line in shown.splitlines() if line.startswith("missed │"))
    assert "█" in missed[50:] and missed[8:50].isspace()
    with Image.open(tmp_path / "year.png") as picture:
        assert (0xD1, 0x36, 0x1E) in {colour for _, colour in picture.getcolors(100_000)}


def test_suggestion_needs_no_sizes_and_reaches_its_coverage(weather):
    found = plan(*weather, *WINDOWS, "--suggest", 0.99)
    assert {key: found[key] for key in ("panel_w", "battery_wh", "coverage")} in found["sizes"]
    assert found["coverage"] >= 0.99


def test_suggestion_keeps_the_part_that_is_given(weather):
    found = plan(*weather, *WINDOWS, "--suggest", 0.99, "--panel-w", 12)
    assert [size["panel_w"] for size in found["sizes"]] == [12] and found["coverage"] >= 0.99


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--panel-w", "nan"), "--panel-w cannot be nan"),
        (("--battery-wh", "0"), "--battery-wh cannot be 0"),
        (("--window", "sunrise/2h"), "--location and --utc-offset"),
        (("--window", "25:00-26:00"), "no time of day"),
        (("--suggest", "0.9"), "nothing left to choose"),
        (("--trace", "absent/trace.csv"), "a folder that exists"),
        (("--weather", "absent.csv"), "absent.csv cannot be read"),
    ],
)
def test_bad_argument_is_named(weather, arguments, cause):
    assert cause in neoctl("plan", *weather, *SIZE, *WINDOWS, *arguments, status=2).stderr


@pytest.mark.slow
def test_tmy3_header_places_the_sun_as_the_options_do():
    usual = (*SIZE, "--window", "sunrise-1h/2h", "--window", "sunset-1h/2h", "--weather")
    place = ("--location", "55.317,-160.517", "--utc-offset", -9)
    found = plan(*usual, shared_data("solar/raw/703165TY.csv"))
    assert found == plan(*usual, shared_data("solar/sand_point.csv"), *place)
    assert found["coverage"] > 0.9 and not found["brownouts"]
