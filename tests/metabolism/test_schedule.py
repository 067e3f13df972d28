from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from astral import Observer, sun
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.metabolism.schedule import DAY_S, Site, parse_cron, parse_length_s, parse_window
from agent_neo.runtime.errors import BadInput

LONDON = Site(ZoneInfo("Europe/London"), (51.5, -0.13))
TROMSO = Site(ZoneInfo("Europe/Oslo"), (69.65, 18.96))
SAMOA = Site(ZoneInfo("Pacific/Apia"), (-13.8, -171.8))  # a day ahead of its longitude


def starting_on(day, schedule, site=LONDON):
    midnight = datetime.fromisoformat(day).replace(tzinfo=site.zone)
    first_s, last_s = midnight.timestamp(), (midnight + timedelta(1)).timestamp()
    return [slot for slot in schedule.slots(site, first_s, last_s) if slot.start_s >= first_s]


def shown(day, schedule, site=LONDON):
    return [
        (f"{datetime.fromtimestamp(start_s, site.zone):%H:%M}", round((end_s - start_s) / 60))
        for start_s, end_s in starting_on(day, schedule, site)
    ]


@pytest.mark.parametrize(
    "text", ["06:00-08:00", "6:00 - 8:00", "06.00\u201308.00", "06:00..08:00", "06:00 to 08:00", "6:00/2H"]
)
def test_a_window_may_be_spelled_in_many_ways(text):
    assert shown("2027-01-06", parse_window(text)) == [("06:00", 120)]


def test_a_window_may_cross_midnight_or_fill_the_day():
    assert shown("2027-01-06", parse_window("22:00-02:00")) == [("22:00", 240)]
    assert shown("2027-01-06", parse_window("00:00-24:00")) == [("00:00", 1440)]
    assert shown("2027-03-28", parse_window("00:00-24:00")) == [("00:00", 1380)]


@pytest.mark.parametrize("site", [LONDON, SAMOA])
@pytest.mark.parametrize("day", ["2027-01-06", "2027-03-21", "2027-06-21"])
def test_the_sun_is_where_astral_has_it(site, day):
    ((start_s, end_s),) = starting_on(day, parse_window("sunrise-30m..sunset+1h"), site)
    rise, fall = sun.daylight(Observer(*site.place), date.fromisoformat(day), site.zone)
    assert start_s == pytest.approx(rise.timestamp() - 1800, abs=60)
    assert end_s == pytest.approx(fall.timestamp() + 3600, abs=60)


def test_a_polar_night_has_its_dawn_at_noon_and_no_daylight():
    assert shown("2026-12-21", parse_window("sunrise-1h/2h"), TROMSO) == [("10:41", 120)]
    assert shown("2026-12-21", parse_window("sunrise..sunset"), TROMSO) == []
    assert shown("2026-12-21", parse_window("sunset..sunrise"), TROMSO) == [("11:41", 1440)]


def test_a_window_from_the_clock_to_the_sun_is_empty_once_the_sun_comes_first():
    assert shown("2027-01-06", parse_window("07:00..sunrise")) == [("07:00", 65)]
    assert shown("2027-06-21", parse_window("07:00..sunrise")) == []
    assert shown("2027-01-06", parse_window("22:00..sunrise")) == [("22:00", 604)]


def test_without_a_place_the_sun_gives_no_slots():
    assert parse_window("sunrise/1h").needs_place
    assert shown("2027-01-06", parse_window("sunrise/1h"), Site(UTC)) == []


def test_a_daily_cron_line_runs_once_when_the_clocks_change():
    nightly = parse_cron("30 1 * * *", 300)
    assert shown("2027-03-28", nightly) == [("02:00", 5)]
    assert shown("2027-10-31", nightly) == [("01:30", 5)]


def test_a_cron_slot_ends_when_the_next_begins():
    assert shown("2027-01-06", parse_cron("0,10 6 * * *", 900)) == [("06:00", 10), ("06:10", 15)]


@given(
    st.sampled_from(["sunset..sunrise", "sunrise-12h/24h", "23:00-01:30", "noon..02:00", "15 */5 * * *"]),
    st.sampled_from([LONDON, TROMSO, SAMOA]),
    st.integers(0, 2**32),
    st.integers(1, 3 * DAY_S),
)
def test_slots_never_overlap_and_do_not_depend_on_when_one_asks(text, site, from_s, span_s):
    schedule = parse_cron(text, 7200) if "*" in text else parse_window(text)
    wider = list(schedule.slots(site, from_s - 5 * DAY_S, from_s + 5 * DAY_S))
    assert all(one.start_s < one.end_s <= other.start_s for one, other in pairwise(wider))
    touching = [slot for slot in wider if slot.end_s > from_s and slot.start_s < from_s + span_s]
    assert list(schedule.slots(site, from_s, from_s + span_s)) == touching


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_window, "25:00-26:00", "no time of day 25:00"),
        (parse_window, "06:00-06:00", "ends as it starts"),
        (parse_window, "dawn", "not a window"),
        (parse_window, "sunrise/25h", "at most 24h"),
        (parse_window, "sunrise+13h/1h", "more than 12 hours"),
        (parse_length_s, "15", "not a length"),
        (lambda line: parse_cron(line, 60), "61 * * * *", "bad minute"),
        (lambda line: parse_cron(line, 60), "* * *", "wrong number of fields"),
    ],
)
def test_a_mistake_is_named(parse, text, cause):
    with pytest.raises(BadInput, match=cause):
        parse(text)
