import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.housekeeping.time_kept import Anchor, KeptTime
from agent_neo.metabolism.costs import Costs
from agent_neo.metabolism.outlook import disk_days, note_disk
from agent_neo.metabolism.ration import Ration
from agent_neo.metabolism.settings import LOCATION, TIMEZONE
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import DISK_RESERVE_BYTES, MIB, SKILLS_REMEMBERED_MAX


def test_spent_ration_returns_only_once_a_quarter_is_repaid():
    ration, spent = Ration(100, 0, owed=10), []
    for now_s in (0, 20, 26, 27):
        ration.update(10, now_s)
        spent.append(ration.is_spent)
    assert spent == [True, True, False, False]


@given(st.lists(st.tuples(st.floats(0, 50), st.floats(0, 3))))
def test_greedy_user_gets_one_period_in_advance_and_one_bite_more(steps):
    ration, now_s, taken = Ration(100, 0), 0, 0
    for wait_s, bite in steps:
        ration.update(10, now_s := now_s + wait_s)
        if not ration.is_spent:
            ration.owed, taken = ration.owed + bite, taken + bite
    assert taken <= 10 + now_s / 10 + 3 + 1e-9


def test_costs_follow_the_latest_inputs_and_are_bounded():
    costs = Costs({})
    costs.learn("cid", "a", 10_000, 10_000, 5)
    costs.learn("cid", "a", 100, 300, 7)
    assert (costs.of("cid").cpu_s, costs.of("cid").peak_bytes, costs.of("cid").inputs) == (2, 7, 10_100)
    for number in range(SKILLS_REMEMBERED_MAX):
        costs.learn(str(number), "b", 1, 1, 1)
    assert costs.of("cid").inputs == 0


def test_disk_days_average_over_bursts_and_ignore_a_cleared_card():
    samples, free_bytes = [], 5000 * MIB
    for hour in range(73):
        free_bytes += {6: -100 * MIB}.get(hour % 24, 0) + (hour == 40) * 2000 * MIB
        note_disk(samples, hour * 3600, free_bytes)
        assert (disk_days(samples, free_bytes) is None) == (hour < 24)
    assert disk_days(samples, DISK_RESERVE_BYTES + 1000 * MIB) == pytest.approx(10)


@pytest.mark.parametrize(
    ("set_at_s", "passed_s", "expected"),
    [
        (5000, 3650, KeptTime(1_800_003_650_000, 1375)),
        (5000, -4000, KeptTime(1_800_000_000_000, None)),  # it lost power
        (5000, 90_000, KeptTime(1_800_003_600_000, None)),  # it may have, and counted on
        (1_800_003_600, 90_000, KeptTime(1_800_090_000_000, 10_010)),  # it holds the true local time
    ],
)
def test_time_after_a_halt_is_believed_only_from_a_clock_that_ran_throughout(set_at_s, passed_s, expected):
    anchor = Anchor(set_at_s, KeptTime(1_800_000_000_000, 10), alarm_in_s=3600)
    assert anchor.at(set_at_s + passed_s) == expected


@pytest.mark.parametrize("text", ["55.3,-160.5", "55.3 -160.5", "55.3°N, 160.5°W", "+55.3; \u2212160.5"])
def test_a_location_may_be_spelled_in_many_ways(text):
    assert LOCATION.parse(text) == (55.3, -160.5)


@pytest.mark.parametrize(
    ("setting", "text"),
    [(LOCATION, "-160.5,55.3"), (LOCATION, "55,3 -160,5"), (LOCATION, "-5S 3E"), (TIMEZONE, "../etc/passwd")],
)
def test_a_place_that_cannot_be_is_refused(setting, text):
    with pytest.raises(BadInput, match="it takes a"):
        setting.checked(text)
