"""Rollouts among simulated nodes, with the host gone."""

import asyncio
import shutil
from itertools import pairwise

import pytest

from agent_neo.ledger.membership import Enrolled
from agent_neo.metabolism.report import Rhythm
from agent_neo.proposals.queue import Decided
from agent_neo.update.rollouts import SILENT
from agent_neo.update.slots import Setback
from tests.mesh.network import did, grid, key
from tests.update.orchard import Orchard, in_an_orchard

HOUR_S = 3600
CHAIN = list(pairwise("abcde"))
TRIANGLE = ["ab", "bc", "ac"]


async def hours(count):
    await asyncio.sleep(count * HOUR_S)


@in_an_orchard
async def test_a_good_release_spreads_wave_by_wave():
    orchard = await Orchard.running(CHAIN)
    await orchard.roll_out("2", canaries="c")
    await hours(0.9)
    assert orchard.running_by_version() == {"2": "c", "1": "abde"}
    await hours(0.9)
    assert orchard.running_by_version() == {"2": "abcd", "1": "e"}
    await hours(1.5)
    assert (orchard.running_by_version(), orchard.state) == ({"2": "abcde"}, "done")
    assert all(node.ran == ["1", "2"] and not node.slots.read().trial for node in orchard.nodes.values())
    verdict = orchard.rollout.verdicts[did("c")]
    assert verdict.before.duties["listen"][1] > 0 and verdict.after.duties["listen"][1] >= 11


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ("crashes", "it crashed"),  # U8
        ("errs", "3 errors, where the old release had 0"),
        ("leaks", "200 MiB of memory, up from 50"),
        ("spawns", "other processes kept 300 MiB of memory, up from 9"),
        ("spins", "50.0% of a core, up from 0.2%"),
        ("skips duties", "0% of the duty listen, down from 100%"),
    ],
)
@in_an_orchard
async def test_a_bad_release_never_gets_past_the_canary(flaw, reason):
    orchard = await Orchard.running(TRIANGLE)
    await orchard.roll_out(f"2 {flaw}", canaries="b")
    await hours(2.5)
    assert (orchard.state, orchard.ever_ran("2"), orchard["b"].ran) == ("reverted", "b", ["1", "2", "1"])
    assert reason in orchard.failures()["b"]
    assert "It fell back from 2+" in orchard["b"].says


@in_an_orchard
async def test_u7_a_sleeping_canary_is_waited_for_and_a_silent_one_is_named():
    orchard = await Orchard.running(["ab", "ac", "ad"])
    await orchard.roll_out("2", canaries="bcd")
    await hours(0.5)
    sleeper = orchard["c"]
    sleeper.rhythm = Rhythm("asleep", until_ms=sleeper.member.clock.wall_ms() + 10 * HOUR_S * 1000)
    sleeper.member.report()
    await asyncio.sleep(5)
    await sleeper.stop()
    await hours(9)
    assert (orchard.state, orchard.failures(), orchard["a"].runs) == ("running", {}, "1")
    await hours(2.1)  # it has now overslept by more than the hour allowed
    assert (orchard.state, orchard.failures()) == ("reverted", {"c": SILENT})
    assert [orchard[name].runs for name in "abd"] == ["1", "1", "1"]


@in_an_orchard
async def test_u7_a_canary_that_never_comes_back_stops_the_rollout():
    orchard = await Orchard.running(TRIANGLE)
    await orchard.roll_out("2 bricks", canaries="b")
    await hours(0.9)
    assert orchard.state == "running"
    await hours(0.3)
    assert (orchard.failures(), orchard.ever_ran("2")) == ({"b": SILENT}, "b")


@pytest.mark.parametrize(("off_hours", "state"), [(0.9, "running"), (5, "reverted")])
@in_an_orchard
async def test_time_lying_dead_is_no_soak_and_coming_back_late_does_not_restart_the_rollout(off_hours, state):
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2", canaries="b")
    await hours(0.2)
    await orchard["b"].stop()
    await hours(off_hours)
    mend = orchard.network.wall(*["ab"] * (state == "reverted"))
    orchard["b"].start()
    await hours(0.5 if state == "running" else 2)
    mend()
    await hours(0.1)
    assert (orchard.state, orchard.ever_ran("2")) == (state, "b")


@in_an_orchard
async def test_a_witness_that_has_lost_its_own_links_accuses_nobody():
    orchard = await Orchard.running(TRIANGLE)
    await orchard.roll_out("2", soak_s=4 * HOUR_S)
    await hours(0.1)
    mend = orchard.network.wall("ac", "bc")
    await hours(2)
    mend()
    await hours(0.5)
    assert (orchard.state, orchard["a"].ran) == ("running", ["1", "2"])


@in_an_orchard
async def test_a_canary_that_falls_back_after_its_verdict_stops_the_rollout():
    orchard = await Orchard.running(["ab"])
    orchard["b"].lacks = "it is too hot"
    await orchard.roll_out("2", soak_s=60)
    await hours(0.3)
    await orchard["a"].stop()
    orchard["a"].slots.change(lambda boot: boot.rolled_back(Setback(boot.active, "2", "it kept crashing")))
    orchard["a"].start()
    await hours(0.1)
    assert (orchard.state, orchard.failures()) == ("reverted", {"a": "it kept crashing"})


@in_an_orchard
async def test_after_a_failed_rollout_a_node_on_its_base_catches_up_with_the_last_good_one():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2", soak_s=60)
    await hours(0.3)
    await orchard.roll_out("3 crashes", bases=["2"])
    await hours(0.1)
    await orchard["b"].stop()
    shutil.rmtree(orchard["b"].slots.folder)  # as after a restore
    orchard["b"].start()
    await hours(0.5)
    assert (orchard["b"].ran, orchard["b"].slots.read().trial) == (["1", "2", "base", "2"], None)
    assert orchard["a"].ran == ["1", "2", "3", "2"] and "fell back from 3+" in orchard["a"].says


@in_an_orchard
async def test_a_second_rollout_does_not_take_the_firsts_patch_for_its_own():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2", soak_s=60)
    await hours(0.3)
    reasons, node = set(), orchard["b"]
    node.member.services.mesh.watchers.append(lambda: reasons.add(node.says))
    await orchard.roll_out("3", canaries="b", bases=["2"])
    await hours(0.1)
    assert node.runs == "3" and not any("block" in reason for reason in reasons)


@in_an_orchard
async def test_a_sleeper_that_wakes_on_time_gives_its_verdict():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2", canaries="b")
    await hours(0.5)
    orchard["b"].rhythm = Rhythm("asleep", until_ms=orchard["b"].member.clock.wall_ms() + 5 * HOUR_S * 1000)
    orchard["b"].member.report()
    await asyncio.sleep(5)
    await orchard["b"].stop()
    await hours(5)
    orchard["b"].start()
    await hours(1.5)
    assert orchard.state == "done"


@in_an_orchard
async def test_a_canary_that_has_not_begun_holds_all_back_but_a_later_node_does_not():
    orchard = await Orchard.running([f"a{name}" for name in "bcdef"])
    orchard["b"].lacks = orchard["c"].lacks = "its battery must reach 40%"
    await orchard.roll_out("2", canaries="b")
    await hours(3)
    assert (orchard.ever_ran("2"), orchard.state) == ("", "running")
    assert "its battery must reach 40%" in orchard["b"].says
    orchard["b"].lacks = None
    await hours(3.5)
    assert (orchard.running_by_version(), orchard.state) == ({"2": "abdef", "1": "c"}, "running")


@in_an_orchard
async def test_no_restart_cuts_into_a_duty():
    orchard = await Orchard.running(["ab"])
    node = orchard["a"]
    node.duty = "dawn"
    await orchard.roll_out("2")
    await hours(1)
    assert (node.ran, node.member.services.must_finish()) == (["1"], False)
    assert "the duty dawn" in node.says
    node.duty = None
    assert node.member.services.must_finish()  # or a sleeper would halt first
    await asyncio.sleep(120)
    assert (node.runs, node.member.services.must_finish()) == ("2", True)
    node.is_in_danger = True
    assert not node.member.services.must_finish()


@pytest.mark.parametrize(("reverts", "running"), [(True, {"1": "abc"}), (False, {"2": "a", "1": "bc"})])
@in_an_orchard
async def test_halting_sends_nodes_back_unless_told_to_keep(reverts, running):
    orchard = await Orchard.running(TRIANGLE)
    orchard["b"].lacks = orchard["c"].lacks = "it is too hot"
    await orchard.roll_out("2")
    await hours(1.2)
    await orchard.halt(reverts)
    orchard["b"].lacks = orchard["c"].lacks = None
    await hours(1)
    assert orchard.running_by_version() == running


@in_an_orchard
async def test_a_bad_later_wave_reverts_the_canary_too():
    orchard = await Orchard.running(TRIANGLE)
    await orchard.roll_out("2")
    await hours(1.2)
    orchard["c"].flaw = "leaks"
    await hours(0.5)
    assert (orchard.state, orchard.running_by_version()) == ("reverted", {"1": "abc"})


@in_an_orchard
async def test_a_fix_follows_a_release_that_is_still_on_trial():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2")
    await hours(0.3)
    await orchard.roll_out("3")
    await hours(2.5)
    assert (orchard["a"].ran, orchard["b"].ran) == (["1", "2", "1", "3"], ["1", "3"])


@in_an_orchard
async def test_a_rollout_that_is_started_again_takes_over_its_canary():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2")
    await hours(0.3)
    await orchard.roll_out(orchard.releases["2"])
    await hours(0.3)
    assert orchard.running_by_version() == {"2": "a", "1": "b"}  # its soak is not cut short
    await orchard.halt()
    await hours(0.1)
    assert orchard["a"].ran == ["1", "2", "1"]


@in_an_orchard
async def test_unsigned_and_older_releases_are_refused():
    orchard = await Orchard.running(["ab"])
    await orchard.roll_out("2", soak_s=60)
    await hours(0.2)
    await orchard.roll_out(orchard.build("3"), bases=["2"])
    await hours(0.2)
    assert "have not signed" in orchard["a"].says and orchard["b"].updates.report().holds == 0
    await orchard.roll_out(orchard.releases["1"], bases=["2"])
    await hours(0.2)
    assert "older than what runs" in orchard["a"].says
    assert orchard["a"].ran == orchard["b"].ran == ["1", "2"]


@in_an_orchard
async def test_u1_a_node_in_1970_names_its_clock_and_goes_ahead_once_it_has_the_time():
    orchard = await Orchard.running(["ab"], door="b")
    ledger = orchard["a"].member.services.ledger
    true_stamp, ledger.stamp = ledger.stamp, lambda: type(true_stamp())(1000, unset_clock=7)
    await orchard.roll_out("2")
    await hours(0.5)
    assert orchard["a"].ran == ["1"] and "clock is not set" in orchard["a"].says
    ledger.stamp = true_stamp
    await hours(0.1)
    assert orchard["a"].runs == "2"


@in_an_orchard
async def test_another_owners_nodes_wait_for_that_owner_alone():
    orchard = await Orchard.running(TRIANGLE, others="bc")
    await orchard.roll_out("2", soak_s=600)
    proposals = orchard["b"].updates.station.proposals
    assert proposals.proposals() == []  # not before it is proven
    await hours(0.5)
    [asked] = proposals.proposals()
    assert "Update other's nodes to release 2+" in asked.text
    await orchard.as_host((Decided(asked.id, "accepted"), None))
    await hours(0.5)
    assert (orchard.ever_ran("2"), proposals.proposals()[0].status) == ("a", "proposed")

    their_host = key("their host")
    await orchard.network.write(
        "b", Enrolled.of(their_host, "host", "theirs", did("other")), key=key("other")
    )
    await orchard.network.write("b", Decided(asked.id, "accepted"), key=their_host)
    await hours(0.5)
    assert orchard.running_by_version() == {"2": "abc"}


@pytest.mark.slow
@in_an_orchard
async def test_sixteen_nodes_update_with_each_link_carrying_the_patch_at_most_once():
    orchard = await Orchard.running(grid(4, 4))
    await orchard.roll_out(
        await orchard.sign(orchard.build("2", new_bytes=300_000)), canaries="p", soak_s=600
    )
    await hours(1.5)
    assert orchard.state == "done"
    assert 16 <= orchard.block_bytes() / orchard.patches[0].size_bytes < 16.2
