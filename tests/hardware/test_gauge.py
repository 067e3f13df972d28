"""What is made of a device's figures over hours and days."""

import random
from itertools import pairwise

import pytest

from agent_neo.hardware.batteries.chemistry import CHEMISTRIES, Pack
from agent_neo.hardware.batteries.estimate import Estimate
from agent_neo.hardware.batteries.gauge import Gauge
from agent_neo.hardware.batteries.sample import Sample
from agent_neo.hardware.board import Board
from tests.hardware.wires import HandClock

LIFEPO4 = Pack("lifepo4", 4)


class Fed:
    def __init__(self, pack=None, battery_wh=100):
        self._clock = HandClock()
        self._gauge = Gauge(self, pack, Board("test", 1, 2, battery_wh=battery_wh), self._clock)

    def read(self):
        return self._sample

    def __call__(self, after_s=10, **figures):
        self._clock.at_s += after_s
        self._sample = Sample(**figures)
        return self._gauge.read()


@pytest.mark.parametrize(
    ("pack", "volts", "pct"),
    [
        (LIFEPO4, 12.8, 20),
        (LIFEPO4, 11.0, 0),
        (Pack("li-ion", 2), 7.25, 40),
        (Pack("lead-acid", 6), 12.3, 70),
    ],
)
def test_resting_volts_follow_the_table(pack, volts, pct):
    assert Fed(pack)(volts=volts).pct == pct


def test_the_wrong_number_of_cells_is_refused():
    with pytest.raises(ValueError, match="does not fit `cells = 1`"):
        Fed(Pack("li-ion", 1))(volts=7.6)


def test_sunshine_does_not_pass_for_a_full_battery():
    fed = Fed(LIFEPO4)
    fed(volts=12.8)
    assert [fed(volts=13.8) for _ in range(180)][-1].pct == pytest.approx(30, abs=0.2)
    assert [fed(volts=12.85) for _ in range(3)][-1].pct < 25
    sunny = Sample(volts=13.2, charging=True)
    assert Estimate(LIFEPO4, 100, last_pct=20).update(sunny, 13.2 / 4, 0) < 40 < Fed(LIFEPO4)(volts=13.2).pct
    assert Fed(LIFEPO4)(volts=13.2, charging=True).pct == 55  # with nothing to go by, the middle of its range


def test_a_brief_sag_is_not_a_flat_battery_but_a_lasting_one_is():
    fed = Fed(LIFEPO4)
    levels = [fed(volts=volts).pct for volts in (13.04, 13.04, 13.04, 12.0, 12.0, 13.04, 12.0)]
    assert levels == [50] * 6 + [0]


def resting_v(chemistry, pct):
    points = pairwise(zip((0, 10, 20, 30, 50, 70, 90, 100), chemistry.resting_v, strict=True))
    return next(v0 + (v1 - v0) * (pct - p0) / (p1 - p0) for (p0, v0), (p1, v1) in points if pct <= p1)


@pytest.mark.parametrize("seed", range(4))
def test_the_count_follows_a_worn_battery_down_and_the_knee_catches_it(seed):
    """The cells are off the table, hold less than their label says, and are read with noise."""
    chance, fed, pct = random.Random(seed), Fed(LIFEPO4), 97.0
    off_v, true_ah = chance.uniform(-0.02, 0.02), 100 / 13.04 * chance.uniform(0.75, 1)
    while (pct := pct + 100 * (amps := -chance.uniform(0.05, 0.5)) / 60 / true_ah) > 1:
        cell_v = resting_v(CHEMISTRIES["lifepo4"], pct) + off_v + amps * 0.02 + chance.gauss(0, 0.002)
        error = fed(60, volts=4 * cell_v, amps=amps).pct - pct
        assert abs(error) < (7 if pct < 10 else 20)


def test_on_the_plateau_the_count_rules():
    fed = Fed(LIFEPO4, battery_wh=130.4)
    start = fed(volts=13.08, amps=-0.5).pct
    end = [fed(60, volts=13.08 + n % 2 / 250, amps=-0.5) for n in range(120)][-1].pct
    assert start - end == pytest.approx(10, abs=0.1)


def test_a_current_of_the_wrong_sign_cannot_hide_a_flat_battery():
    fed = Fed(LIFEPO4)
    levels = [fed(60, volts=13.3 - n / 1000, amps=0.3, charging=True).pct for n in range(1100)]
    assert levels[-1] < 10


def test_a_glitch_is_never_believed_and_a_fall_is_believed_sooner_than_a_rise():
    fed = Fed()
    readings = [fed(pct=pct) for pct in (60, 0, 60, 100, 59)]
    assert [(one.pct, bool(one.doubt)) for one in readings] == [(60, False), (60, True)] * 2 + [(59, False)]
    assert [fed(pct=20).pct for _ in range(4)] == [59, 59, 59, 20]
    assert [fed(pct=90).pct for _ in range(61)] == [20] * 60 + [90]


def test_a_gauge_that_says_full_at_a_flat_batterys_voltage_is_overruled():
    reading = Fed(Pack("li-ion", 1))(pct=95, volts=3.15)
    assert reading.pct == 5 and "goes by the voltage" in reading.doubt


def test_frozen_figures_are_refused_once_the_node_must_have_drawn_five_points():
    fed = Fed()
    assert [fed(3600, pct=80, volts=3.9).pct for _ in range(5)] == [80] * 5
    with pytest.raises(ValueError, match=r"stuck.* 5 h"):
        fed(3600, pct=80, volts=3.9)
    assert fed(pct=80, volts=3.89).pct == 80


@pytest.mark.parametrize("reason", ["on_mains", "is_full", "charging"])
def test_a_battery_that_is_held_full_is_not_frozen(reason):
    fed = Fed()
    assert {fed(86_400, pct=100, **{reason: True}).pct for _ in range(5)} == {100}


@pytest.mark.parametrize(
    ("last_pct", "sample", "expected"),
    [
        (87, Sample(volts=12.55, charging=True), 87),
        (None, Sample(volts=12.55, charging=True), 45),
        (87, Sample(volts=12.06), 50),  # at rest, the voltage decides
        (None, Sample(volts=12.74), 98),
    ],
)
def test_level_from_volts_outlasts_a_halt_in_weak_sun(last_pct, sample, expected):
    estimate = Estimate(Pack("lead-acid", 6), 77, last_pct)
    assert estimate.update(sample, sample.volts / 6, 5) == pytest.approx(expected, abs=1)
