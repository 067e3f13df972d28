import random
from dataclasses import replace

import pytest
from msgspec import structs

from agent_neo.metabolism.planner import Planner, Plant
from agent_neo.metabolism.schedule import parse_window
from neoctl.planning import policies
from neoctl.planning.optimum import run_optimum
from neoctl.planning.policies import Thresholds, run_always_on, run_planner, run_thresholds
from neoctl.planning.sizing import BATTERIES_WH, PANELS_W, resized, smallest_sizes
from neoctl.planning.station import Gauge, Station
from neoctl.planning.weather import Weather, read_weather
from neoctl.planning.year import Year
from tests.needs import shared_data

ZERO = Plant(battery_wh=37, idle_w=0.85, busy_w=3, halted_w=0.02, boot_s=45, halt_pct=5, floor_pct=30)
WINDOWS = (parse_window("06:00-08:00"), parse_window("17:00-19:00"))
FAULTS = [Gauge(error, fault) for error in (15, -15) for fault in ("offset", "scale", "sag", "noise")]
POLICIES = {
    "planner": run_planner,
    "thresholds": lambda station: run_thresholds(station, Thresholds()),
    "always-on": lambda station: run_always_on(station, Thresholds()),
    "optimum": run_optimum,
}


def days(*peaks_w_m2, air_c=10.0):
    ghi = tuple(peak * max(0, 1 - abs(hour - 12) / 5) for peak in peaks_w_m2 for hour in range(24))
    return Weather(ghi, (air_c,) * len(ghi))


DARK_SPELL = Station(ZERO, days(*[800] * 10, *[0] * 9, *[30] * 9, *[800] * 4), 10, WINDOWS)


def test_dark_days_cost_what_arithmetic_says():
    year = run_planner(Station(ZERO, days(0, 0), 10, WINDOWS, microphone_w=0.1), has_work=False)
    boots_h = 4 * 45 / 3600
    spent_wh = 8 * 0.95 + boots_h * ZERO.boot_w + (40 - boots_h) * 0.02
    assert year.battery_wh[-1] == pytest.approx(37 - spent_wh)
    assert (year.outcome().coverage, year.boots) == (1, 4)


@pytest.mark.parametrize(("air_c", "efficiency"), [(0, 0.9), (-0.1, 0)])
def test_charging_loses_a_tenth_and_stops_below_freezing(air_c, efficiency):
    year = run_planner(
        Station(ZERO, days(200, air_c=air_c), 10, (parse_window("00:00-07:00"),)), has_work=False
    )
    assert year.battery_wh[12] - year.battery_wh[11] == pytest.approx((10 * 0.2 * 0.75 - 0.02) * efficiency)


@pytest.mark.parametrize("policy", POLICIES)
def test_no_hour_makes_energy(policy):
    year = POLICIES[policy](DARK_SPELL)
    before_wh = ZERO.battery_wh
    for hour, after_wh in enumerate(year.battery_wh):
        net_wh = DARK_SPELL.harvest_w[hour] - year.awake_s[hour] / 3600 * ZERO.idle_w - year.work_wh[hour]
        assert 0 <= after_wh <= min(before_wh + min(net_wh, 0.9 * net_wh) + 1e-6, ZERO.battery_wh)
        assert year.work_wh[hour] <= year.awake_s[hour] / 3600 * (ZERO.busy_w - ZERO.idle_w) + 1e-6
        before_wh = after_wh
    assert sum(year.work_wh) > 50


def test_always_on_browns_out_where_the_planner_does_not():
    always, planned = (POLICIES[name](DARK_SPELL).outcome() for name in ("always-on", "planner"))
    assert always.brownouts and always.dark_hours > 100 and always.coverage < planned.coverage
    assert (planned.brownouts, planned.dark_hours) == (0, 0)


@pytest.mark.parametrize("gauge", FAULTS, ids=str)
@pytest.mark.parametrize("weather", [DARK_SPELL.weather, days(*[0] * 14, 800, 800)], ids=["later", "at once"])
def test_lying_gauge_causes_no_brownout_in_a_dark_spell(gauge, weather):
    found = run_planner(replace(DARK_SPELL, weather=weather, gauge=gauge)).outcome()
    assert (found.brownouts, found.dark_hours) == (0, 0) and 0.3 < found.coverage < 1


def test_sagging_gauge_on_an_aged_battery_reads_like_a_sound_pair_until_it_is_flat():
    night = Station(ZERO, days(0, 0), 0, WINDOWS)
    sound, aged = Year(night), Year(replace(resized(night, 0, 0.85 * 37), gauge=Gauge(15, "sag")))
    while aged.draw(aged.now_s + 600, 1.0):
        sound.draw(aged.now_s, 1.0)
        assert sound.gauge_pct() == aged.gauge_pct()
    assert sound.gauge_pct() == 15


@pytest.mark.parametrize("gauge", FAULTS[:4], ids=str)
def test_battery_that_holds_less_than_the_node_was_told_causes_no_brownout(gauge, monkeypatch):
    told = structs.replace(ZERO, battery_wh=1.3 * ZERO.battery_wh)
    monkeypatch.setattr(policies, "Planner", lambda _: Planner(told))
    found = run_planner(replace(DARK_SPELL, weather=days(*[800] * 10, *[0] * 10, 800), gauge=gauge)).outcome()
    assert (found.brownouts, found.dark_hours) == (0, 0) and found.coverage < 1


def test_gauge_that_never_shows_full_still_gives_work():
    true, low = (run_planner(replace(DARK_SPELL, gauge=Gauge(error))).outcome() for error in (0, -15))
    assert low.work_wh > 0.8 * true.work_wh


def test_planner_cannot_see_the_future():
    bright, dark = (run_planner(replace(DARK_SPELL, weather=days(*[500] * 10, peak))) for peak in (900, 0))
    assert bright.battery_wh[:240] == dark.battery_wh[:240] and bright.battery_wh != dark.battery_wh


@pytest.mark.parametrize("seed", range(12))
def test_no_policy_covers_more_than_the_optimum(seed):
    chance = random.Random(seed)
    weather = days(*(chance.choice((20, 100, 700)) for _ in range(20)))
    windows = chance.choice([WINDOWS, (parse_window("00:00-24:00"),), (parse_window("22:10-03:20"),)])
    station = resized(Station(ZERO, weather, 0, windows), chance.uniform(2, 20), chance.uniform(5, 60))
    best = run_optimum(station).outcome()
    for run in POLICIES.values():
        found = run(station).outcome()
        assert (found.coverage, found.work_wh) <= (best.coverage, best.work_wh)


def test_optimum_is_a_bound_even_where_every_policy_runs_flat():
    station = resized(replace(DARK_SPELL, weather=days(*[0] * 40)), 0, 10)
    planned, paired, always, best = (run(station).outcome() for run in POLICIES.values())
    assert best.dark_hours == pytest.approx(40 * 24 - 10 / 0.02)
    assert best.coverage > max(planned.coverage, paired.coverage, always.coverage) > 0


@pytest.mark.slow
def test_suggested_sizes_are_enough_and_neither_part_can_shrink():
    def coverage(panel_w, battery_wh):
        return run_planner(resized(station, panel_w, battery_wh)).outcome().coverage

    station = replace(DARK_SPELL, weather=days(*[300, 300, 50, 50] * 6))
    sizes = smallest_sizes(station, 0.99, run_planner, reserves=True)
    assert len(sizes) > 2
    for size in sizes[1:]:
        assert coverage(size.panel_w, size.battery_wh) >= 0.99
        assert coverage(PANELS_W[PANELS_W.index(size.panel_w) - 1], size.battery_wh) < 0.99
        assert coverage(size.panel_w, BATTERIES_WH[BATTERIES_WH.index(size.battery_wh) - 1]) < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("gauge", FAULTS, ids=str)
@pytest.mark.parametrize("shade", [0, 0.8])
def test_lying_gauge_causes_no_brownout_in_an_alaskan_year(gauge, shade):
    weather = read_weather(shared_data("solar/sand_point.csv"))
    found = run_planner(Station(ZERO, weather, 10, WINDOWS, shade, gauge=gauge)).outcome()
    assert (found.brownouts, found.dark_hours) == (0, 0) and found.coverage > 0.5
