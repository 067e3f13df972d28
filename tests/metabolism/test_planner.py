import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.metabolism.planner import RESUME_PCT, SLEEP_S_MAX, Memory, Planner, Plant
from agent_neo.metabolism.schedule import DAY_S, Need

HOUR = 3600
ZERO = Plant(battery_wh=40, idle_w=0.6, busy_w=3, halted_w=0.02, boot_s=45, halt_pct=5, floor_pct=30)
ALL_DAY = [Need("listen", 0, 400 * DAY_S)]


def planner_at(gauge_pct, plant=ZERO):
    planner = Planner(plant)
    planner.observe(0, gauge_pct, 0)
    return planner


def after_sunny_days(days=10, noon_h=12, gain_pct=10, level_pct=60):
    """Each day brings six hours of sun, and spends all of it."""
    planner = planner_at(level_pct)
    for hour in range(1, 24 * days + 1):
        is_sunny = (hour - noon_h + 2) % 24 < 6
        planner.observe(hour * HOUR, level_pct, is_sunny * gain_pct * ZERO.battery_wh / 100)
    return planner


def test_idle_node_halts_and_wakes_one_boot_before_its_next_need():
    needs = [Need("dusk", 17 * HOUR, 19 * HOUR), Need("dawn", 6 * HOUR, 8 * HOUR)]
    planner = planner_at(90)
    assert planner.plan(0, needs, has_work=False).wake_s == 6 * HOUR - 45
    booted = planner.plan(6 * HOUR - 5, needs, has_work=False)
    assert (booted.wake_s, booted.review_s) == (None, 6 * HOUR)


def test_node_with_no_needs_still_wakes_within_a_day():
    assert SLEEP_S_MAX - 60 < planner_at(90).plan(0, [], has_work=False).wake_s <= SLEEP_S_MAX


def test_gap_too_short_to_repay_a_boot_is_idled():
    each_minute = [Need("tick", 60 * minute + 30, 60 * minute + 35) for minute in range(1440)]
    plan = planner_at(90).plan(0, each_minute, has_work=False)
    assert (plan.wake_s, plan.review_s) == (None, 30)
    assert plan.days_left == pytest.approx((90 - ZERO.low_pct) * 0.4 / (24 * 0.6), rel=0.01)


def test_board_that_saves_nothing_by_halting_stays_up():
    assert planner_at(90, replace(ZERO, halted_w=0.6)).plan(0, [], has_work=False).wake_s is None


def test_overlapping_needs_share_the_idle_board():
    one, two = ([Need(name, 0, 4 * HOUR) for name in names] for names in ("a", "ab"))
    days_left = [planner_at(90).plan(0, needs, has_work=False).days_left for needs in (one, two)]
    assert days_left[0] == days_left[1]


def test_least_important_need_gives_way_first():
    needs = [Need(name, 0, HOUR, 0.2, rank) for name, rank in {"bats": 1, "birds": 5, "frogs": 9}.items()]
    needs[1] = needs[1]._replace(end_s=2 * HOUR)
    shed = [planner_at(pct).plan(0, needs, has_work=False).shed for pct in (95, 50, 40, 20)]
    assert shed == [set(), {"frogs"}, {"frogs", "birds"}, {"frogs", "birds", "bats"}]


def test_node_does_not_wake_for_a_need_that_it_cannot_afford():
    needs = [Need("frogs", HOUR, 2 * HOUR, priority=9), Need("bats", 5 * HOUR, 9 * HOUR, priority=1)]
    assert planner_at(40).plan(0, needs, has_work=False).wake_s == 5 * HOUR - 45


def test_shed_need_returns_only_at_a_clearly_higher_charge():
    needs = [Need("bats", 0, 4 * HOUR, priority=1), Need("frogs", 0, 4 * HOUR, priority=9)]
    bar_pct = next(p for p in range(100) if not planner_at(p).plan(0, needs, has_work=False).shed)
    planner, shed = planner_at(80), []
    for step, pct in enumerate((80, 70, bar_pct - 2, bar_pct + 1, bar_pct + 2 * RESUME_PCT), 1):
        planner.observe(1800 * step, pct, 0)
        shed.append(bool(planner.plan(0, needs, has_work=False).shed))
    assert shed == [False, False, True, True, False]


def test_p3_dim_morning_shows_a_handful_of_boots():
    planner, now_s, boots = Planner(replace(ZERO, halt_pct=20, gauge_error_pct=0)), 0.0, 0
    planner.observe(now_s, 20, 0)
    while now_s < 12 * HOUR:
        plan = planner.plan(now_s, ALL_DAY, has_work=True)
        assert plan.is_low and plan.shed == {"listen"} and plan.spare_wh == 0
        now_s, boots = plan.wake_s + 45, boots + 1
        planner.observe(now_s, 19 + boots % 4, 0.05)
    assert boots <= 5
    planner.observe(now_s + HOUR, 20 + RESUME_PCT + 1, 0.05)
    plan = planner.plan(now_s + HOUR, ALL_DAY, has_work=True)
    assert not plan.is_low and not plan.shed and plan.wake_s is None


def test_battery_that_keeps_sinking_is_looked_at_once_a_day():
    planner = planner_at(25)
    planner.observe(DAY_S, 24, 0.5)
    assert planner.plan(DAY_S, ALL_DAY, has_work=False).wake_s == DAY_S + 8 * HOUR
    planner.observe(2 * DAY_S, 18, 0.5)
    assert planner.plan(2 * DAY_S, ALL_DAY, has_work=False).wake_s == 2 * DAY_S + SLEEP_S_MAX


def test_gauge_that_shows_15_at_empty_is_low_long_before():
    assert planner_at(20).plan(0, ALL_DAY, has_work=False).is_low
    assert not planner_at(20, replace(ZERO, gauge_error_pct=0)).plan(0, ALL_DAY, has_work=False).is_low


def test_jobs_get_the_surplus_and_nothing_under_the_floor():
    plant = replace(ZERO, floor_pct=60)
    assert planner_at(59, plant).plan(0, [], has_work=True).spare_wh == 0
    plan = planner_at(80, plant).plan(0, [], has_work=True)
    assert plan.wake_s is None and 7 < plan.spare_wh < 8


def test_jobs_leave_the_battery_to_duties_until_sun_has_been_seen():
    needs = [Need("dawn", 0, 4 * HOUR)]
    assert planner_at(60).plan(0, needs, has_work=True).spare_wh == 0
    needs = [Need("dawn", 10 * DAY_S, 10 * DAY_S + 4 * HOUR)]
    assert after_sunny_days().plan(10 * DAY_S, needs, has_work=True).spare_wh > 1


@pytest.mark.parametrize("noon_h", [8, 14])
def test_node_with_work_wakes_in_the_sun_that_it_has_learned(noon_h):
    now_s = 10 * DAY_S
    needs = [Need("dusk", now_s + 19 * HOUR, now_s + 23 * HOUR)]
    planner = after_sunny_days(noon_h=noon_h, gain_pct=8)
    planner.observe(now_s + 600, 60, 0)
    assert planner.plan(now_s + 600, needs, has_work=False).wake_s == now_s + 19 * HOUR - 45
    wake_h = (planner.plan(now_s + 600, needs, has_work=True).wake_s - now_s) / HOUR
    assert noon_h - 3 <= wake_h + ZERO.boot_s / HOUR < noon_h + 3


def test_jobs_get_more_in_a_window_after_a_bright_day_than_after_a_dark_one():
    def spare_wh(last_gain_pct):
        planner = after_sunny_days(gain_pct=4)
        for hour in range(241, 269):
            planner.observe(hour * HOUR, 60, (10 <= hour % 24 < 16) * last_gain_pct * ZERO.battery_wh / 100)
        planner.observe(269 * HOUR, 90, 0)
        return planner.plan(269 * HOUR, [Need("dawn", 269 * HOUR, 273 * HOUR)], has_work=True).spare_wh

    assert spare_wh(4) > spare_wh(0) + 4


@pytest.mark.parametrize(("gauge_pct", "has_spare"), [(90, True), (40, False)])
def test_fresh_node_with_a_light_duty_works_only_when_well_charged(gauge_pct, has_spare):
    needs = [Need("count", HOUR, HOUR + 600), Need("meet", 12 * HOUR, 12 * HOUR + 300, priority=3)]
    assert (planner_at(gauge_pct).plan(0, needs, has_work=True).spare_wh > 0) == has_spare


@pytest.mark.parametrize(
    ("gain_pct", "level_pct", "shed"),
    [(0.3, 60, {"listen"}), (10, 60, set()), (0.3, 100, set())],
    ids=["feeble sun", "ample sun", "sun hidden by a full battery"],
)
def test_duties_stop_sooner_where_the_sun_hardly_pays_for_the_halted_board(gain_pct, level_pct, shed):
    planner, now_s = after_sunny_days(25, gain_pct=gain_pct, level_pct=level_pct), 25 * DAY_S
    planner.observe(now_s + HOUR, ZERO.low_pct + 8, 0.4 * (level_pct - ZERO.low_pct - 8))
    assert planner.plan(now_s + HOUR, ALL_DAY, has_work=False).shed == shed


def test_full_battery_does_not_pass_for_darkness():
    planner = after_sunny_days()
    before_wh = planner.memory.forecast.bright_wh(0, DAY_S)
    for hour in range(241, 480):
        planner.observe(hour * HOUR, 100, 0)
    assert planner.memory.forecast.bright_wh(0, DAY_S) >= before_wh == pytest.approx(24, rel=0.05)


@pytest.mark.parametrize(
    ("jump_s", "gauge_pct"),
    [(-9 * DAY_S, 70), (-60, 70), (300 * DAY_S, 70), (60, 100), (60, 10)],
    ids=["clock back by days", "clock back a minute", "long gap", "full battery put in", "flat one put in"],
)
def test_jump_is_believed_at_once_and_teaches_nothing(jump_s, gauge_pct):
    planner = after_sunny_days()
    learned = list(planner.memory.forecast.bright_w), list(planner.memory.forecast.days_wh)
    planner.observe(10 * DAY_S + jump_s, gauge_pct, 0.01)
    assert (planner.memory.forecast.bright_w, planner.memory.forecast.days_wh) == learned
    assert planner.memory.forecast.hour_wh == 0 and planner.memory.charge.pct == gauge_pct


def test_reading_that_is_not_a_number_is_ignored():
    planner = planner_at(80)
    planner.observe(60, math.nan, 0.01)
    assert planner.memory == planner_at(80).memory


def test_node_with_no_reading_keeps_its_duties_and_spends_nothing():
    plan = Planner(ZERO).plan(0, ALL_DAY, has_work=True)
    assert (plan.shed, plan.spare_wh, plan.wake_s, plan.days_left) == (set(), 0, None, None)


def test_memory_is_small_and_another_version_is_dropped():
    memory = after_sunny_days(100).memory
    assert len(msgspec.msgpack.encode(memory)) < 1024
    assert Planner(ZERO, replace(memory, version=0)).memory == Memory()


readings = st.tuples(
    st.floats(0, 2 * HOUR) | st.floats(-3 * DAY_S, 3 * DAY_S),
    st.floats(-5, 105),
    st.floats(0, 20),
    st.booleans(),
)
wants = st.tuples(st.floats(-HOUR, DAY_S), st.floats(1, DAY_S), st.floats(0, 5), st.integers(1, 9))
plants = st.builds(
    Plant,
    battery_wh=st.floats(1, 1000),
    idle_w=st.floats(0.1, 3),
    busy_w=st.floats(3, 15),
    halted_w=st.floats(0, 0.5),
    boot_s=st.floats(0, 600),
    halt_pct=st.floats(0, 80),
    floor_pct=st.floats(0, 100),
)


@settings(deadline=None, max_examples=150)
@given(plants, st.lists(readings, max_size=30), st.lists(wants, max_size=6))
def test_any_history_gives_a_sound_plan_which_a_halt_does_not_change(plant, history, wanted):
    planner, now_s = Planner(plant), 1.8e9
    for passed_s, gauge_pct, spent_wh, has_work in history:
        now_s += passed_s
        needs = [
            Need(str(index), now_s + start_s, now_s + start_s + length_s, extra_w, priority)
            for index, (start_s, length_s, extra_w, priority) in enumerate(wanted)
        ]
        restored = Planner(plant, msgspec.msgpack.decode(msgspec.msgpack.encode(planner.memory), type=Memory))
        for one in planner, restored:
            one.observe(now_s, gauge_pct, spent_wh)
        plan = planner.plan(now_s, needs, has_work=has_work)
        assert plan == restored.plan(now_s, needs, has_work=has_work)

        due = [need for need in needs if need.start_s <= now_s < need.end_s]
        kept = [need.priority for need in due if need.name not in plan.shed]
        assert plan.shed <= {need.name for need in due}
        assert all(need.priority > max(kept, default=0) for need in due if need.name in plan.shed)
        assert plan.review_s > now_s and 0 <= plan.spare_wh <= plant.battery_wh
        assert plan.wake_s is None or (now_s < plan.wake_s <= now_s + SLEEP_S_MAX and not kept)
        assert plan.is_low or gauge_pct > plant.halt_pct
        assert not plan.is_low or (plan.wake_s and not plan.spare_wh)
        assert not plan.spare_wh or (gauge_pct >= plant.floor_pct and not plan.shed)
