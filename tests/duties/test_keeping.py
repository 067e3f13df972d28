"""A node keeps its duties through halts, holds, hangs and wrong clocks, and accounts for all their time."""

import asyncio
import random
import shutil
from types import SimpleNamespace

import pytest

from agent_neo.hardware.machine import Exit
from agent_neo.metabolism.duties.account import WRONG_CLOCK
from agent_neo.metabolism.duties.runner import DISK_FULL
from agent_neo.metabolism.duties.shift import NO_FILES
from agent_neo.runtime.limits import MIB
from neoctl.duty_coverage import NOT_HEARD
from tests.duties.survey import DAY, HOUR, MINUTE, Survey, at, cron, true_s, until, window
from tests.mesh.network import virtually


async def hang():
    await asyncio.Event().wait()


async def fail():
    return Exit(1, "starting\narecord: no such device\n")


async def succeed():
    await asyncio.sleep(0.01)


async def surveying(timing, program=None, **options):
    survey = Survey()
    survey["a"].program = program or survey["a"].program
    await survey.add(timing, **options)
    return survey, survey["a"]


async def restart(node):
    await node.member.stop()
    node.member.start()


@virtually
async def test_a_window_is_filled_with_clips_for_a_few_pages_of_journal():
    survey, node = await surveying(window("08:10-09:10"))
    await until("08:40")
    assert node.duties.is_busy
    await until("09:20")
    assert len(node.starts) == 240
    assert node.starts[0][1] == {
        "NEO_DUTY": "listen", "NEO_NODE": "a", "NEO_STARTED": "20270115T081000Z", "NEO_SECONDS_LEFT": "3600"
    }  # fmt: skip
    assert survey.coverage() == [("covered", None, 60)]
    assert len(node.records("duty.state")) < 20
    assert (node.running, node.duties.is_busy, node.report.stall) == (0, False, "")
    assert [need.start_s for need in node.duties.needs(at("08:00"), at("09:00", day=1))] == [
        at("08:10", day=1)
    ]


@virtually
async def test_a_command_that_lasts_is_stopped_at_the_end_of_its_window_and_has_not_failed():
    survey, node = await surveying(window("08:10-08:30"), hang)
    await until("08:31")
    assert (len(node.starts), node.running, node.report.stall) == (1, 0, "")
    assert node.report.last_ok_ms / 1000 == pytest.approx(at("08:30"), abs=1)
    assert survey.coverage() == [("covered", None, 20)]


@virtually
async def test_a_command_that_exits_at_once_is_paced():
    _, node = await surveying(window("08:01-08:03"), succeed)
    await until("08:04")
    assert 110 <= len(node.starts) <= 120


@virtually
async def test_a_failing_command_backs_off_and_is_stalled_until_it_recovers_across_a_halt():
    survey, node = await surveying(window("08:10-08:30", "09:00-09:10"), fail)
    await until("08:35")
    await restart(node)
    reason = "it exited with status 1 (arecord: no such device)"
    assert len(node.starts) < 30
    assert node.report.stall == f"it keeps failing: {reason}"
    node.program = node.record
    await until("09:15")
    assert node.report.stall == ""
    assert survey.coverage() == [("missed", reason, 20), ("covered", None, 10)]


@virtually
async def test_a_recorder_that_falls_silent_is_stalled_started_again_and_not_counted():
    survey, node = await surveying(window("08:10-09:10"), silence_s=600)
    await until("08:30")
    node.program = hang
    await until("08:45")
    assert node.report.stall == NO_FILES
    node.program = node.record
    await until("09:15")
    assert node.report.stall == ""
    before, gap, after = survey.periods()
    assert (before.state, gap.reason, after.state) == ("covered", NO_FILES, "covered")
    assert gap.start_s <= at("08:32")
    assert gap.due_s == pytest.approx(20 * MINUTE, abs=2 * MINUTE)


@virtually
async def test_a_held_duty_is_stopped_and_its_gap_has_the_reason():
    survey, node = await surveying(window("08:10-08:40"))
    await until("08:20")
    node.set_hold("it was paused")
    await asyncio.sleep(0.5)
    assert (node.running, node.duties.is_busy) == (0, False)
    await until("08:25")
    node.set_hold(None)
    await until("08:45")
    assert survey.coverage() == [("covered", None, 10), ("missed", "it was paused", 5), ("covered", None, 15)]


@virtually
async def test_a_duty_stops_short_of_the_ledgers_reserve(monkeypatch):
    disk = SimpleNamespace(free=1000 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    survey, node = await surveying(window("08:10-08:40"), hang)
    for clock, free_mib, running in (("08:20", 190, 0), ("08:25", 200, 0), ("08:30", 300, 1)):
        await until(clock)
        disk.free = free_mib * MIB
        await asyncio.sleep(31 if running else 3)
        assert (node.running, node.report.stall) == (running, "" if running else DISK_FULL)
    await until("08:45")
    assert [reason for _, reason, _ in survey.coverage()] == [None, DISK_FULL, None]


@virtually
async def test_time_that_has_not_been_heard_of_is_neither_missed_nor_covered():
    survey, _ = await surveying(window("08:10-08:30"))
    await until("08:35")
    assert survey.coverage(now_s=at("12:00", day=2)) == [("covered", None, 20), ("unheard", NOT_HEARD, 40)]


@virtually
async def test_p5_two_days_without_power_are_one_gap_and_nothing_is_replayed():
    survey, node = await surveying(cron("*/5 * * * *"), succeed)
    await until("08:12")
    await node.member.lose_power()
    await until("08:12", day=2)
    node.member.start()
    await until("08:19", day=2)
    assert len(node.starts) == 3 + 2  # the slot in which it started, and the next
    assert [gap["reason"] for gap in node.records("duty.gap")] == ["it had no power"]
    assert [(one.state, one.slots) for one in survey.periods()] == [
        ("covered", 3),
        ("missed", 575),
        ("covered", 2),
    ]


@virtually
async def test_p6_a_hung_duty_is_stopped_at_its_limit_and_runs_at_its_next_slot():
    survey, node = await surveying(cron("5,35 * * * *", 120), hang)
    await until("08:06")
    assert (node.running, node.report.stall) == (1, "")
    await until("08:08")
    await restart(node)
    reason = "it was stopped at its time limit of 120 s"
    assert (node.running, node.report.stall, node.report.last_ok_ms) == (0, reason, None)
    node.program = succeed
    await until("08:40")
    assert node.report.stall == ""
    assert node.report.last_ok_ms / 1000 == pytest.approx(at("08:35"), abs=1)
    assert survey.coverage() == [("missed", reason, 2), ("covered", None, 2)]


@virtually
async def test_a_finished_slot_is_not_run_again_after_a_power_cut_within_it():
    _, node = await surveying(cron("5 * * * *"), succeed)
    await until("08:06")
    await node.member.lose_power()
    node.member.start()
    await until("08:15")
    assert len(node.starts) == 1


@virtually
async def test_l7_a_clock_that_starts_behind_repeats_nothing():
    _, node = await surveying(cron("*/10 * * * *", 60), succeed)
    await until("08:55")
    await node.member.stop()
    node.set_clock(-40 * MINUTE, is_set=False)
    node.member.start()
    await until("09:45")
    assert [env["NEO_STARTED"][9:13] for _, env in node.starts] == [f"08{m}0" for m in range(6)] + ["0900"]


@virtually
async def test_l7_a_jump_of_three_hours_trips_no_time_limit():
    async def slow():
        await asyncio.sleep(200)

    survey, node = await surveying(cron("0 * * * *"), slow)
    await until("08:30")
    await node.member.stop()
    await until("12:00")
    node.set_clock(-3 * HOUR, is_set=False)
    node.member.start()
    await until("12:01")
    node.set_clock(0, is_set=True)
    await until("12:30")
    assert node.report.stall == ""
    assert survey.coverage() == [
        ("covered", None, 5),
        ("missed", "it had no power", 15),
        ("covered", None, 5),
    ]


@virtually
async def test_p2_duties_run_in_the_year_2000_and_their_times_are_corrected_later():
    survey, node = await surveying(window("08:10-09:00"))
    await until("09:05")
    await node.member.lose_power()
    await until("08:00", day=7)
    node.set_clock(-9876 * DAY - 20 * MINUTE, is_set=False)
    node.member.start()
    await until("09:30", day=7)
    assert node.starts[-1][1]["NEO_STARTED"].startswith("2000")
    node.set_clock(0, is_set=True)
    await asyncio.sleep(5)
    assert survey.coverage() == [
        ("covered", None, 50),
        ("missed", "it had no power", 6 * 50),
        ("missed", WRONG_CLOCK, 20),
        ("covered", None, 30),
    ]
    assert survey.periods()[-1].clock == "corrected"


@pytest.mark.parametrize("seed", range(6))
@virtually
async def test_whatever_happens_every_second_is_accounted_for_and_none_is_overstated(seed):
    chance, recorded_s = random.Random(seed), 0.0

    async def record():
        nonlocal recorded_s
        began_s = true_s()
        try:
            await node.record()
        finally:
            recorded_s += true_s() - began_s

    survey, node = await surveying(window("08:05-08:50", "09:00-09:45"), record)
    cuts = 0
    while true_s() < at("09:45"):
        await asyncio.sleep(chance.uniform(0, 900))
        event, length_s = chance.choice(["cut", "halt", "hold", "fail"]), chance.uniform(0, 400)
        cuts += event == "cut"
        if event in ("cut", "halt"):
            await (node.member.lose_power() if event == "cut" else node.member.stop())
        node.program = fail if event == "fail" else record
        node.set_hold("held" if event == "hold" else None)
        await asyncio.sleep(length_s)
        node.program = record
        node.set_hold(None)
        if not node.member.is_up:
            node.member.start()
    await asyncio.sleep(60)
    found = survey.periods()
    covered_s = sum(one.due_s for one in found if one.state == "covered")
    assert sum(one.due_s for one in found) == pytest.approx(90 * MINUTE, abs=5)
    assert {one.state for one in found} <= {"covered", "missed"}
    assert recorded_s - cuts * 330 - 5 <= covered_s <= recorded_s + 5
