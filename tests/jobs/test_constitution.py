import math
from dataclasses import replace

import pytest

from agent_neo.jobs.constitution import JOB_ENERGY_WH, JOB_TRAFFIC_MB, Means, Plan, review
from agent_neo.jobs.request import Request
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.runtime.limits import CPU_SECONDS_MAX, MEMORY_MB_MAX, MIB

MAINS = Means(core_w=1.0, battery_wh=None, memory_bytes=8192 * MIB, job_energy_wh=20, job_traffic_mb=2)


def plan(cpu_seconds=10.0, memory_mb=256, count=1, input_bytes=0, measured_s=None, **means):
    skill = Skill("python", "s.py", "", code_bytes=MIB)
    request = Request(b"", skill, Limits(cpu_seconds, memory_mb), "", count, input_bytes)
    return Plan(request, replace(MAINS, **means), measured_s)


@pytest.mark.parametrize(
    ("article", "varied", "allowed", "forbidden", "rest", "advice"),
    [
        ("homeostasis", "cpu_seconds", CPU_SECONDS_MAX, CPU_SECONDS_MAX + 0.001, {}, "--cpu-seconds"),
        ("homeostasis", "cpu_seconds", 0.001, 0, {}, "--cpu-seconds"),
        ("homeostasis", "memory_mb", MEMORY_MB_MAX, MEMORY_MB_MAX + 1, {}, "--memory-mb"),
        ("homeostasis", "memory_mb", 1, 0, {}, "--memory-mb"),
        ("energy", "cpu_seconds", 360, 360.1, {"battery_wh": 10, "core_w": 2}, "--cpu-seconds"),
        ("energy", "count", 18_000, 18_001, {"measured_s": 2, "core_w": 2}, "job_energy_wh"),
        ("memory", "memory_mb", 384, 385, {"memory_bytes": 512 * MIB}, "--memory-mb"),
        ("traffic", "input_bytes", MIB, MIB + 1, {}, "job_traffic_mb"),
    ],
)
def test_article_allows_its_limit_and_forbids_just_over(article, varied, allowed, forbidden, rest, advice):
    assert review(plan(**{varied: allowed}, **rest)) is None
    refusal = review(plan(**{varied: forbidden}, **rest))
    assert refusal.stage == "constitution" and refusal.is_final
    assert f"article on {article} " in refusal.reason and advice in refusal.reason


@pytest.mark.parametrize("limit", ["cpu_seconds", "memory_mb"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, -1])
def test_limit_that_is_no_bound_is_refused(limit, value):
    assert "homeostasis" in review(plan(**{limit: value})).reason


@pytest.mark.parametrize("setting", [JOB_ENERGY_WH, JOB_TRAFFIC_MB], ids=lambda setting: setting.name)
@pytest.mark.parametrize("text", ["nan", "inf", "-1", "9" * 400])
def test_no_setting_can_switch_an_article_off(setting, text):
    with pytest.raises(ValueError, match="a number from"):
        setting.parse(text)


def test_large_job_is_not_refused_on_its_limits_before_anything_is_measured():
    assert review(plan(cpu_seconds=CPU_SECONDS_MAX, count=1_000_000)) is None


def test_refusal_gives_large_figures_without_exponents():
    reason = review(plan(cpu_seconds=200, measured_s=120, count=36_000)).reason
    assert "at 120 s of CPU each, 36,000 inputs would take 1,200 Wh, over the 20 Wh allowed" in reason
