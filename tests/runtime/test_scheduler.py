import asyncio
import selectors

import pytest

from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.scheduler import FAULT_SHOWN_S, Chore, Priority, Scheduler


class VirtualClock(selectors.SelectSelector):
    """As the loop's selector, it skips ahead whenever the loop would sleep."""

    elapsed_s = 0.0

    def now_s(self):
        return self.elapsed_s

    def select(self, timeout=None):
        self.elapsed_s += timeout or 0
        return super().select(0)


class Bench:
    def __init__(self):
        self.clock = VirtualClock()
        self.loop = asyncio.SelectorEventLoop(self.clock)
        self.loop.time = self.clock.now_s
        self.scheduler = Scheduler(self.clock)

    def chore(self, name, period_s, work=lambda: None, **options):
        """Returns a list that collects the times of its runs."""
        times = []

        def run():
            times.append(round(self.clock.now_s(), 3))
            return work()

        self.loop.call_soon(self.scheduler.repeat, Chore(name, period_s, run, **options))
        return times

    def wait(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def stop(self):
        self.loop.run_until_complete(self.scheduler.close())


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.stop()
    bench.loop.close()


def crash():
    raise KeyError("gone")


async def crash_later():
    await asyncio.sleep(0)
    crash()


async def await_something_cancelled():
    answer = asyncio.get_running_loop().create_future()
    answer.cancel()
    await answer


def test_chores_started_apart_wake_together(bench):
    quick = bench.chore("quick", 2)
    bench.wait(0.75)
    slow = bench.chore("slow", 4)
    bench.wait(8)
    assert (quick, slow) == ([2, 4, 6, 8], [4, 8])


def test_slow_chore_skips_its_missed_turns(bench):
    times = bench.chore("slow", 1, lambda: asyncio.sleep(2.5))
    bench.wait(7.5)
    assert times == [1, 4, 7]


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (crash, "KeyError('gone')"),
        (crash_later, "KeyError('gone')"),
        (await_something_cancelled, "what it waited for was cancelled."),
        (lambda: asyncio.sleep(60), "it took longer than its 0.25 s."),
    ],
)
def test_chore_that_fails_is_reported_once_runs_again_and_stops_no_other(bench, caplog, work, cause):
    failing, sound = bench.chore("Sensing", 1, work, deadline_s=0.25), bench.chore("sound", 1)
    bench.wait(3.5)
    assert failing == sound == [1, 2, 3]
    assert bench.scheduler.faults == caplog.messages == [f"Sensing failed: {cause}"]


def test_task_that_crashes_is_reported_and_stops_no_other(bench):
    bench.loop.call_soon(bench.scheduler.spawn, "A job", crash_later())
    sound = bench.chore("sound", 1)
    bench.wait(1.5)
    assert (bench.scheduler.faults, sound) == (["A job failed: KeyError('gone')"], [1])


def test_only_an_unexpected_failure_logs_a_traceback(bench, caplog):
    for error in (NeoError("The card is full."), KeyError("bug")):
        with bench.scheduler.contained("Starting a feature"):
            raise error
    assert caplog.messages[0] == "Starting a feature failed: The card is full."
    assert [bool(record.exc_info) for record in caplog.records] == [False, True]


def test_fault_is_shown_for_a_while_after_it_stops(bench):
    with bench.scheduler.contained("Sensing"):
        crash()
    bench.wait(FAULT_SHOWN_S - 1)
    assert bench.scheduler.faults
    bench.wait(2)
    assert not bench.scheduler.faults


def test_low_priority_waits_for_the_budget(bench):
    bench.scheduler.affords = lambda priority: priority < Priority.LEARNING or bench.clock.now_s() > 2.5
    sensing, training = bench.chore("sensing", 1), bench.chore("training", 1, priority=Priority.LEARNING)
    bench.wait(4.5)
    assert (sensing, training) == ([1, 2, 3, 4], [3, 4])


def test_budget_that_crashes_once_does_not_end_a_chore(bench):
    bench.scheduler.affords = lambda priority: bench.clock.now_s() > 1.5 or crash()
    times = bench.chore("Sensing", 1)
    bench.wait(3.5)
    assert times == [2, 3]


def test_closing_ends_a_chore_in_mid_run_and_reports_nothing(bench):
    times = bench.chore("slow", 1, lambda: asyncio.sleep(60), deadline_s=90)
    bench.wait(1.5)
    bench.stop()
    bench.wait(100)
    assert (times, bench.scheduler.faults) == ([1], [])
