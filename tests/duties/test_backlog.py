"""Record, then classify: here or on a neighbour, within a cap, and with no file lost in silence."""

import asyncio
import hashlib

import pytest

from agent_neo.jobs.adoption import EXPIRED
from agent_neo.jobs.backlog import OVER_CAP
from agent_neo.jobs.signals import Refusal
from agent_neo.jobs.skill import Outcome
from agent_neo.runtime.limits import BLOCK_BYTES, DUTY_JOBS_RUNNING_MAX, JOBS_ENDED_WHOLE_MAX
from neoctl.sim import work
from tests.duties.survey import DAY, Survey, at, cron, until, window
from tests.mesh.network import virtually


def labels(node):
    return {name: hashlib.sha256(data).hexdigest()[:16] for name, data in node.made.items()}


def blob_bytes(node):
    return sum(path.stat().st_size for path in node.member.services.blobs.files())


@virtually
async def test_whole_clips_are_classified_in_a_few_jobs_with_no_second_copy():
    survey = Survey()
    node = survey["a"]
    node.clip_bytes = BLOCK_BYTES + 1000
    await survey.add(window("08:05-08:20"), then=survey.then())
    await until("08:25")
    results = survey.results()
    assert {one.file: one.label for one in results} == labels(node)
    assert (len(results), results[0].time[:19]) == (60, "2027-01-15T08:05:15")
    assert len(node.book.jobs) <= 4
    assert blob_bytes(node) < node.clip_bytes / 10
    assert node.files("classified") == sorted(node.made)
    assert (node.report.backlog_files, node.duties.has_backlog, node.duties.is_busy) == (0, False, False)


@virtually
async def test_a_shaded_node_hands_its_clips_to_a_sunny_one_and_deletes_them_only_once_it_hears():
    survey = Survey("ab")
    shaded, sunny = survey["a"], survey["b"]
    await asyncio.sleep(5)
    shaded.set_sun(False)
    await survey.add(window("08:05-08:25"), then=survey.then(delete="classified"))
    await until("08:04")
    await sunny.member.stop()
    await until("08:30")
    assert (shaded.report.backlog_files, shaded.duties.has_backlog) == (80, True)
    await shaded.member.stop()

    await until("12:00")
    shaded.member.start()
    sunny.member.start()
    assert await shaded.member.services.mesh.until(lambda: not shaded.report.backlog_files, 30)
    await shaded.member.stop()
    await until("12:30")
    assert len(shaded.files("")) == 80
    assert {one.file: (one.label, one.ran_on) for one in survey.results(read_at="b")} == {
        name: (label, "b") for name, label in labels(shaded).items()
    }
    shaded.member.start()
    await until("12:32")
    assert shaded.files("") == []
    assert sum(one["deleted_files"] for one in shaded.records("duty.settled")) == 80


@virtually
async def test_clips_that_must_stay_here_wait_for_sun_though_a_neighbour_has_some():
    survey = Survey("ab")
    await asyncio.sleep(5)
    survey["a"].set_sun(False)
    await survey.add(window("08:05-08:10"), then=survey.then(stays_here=True))
    await until("08:15")
    assert survey["a"].report.backlog_files == 20
    survey["a"].set_sun(True)
    await until("08:20")
    assert [one.ran_on for one in survey.results()] == ["a"] * 20


@virtually
async def test_a_node_that_slept_through_the_order_gets_the_skill_from_a_neighbour():
    survey = Survey("ab")
    await survey["a"].member.stop()
    await survey.add(window("08:05-08:10"), through="b", then=survey.then(at="b", stays_here=True))
    assert len(skill := survey["b"].member.services.pinned()) == 1
    survey["a"].member.start()
    await until("08:15")
    assert len(survey.results()) == 20
    assert survey["a"].member.services.pinned() == skill


@virtually
async def test_a_job_goes_on_after_a_power_cut_and_no_clip_gets_two_results():
    survey = Survey()
    node = survey["a"]
    await survey.add(window("08:05-08:10"), then=survey.then())
    await until("08:10")
    await asyncio.sleep(20)
    assert 0 < len(survey.results()) < 20
    await node.member.lose_power()
    node.member.start()
    await until("08:15")
    assert sorted(one.file for one in survey.results()) == node.files("classified") == sorted(node.made)


@pytest.mark.parametrize(
    ("cap", "delete"), [({"backlog_files": 40}, "never"), ({"backlog_bytes": 4000}, "always")]
)
@virtually
async def test_p7_a_backlog_that_grows_is_capped_and_what_is_shed_is_counted(monkeypatch, cap, delete):
    monkeypatch.setattr(work, "INPUT_S", 50)  # two jobs run at once, so 25 s a clip
    survey = Survey()
    node = survey["a"]
    await survey.add(window("08:05-09:05"), then=survey.then(batch_s=60, delete=delete, **cap))
    for _ in range(65):
        await asyncio.sleep(60.5)
        assert node.report.backlog_files <= 40
    await until("09:40")
    classified, shed = {one.file for one in survey.results()}, node.report.shed_files
    assert (shed > 40, len(classified) + shed) == (True, 240)
    assert max(node.made) in classified  # the oldest go first
    assert sum(one["files"] for one in node.records("duty.settled") if one["reason"] == OVER_CAP) == shed
    assert node.files("unclassified") == (sorted(node.made.keys() - classified) if delete == "never" else [])
    assert survey.coverage() == [("covered", None, 60)]


@virtually
async def test_p5_expired_jobs_are_dropped_with_a_reason_and_the_rest_delay_no_duty(monkeypatch):
    survey = Survey()
    node = survey["a"]
    monkeypatch.setattr(work, "INPUT_S", DAY)  # so that the first two are begun, and stay unfinished
    await survey.add(cron("*/5 * * * *"), then=survey.then(batch_s=60, expire_s=2 * DAY + 100 * 60))
    await asyncio.sleep(400)
    node.set_sun(False)
    await until("11:17")
    assert node.report.backlog_files == 40
    await node.member.lose_power()
    monkeypatch.setattr(work, "INPUT_S", 60)
    await until("11:18", day=2)
    node.is_sunny = True
    node.member.start()
    await until("11:59", day=2)
    assert [job.closed_because for job in node.book.jobs.values()][:3] == [EXPIRED, EXPIRED, None]
    assert [one["reason"] for one in node.records("duty.settled") if one["files"]] == [EXPIRED] * 20
    assert len(survey.results()) == 20 + 9
    assert all(time_s % 300 < 1 for time_s, _ in node.starts if time_s > at("11:19", day=2))


@virtually
async def test_links_and_unfinished_files_never_become_inputs():
    survey = Survey()
    node, secret = survey["a"], survey["a"].folder.parent / "keys" / "key.wav"
    secret.parent.mkdir()
    secret.write_bytes(b"secret")
    (node.folder / "link.wav").symlink_to(secret)
    (node.folder / "folder").symlink_to(secret.parent)
    for name in ("swapped.wav", "good.wav", ".hidden.wav", "notes.txt"):
        node.write(name, b"sound!")
    await asyncio.sleep(1)
    node.set_sun(False)
    await survey.add(window("20:00-21:00"), then=survey.then())
    assert node.report.backlog_files == 2
    (node.folder / "swapped.wav").unlink()
    (node.folder / "swapped.wav").symlink_to(secret)
    node.set_sun(True)
    await until("08:05")
    assert [one.file for one in survey.results()] == ["good.wav"]


@virtually
async def test_a_node_keeps_only_its_latest_finished_jobs_whole():
    survey = Survey()
    node = survey["a"]
    await survey.add(window("08:01-08:21"), then=survey.then(batch_s=10, backlog_files=8))
    await until("08:25")
    jobs = [one["job"] for one in node.records("duty.handed")]
    assert len(jobs) == 80
    assert len(node.book.jobs) <= JOBS_ENDED_WHOLE_MAX + DUTY_JOBS_RUNNING_MAX
    assert node.book.ending_of(jobs[0]).succeeded == [(0, 1)]
    assert len(survey.results()) == 80


@virtually
async def test_files_that_get_no_result_stall_the_duty_and_are_kept(monkeypatch):
    monkeypatch.setattr(work, "_outcome", lambda data: Outcome(fault="crashed", error="it raised"))
    survey = Survey()
    node = survey["a"]
    await survey.add(window("08:05-08:07", "08:15-08:17"), then=survey.then(delete="classified"))
    await until("08:10")
    assert node.report.stall == "its files get no result: the skill failed on them"
    assert node.files("unclassified") == sorted(node.made)
    assert {one.error for one in survey.results()} == {"it raised"}
    monkeypatch.undo()
    await until("08:20")
    assert (node.report.stall, len(node.files(""))) == ("", 8)


@virtually
async def test_duty_whose_files_are_none_of_them_for_its_skill_stalls():
    survey = Survey()
    await survey.add(window("08:05-08:07"), then=survey.then(pattern="*.flac"))
    await until("08:10")
    assert survey["a"].report.stall == "none of its files is for its skill, which takes *.flac"


@virtually
async def test_no_file_is_deleted_because_the_skill_would_not_load(monkeypatch):
    async def refuse(self, coordinator, lease):
        return Refusal("skill", "it does not load")

    monkeypatch.setattr(work.Work, "serve", refuse)
    survey = Survey()
    await survey.add(window("08:05-08:07"), then=survey.then(delete="always"))
    await until("08:10")
    assert survey["a"].files("unclassified") == sorted(survey["a"].made) != []
