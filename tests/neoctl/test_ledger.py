import csv
import io
from contextlib import closing
from datetime import UTC, datetime

import pytest

from agent_neo.housekeeping.records import ClockSet
from agent_neo.ledger.ledger import Ledger
from agent_neo.ledger.record import Stamp
from agent_neo.metabolism.readings import Reading
from agent_neo.runtime.clock import SystemClock
from agent_neo.runtime.errors import BadInput
from neoctl.moments import moment_ms
from tests.rig import Rig, json_lines

MARCH_MS = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp() * 1000)
HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Two nodes' hourly readings for three days. On the first, b's clock said 1970."""
    with Rig(tmp_path_factory.mktemp("ledger")) as rig:
        rig.add("a", "b")
        a, b = rig.credentials("a"), rig.credentials("b")
        with closing(Ledger(rig.state("b"), b.founder, SystemClock())) as ledger:
            for hour in range(72):
                stamp = Stamp(MARCH_MS + hour * HOUR_MS)
                with ledger.transaction() as transaction:
                    transaction.append(a.key, Reading("=soil", hour), stamps=[stamp])
                    transaction.append(
                        b.key, Reading("air", hour), stamps=[Stamp(hour * HOUR_MS, 7) if hour < 24 else stamp]
                    )
            with ledger.transaction() as transaction:
                transaction.append(b.key, ClockSet(7, MARCH_MS, "host"), ClockSet(7, 5, "step"))
        yield lambda *options, status=0: rig.ctl("ledger", *options, "--state", rig.state("b"), status=status)


def chosen(read, *options):
    rows = json_lines(read("export", "--kind", "sensor", *options).stdout)
    return [(row["author"], row["body"]["value"]) for row in rows]


def test_logs_are_merged_by_corrected_time(read):
    assert [value for _, value in chosen(read)] == sorted([*range(72)] * 2)


def test_one_day_of_one_node_is_found_though_its_clock_was_unset(read):
    options = ("--node", "B", "--since", "2026-03-01", "--until", "2026-03-01")
    assert chosen(read, *options) == [("b", hour) for hour in range(24)]
    assert "2026-03-01T23:00:00Z corrected" in read("show", *options).stdout


def test_times_take_an_offset_and_until_is_not_included(read):
    options = ("--node", "a", "--since", "2026-03-02 02:00+01:00", "--until", "2026-03-02t03:00z")
    assert chosen(read, *options) == [("a", 25), ("a", 26)]


def test_last_counts_only_the_chosen_records(read):
    assert chosen(read, "--node", "b", "--last", "2") == [("b", 70), ("b", 71)]
    assert [row["seq"] for row in json_lines(read("export", "--node", "a", "--last", "3").stdout)] == [
        70,
        71,
        72,
    ]


def test_csv_of_one_kind_has_a_column_for_each_field_and_no_formula(read):
    rows = list(
        csv.DictReader(io.StringIO(read("export", "--kind", "sensor", "--node", "a", "--csv").stdout))
    )
    assert len(rows) == 72
    assert [rows[1][name] for name in ("time", "sensor", "value")] == [
        "2026-03-01T01:00:00.000Z",
        "'=soil",
        "1.0",
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--kind", "clock", "--kind", "sensor.raeding"), "Did you mean sensor.reading?"),
        (("--node", "ownr"), "Did you mean owner?"),
        (("--since", "2026-03-02", "--until", "2026-02-01"), "no record could match"),
    ],
)
def test_filter_that_cannot_match_is_bad_input(read, options, cause):
    assert cause in read("show", *options, status=2).stderr


@pytest.mark.parametrize("text", ["03/04/2026", "2026-13", "1h30", "UTC", "", "2026-02-30", "7 years"])
def test_time_that_is_ambiguous_or_none_is_refused(text):
    with pytest.raises(BadInput, match="such as 2027-03-01"):
        moment_ms(text, "--since")


@pytest.mark.parametrize(
    ("text", "since_h", "until_h"),
    [
        ("today", 0, 24),
        ("Yesterday", -24, 0),
        ("2026-02", -28 * 24, 0),
        ("1h30m", 10.5, 10.5),
        ("2026-03-01 06:30 UTC", 6.5, 6.5),
        ("2026-03-01 utc", 0, 24),
    ],
)
def test_times_as_people_type_them(monkeypatch, text, since_h, until_h):
    monkeypatch.setattr("time.time", lambda: (MARCH_MS + 12 * HOUR_MS) / 1000)
    assert moment_ms(text, "--since") == MARCH_MS + since_h * HOUR_MS
    assert moment_ms(text, "--until", at_end=True) == MARCH_MS + until_h * HOUR_MS


def test_each_kind_counts_up_to_the_last_day_there_is(read):
    rows = json_lines(read("export", "--kind", "sensor", "--kind", "clock", "--until", "9999-12-31").stdout)
    assert {row["kind"] for row in rows} == {"sensor.reading", "clock.set"}
