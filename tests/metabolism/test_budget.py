from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_neo.metabolism.budget import DISK_RESERVE_BYTES, MEMORY_RESERVE_BYTES, Budget, Thresholds
from agent_neo.metabolism.conditions import Conditions
from agent_neo.runtime.limits import MIB

HEALTHY = Conditions(90, False, 45, 5, 300 * MIB, 512 * MIB, 1000 * MIB)
USUAL = Thresholds()


def feed(budget, thresholds=USUAL, paused=False, **changes):
    budget.update(replace(HEALTHY, **changes), thresholds, "paused by its owner" if paused else None)
    return budget.state


def refusal(budget, memory_bytes=0, disk_bytes=0):
    return budget.refusal(memory_bytes=memory_bytes, disk_bytes=disk_bytes)


def test_nothing_is_accepted_before_the_first_reading():
    assert refusal(Budget()) == "sensors have not been read yet"


def test_a_low_battery_declines_until_it_is_well_clear_of_the_floor():
    budget = Budget()
    assert feed(budget, battery_pct=30) == "active"
    assert feed(budget, battery_pct=14.0, charging=True) == "conserving"
    assert refusal(budget) == "battery is at 14%, under its floor of 30%"
    assert feed(budget, battery_pct=34) == "conserving"
    assert refusal(budget) == "battery is at 34%, waiting to recover to 35%"
    assert [feed(budget, battery_pct=pct) for pct in (35, 31)] == ["active", "active"]


def test_a_hot_node_declines_until_it_has_cooled():
    budget = Budget()
    states = [feed(budget, temp_c=temp_c) for temp_c in (75, 75.1, 71, 70, 74)]
    assert states == ["active", "conserving", "conserving", "active", "active"]


def test_both_reasons_are_given():
    feed(budget := Budget(), battery_pct=29.9, temp_c=82)
    assert budget.reason == (
        "battery is at 29.9%, under its floor of 30% and temperature is 82 °C, over its ceiling of 75 °C"
    )


def test_a_changed_threshold_takes_effect_at_once_and_leaves_the_other_alone():
    feed(budget := Budget(), battery_pct=28, temp_c=76)
    feed(budget, Thresholds(battery_floor_pct=27), battery_pct=28, temp_c=74)
    assert budget.reason == "temperature is 74 °C, waiting to cool to 70 °C"
    assert feed(budget, Thresholds(27, 76), battery_pct=28, temp_c=74) == "active"


def test_a_full_battery_clears_any_floor():
    budget = Budget()
    assert [feed(budget, Thresholds(98), battery_pct=pct) for pct in (97, 100)] == ["conserving", "active"]


def test_a_pause_outranks_a_low_battery_without_forgetting_it():
    budget = Budget()
    assert feed(budget, paused=True, battery_pct=20) == "paused"
    assert refusal(budget) == "paused by its owner"
    assert feed(budget, battery_pct=32) == "conserving"


def test_mains_missing_sensors_and_a_busy_cpu_are_no_reason_to_decline():
    budget = Budget()
    assert feed(budget, battery_pct=5, on_mains=True) == "active"
    assert feed(budget, battery_pct=None, temp_c=None, cpu_busy_pct=100) == "active"
    assert (budget.reason, refusal(budget)) == ("", None)


def test_work_may_take_everything_but_the_reserves():
    feed(budget := Budget())
    memory_bytes, disk_bytes = 300 * MIB - MEMORY_RESERVE_BYTES, 1000 * MIB - DISK_RESERVE_BYTES
    assert refusal(budget, memory_bytes, disk_bytes) is None
    assert refusal(budget, memory_bytes + 1, disk_bytes) == (
        "memory has 300 MiB free, and the work needs 269 MiB on top of the node's reserve of 32 MiB"
    )
    assert refusal(budget, memory_bytes, disk_bytes + 1).startswith("disk has 1000 MiB free")


levels = st.integers(0, 100)


@given(st.lists(st.tuples(levels, levels, st.builds(Thresholds, levels, levels), st.booleans())))
def test_whatever_came_before_no_work_is_accepted_past_a_threshold(history):
    budget = Budget()
    for pct, temp_c, thresholds, paused in history:
        feed(budget, thresholds, paused, battery_pct=pct, temp_c=temp_c)
        if paused or pct < thresholds.battery_floor_pct or temp_c > thresholds.temp_ceiling_c:
            assert budget.state != "active" and refusal(budget)
        elif pct >= thresholds.battery_floor_pct + 5 and temp_c <= thresholds.temp_ceiling_c - 5:
            assert budget.state == "active" and refusal(budget) is None


@given(st.floats(20, 40), st.lists(st.floats(-2.4, 2.4)))
def test_a_jittering_gauge_changes_the_state_at_most_once(pct, jitter):
    budget = Budget()
    states = [feed(budget, battery_pct=pct + error) for error in jitter]
    assert states == sorted(states)  # active, then conserving, and never back
