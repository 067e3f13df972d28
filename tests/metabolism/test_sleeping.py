import asyncio

import pytest

from agent_neo.feature import Feature
from agent_neo.hardware.wall_clock import ClockReading
from agent_neo.housekeeping.records import ClockSet
from agent_neo.ledger.settings import PAUSED
from agent_neo.metabolism.duties.records import DutyGap
from agent_neo.metabolism.halting import Halted
from agent_neo.metabolism.notebook import recall
from agent_neo.metabolism.settings import BUTTON_PAUSE_MIN, MEET, SLEEP
from neoctl.absence import absence_of
from neoctl.clocks import Clocks
from neoctl.sim.members import START_MS
from neoctl.sim.survey import true_time_s
from tests.mesh.network import virtually
from tests.metabolism.outposts import HOUR_S, Field, at_s, until


@virtually
async def test_node_is_up_for_each_window_and_the_meeting_and_halted_between():
    field = Field()
    await field.add_duty("09:00-10:00", "16:00-17:00")
    seen = {}
    for clock in ("08:30", "09:30", "11:00", "12:02", "14:00", "16:30", "23:00"):
        await until(clock)
        seen[clock] = field.is_up()
    assert [clock for clock, is_up in seen.items() if is_up] == ["09:30", "12:02", "16:30"]
    await until("12:02", day=1)
    assert field.runs() == [(540, 600), (960, 1020), (1980, 2040)]
    assert {halt.reason for halt in field.journal(Halted)} == {"asleep between duties"}
    assert (field.journal(DutyGap), field.a.faults) == ([], set())


@virtually
async def test_time_is_kept_across_halts_within_its_stated_bound():
    field = Field()
    await field.add_duty("09:00-10:00")
    await until("09:30", day=5)
    clock = field.report().clock
    assert (clock.source, field.a.boots > 10) == ("rtc", True)
    assert abs(field.a.member.services.time_s() - true_time_s()) * 1000 <= clock.error_ms < 90_000


@virtually
async def test_node_stays_up_with_no_duties_or_with_sleep_off_but_not_on_a_low_battery():
    field = Field()
    await until("09:00")
    assert field.a.metabolism.sleeping.awake_because == "it has no duties"
    await field.network.configure("a", "a", SLEEP, "false")
    await field.add_duty("20:00-21:00")
    await until("11:00")
    assert (field.a.boots, field.is_up(), field.report().state) == (1, True, "active")
    field.board.pct = 4
    await asyncio.sleep(120)
    assert not field.is_up()


@virtually
async def test_p1_no_halt_on_an_alarm_that_a_slow_card_has_brought_too_close():
    field = Field()
    await field.add_duty("09:00-09:10", "09:16-09:30")
    await until("09:05")
    honest = field.board.clock_s

    async def slow():
        await asyncio.sleep(330)  # between arming and halting, so the alarm rings while it is still up
        return await honest()

    field.board.clock_s = slow
    await until("09:17")
    assert (field.is_up(), field.a.boots, len(field.board.commands)) == (True, 2, 2)


@virtually
async def test_p2_after_a_flat_battery_the_time_is_untrusted_duties_go_on_and_one_record_corrects_them():
    field = Field(links=("ab", "bc"))
    await field.add_duty("09:00-10:00")
    await until("11:00")
    field.board.pct = 0
    await until("15:00", day=3)
    field.board.pct, field.sun_w = 45, 0.15
    await asyncio.sleep(600)
    assert field.is_up() and not field.report().is_clock_set
    assert field.a.metabolism.sleeping.awake_because == "it is waiting to be told the time"

    await asyncio.sleep(48 * HOUR_S)
    assert len(field.runs()) == 3 and field.a.boots > 4
    while not field.is_up():
        await asyncio.sleep(10)
    host = await field.network.visit("a")
    await Clocks(host, lambda: ClockReading(round(true_time_s() * 1000), True)).tell()
    assert field.report().is_clock_set
    (correction,) = field.journal(ClockSet)
    assert correction.offset_ms / 1000 == pytest.approx(at_s("15:00", 3) - at_s("10:00"), abs=180)


@virtually
async def test_p3_dim_morning_after_a_low_halt_costs_a_handful_of_boots():
    field = Field()
    await field.add_duty("00:00-24:00")
    await until("08:30")
    field.board.pct = 12
    await until("06:00", day=1)
    boots, field.sun_w = field.a.boots, 0.3
    await until("18:00", day=1)
    assert 1 <= field.a.boots - boots <= 4 and (field.a.brownouts, len(field.board.commands)) == (0, 1)
    field.sun_w = 3
    while len(field.board.commands) == 1:
        await asyncio.sleep(600)
        assert asyncio.get_running_loop().time() < at_s("12:30", day=2)
    assert any("low battery" in gap.reason for gap in field.journal(DutyGap))


@virtually
async def test_p4_node_whose_alarm_cannot_be_confirmed_stays_up_at_least_load_and_says_so():
    field = Field()
    field.board.rtc_failure = "The alarm read back wrong."
    await field.add_duty("09:00-10:00")
    await until("11:00")
    report = field.report()
    assert (field.a.boots, report.state, report.reason) == (1, "conserving", "it cannot halt")
    assert "read back wrong" in report.faults[0] and field.runs() == [(540, 600)]
    field.board.rtc_failure = None
    await asyncio.sleep(180)
    assert not field.is_up()


@virtually
async def test_pause_postpones_a_planned_halt_but_not_a_low_battery_one():
    field = Field()
    await field.add_duty("09:00-10:00")
    await field.network.configure("a", "a", PAUSED, "true")
    await until("11:00")
    assert (field.a.boots, field.is_up(), field.runs()) == (1, True, [])
    assert "paused by its owner" in field.journal(DutyGap)[0].reason
    field.board.pct = 4
    await asyncio.sleep(120)
    assert not field.is_up()


@virtually
async def test_no_halt_cuts_an_update_short():
    field, updating = Field(), [True]
    await field.add_duty("20:00-21:00")
    field.a.member.services.plug_in(Feature(must_finish=lambda: bool(updating)))
    field.board.pct = 4
    await asyncio.sleep(600)
    assert field.is_up()
    updating.clear()
    await asyncio.sleep(5)
    assert not field.is_up()


@pytest.mark.parametrize("minutes", ["60", "0"])
@virtually
async def test_button_pause_survives_a_reboot_and_ends_by_itself_unless_told_not_to(minutes):
    field = Field()
    await asyncio.sleep(1)
    await field.network.configure("a", "a", BUTTON_PAUSE_MIN, minutes)
    field.a.metabolism.pausing.toggle()
    await until("08:30")
    await field.board.arm(60)
    await field.board.halt()
    await until("08:59")
    assert (field.a.boots, field.report().reason) == (2, "paused by its button")
    await until("09:02")
    assert field.report().state == ("active" if minutes == "60" else "paused")


@virtually
async def test_long_press_stops_the_duty_and_halts_for_at_least_an_hour():
    field = Field()
    await field.add_duty("08:00-11:00")
    await until("09:00")
    field.a.metabolism.sleeping.halt_by_button()
    await asyncio.sleep(5)
    assert (field.is_up(), field.board.led, field.runs()[0][1]) == (False, "halting", 540)
    await until("09:59")
    assert not field.is_up()
    await until("10:05")
    assert field.is_up() and "halted by its button" in field.journal(DutyGap)[-1].reason


@virtually
async def test_neighbours_with_different_duties_meet_and_remember_each_other_through_their_halts():
    field = Field(solar="ab")
    await field.add_duty("09:00-10:00")
    await until("09:30")
    await field.network.configure("a", "a", MEET, "12:00-12:05,20:00-20:30")
    await until("20:10")
    assert not field.is_up("b")
    now_ms = START_MS + 1000 * at_s("20:10")
    absence = absence_of(field.report("b"), now_ms)
    assert absence.is_planned and absence.until_ms > now_ms
    assert not absence_of(field.report("b"), START_MS + 1000 * at_s("12:15", 1)).is_planned


@virtually
async def test_node_tells_a_steady_neighbour_when_it_will_return_and_is_overdue_soon_after():
    field = Field()
    field.network.members["b"].start()
    await field.add_duty("09:00-10:00")
    await until("10:30")
    report = field.report("a", at="b")
    assert report.rhythm.until_ms == pytest.approx(START_MS + 1000 * (at_s("12:00") - 45), abs=20_000)
    assert absence_of(report, START_MS + 1000 * at_s("12:02")).is_planned
    assert not absence_of(report, START_MS + 1000 * at_s("12:06")).is_planned


@virtually
async def test_host_keeps_a_node_awake_but_not_for_ever():
    field = Field()
    await field.add_duty("09:00-10:00")
    await until("09:59")
    await field.network.visit("a")
    await until("10:08")
    assert field.a.metabolism.sleeping.awake_because == "a host is visiting"
    await until("10:12")
    assert not field.is_up()


@virtually
async def test_crash_is_not_blamed_on_the_halt_before_it():
    field = Field()
    field.board.can_wake = False
    await field.add_duty("08:00-11:00")
    await until("08:30")
    for down in (field.a.member.stop, field.a.member.lose_power):
        await down()
        await asyncio.sleep(600)
        field.a._past = await recall(field.a.member.credentials.folder, field.board)
        field.a.member.start()
        await asyncio.sleep(600)
    reasons = [gap.reason for gap in field.journal(DutyGap)]
    assert reasons[-2] == "the node was stopped" and "lost power or crashed" in reasons[-1]


@virtually
async def test_alarm_fault_clears_even_if_no_halt_comes():
    field = Field()
    field.board.rtc_failure = "It does not answer."
    await field.add_duty("09:00-18:00")
    await until("09:10")
    assert field.report().reason == "it cannot halt"
    field.board.rtc_failure = None
    await asyncio.sleep(130)
    assert (field.report().faults, field.a.boots) == ((), 1)


@virtually
async def test_long_press_does_not_halt_on_an_alarm_that_failed():
    field = Field()
    await asyncio.sleep(1)
    field.board.rtc_failure = "It does not answer."
    field.a.metabolism.sleeping.halt_by_button()
    await asyncio.sleep(70)
    assert (field.is_up(), field.board.led) == (True, "conserving")


@pytest.mark.parametrize("pct", [8, 60])
@virtually
async def test_node_whose_gauge_dies_counts_down_and_keeps_a_part_of_its_duty(pct):
    field = Field(sun_w=0.15)
    await field.add_duty("09:00-15:00")
    field.board.pct = pct
    await asyncio.sleep(61)
    field.board.is_gauge_lost = True
    await until("08:00", day=1)
    assert bool(field.board.commands) == (pct == 60)
    await until("08:00", day=12)
    assert field.a.brownouts == 0 and len(field.board.commands) >= 4


@virtually
async def test_person_who_starts_a_low_node_has_two_minutes_to_mend_it():
    field = Field()
    await field.add_duty("08:00-11:00")
    await until("08:10")
    field.board.pct = 4
    await until("08:20")
    await field.board.arm(0)
    await until("08:23")
    assert field.is_up() and field.report().reason.endswith("its duties are stopped too")
    await until("08:25")
    assert not field.is_up()
