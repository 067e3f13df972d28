"""The constitution: what no job may ask, however much budget there is. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass

from agent_neo.jobs.request import Request
from agent_neo.jobs.signals import Refusal
from agent_neo.jobs.skill import Limits
from agent_neo.ledger.settings import Setting, number
from agent_neo.runtime.limits import CPU_SECONDS_MAX, MEMORY_MB_MAX, MIB

JOB_ENERGY_WH = Setting("job_energy_wh", "20", number(0, 1e6), "The most energy that one job may take.")
JOB_TRAFFIC_MB = Setting("job_traffic_mb", "4096", number(0, 1e7), "The most data that one job may move.")

ONE_INPUT_BATTERY_SHARE = 0.02
MEMORY_SHARE = 0.75
_J_PER_WH = 3600


@dataclass(frozen=True)
class Means:
    """What the node that would run the job has, and what its owner allows."""

    core_w: float  # what one busy core adds
    battery_wh: float | None
    memory_bytes: int
    job_energy_wh: float
    job_traffic_mb: float


@dataclass(frozen=True)
class Plan:
    request: Request
    means: Means
    cpu_s_an_input: float | None = None  # measured on this job's own inputs, once some have run


@dataclass(frozen=True)
class Article:
    name: str
    text: str
    breach: Callable[[Plan], str | None]


def unbounded(limits: Limits) -> str | None:
    if not 0 < limits.cpu_seconds <= CPU_SECONDS_MAX:
        return (
            f"{limits.cpu_seconds:g} s of CPU an input is not a bounded load; "
            f"give --cpu-seconds above 0 and at most {CPU_SECONDS_MAX}"
        )
    if not 0 < limits.memory_mb <= MEMORY_MB_MAX:
        return f"{limits.memory_mb} MB is not a bounded load; give --memory-mb from 1 to {MEMORY_MB_MAX}"
    return None


def _about(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"


def _energy(plan: Plan) -> str | None:
    request, means = plan.request, plan.means
    worst_wh = request.limits.cpu_seconds * means.core_w / _J_PER_WH
    if means.battery_wh and worst_wh > ONE_INPUT_BATTERY_SHARE * means.battery_wh:
        return (
            f"one input could take {_about(worst_wh)} Wh, over {ONE_INPUT_BATTERY_SHARE:.0%} of the "
            f"{means.battery_wh:g} Wh battery; lower --cpu-seconds"
        )
    each_s = plan.cpu_s_an_input or 0
    job_wh = each_s * request.count * means.core_w / _J_PER_WH
    if job_wh > means.job_energy_wh:
        return (
            f"at {_about(each_s)} s of CPU each, {request.count:,} inputs would take "
            f"{_about(job_wh)} Wh, over the {means.job_energy_wh:g} Wh allowed; "
            "send fewer, or raise the setting job_energy_wh"
        )
    return None


def _memory(plan: Plan) -> str | None:
    memory_mb, node_mb = plan.request.limits.memory_mb, plan.means.memory_bytes // MIB
    if memory_mb > MEMORY_SHARE * node_mb:
        return f"{memory_mb} MB is over {MEMORY_SHARE:.0%} of the node's {node_mb} MB; lower --memory-mb"
    return None


def excess_traffic(traffic_bytes: int, allowed_mb: float) -> str | None:
    traffic_mb = traffic_bytes / MIB
    if traffic_mb > allowed_mb:
        return (
            f"the skill and its inputs come to {traffic_mb:,.2f} MB, over the {allowed_mb:g} MB allowed; "
            "send fewer, or raise the setting job_traffic_mb"
        )
    return None


HOMEOSTASIS = Article(
    "homeostasis",
    f"No job's load is unbounded. Each input has a limit of CPU time, at most {CPU_SECONDS_MAX} s, "
    f"and of memory, at most {MEMORY_MB_MAX} MB.",
    lambda plan: unbounded(plan.request.limits),
)
ENERGY = Article(
    "energy",
    f"No input may be able to take over {ONE_INPUT_BATTERY_SHARE:.0%} of a node's battery. No job may "
    "be predicted, from the inputs that have run, to take more than the setting job_energy_wh.",
    _energy,
)
MEMORY = Article("memory", f"No job may claim over {MEMORY_SHARE:.0%} of a node's memory.", _memory)
TRAFFIC = Article(
    "traffic",
    "No job's skill and inputs may come to more than the setting job_traffic_mb.",
    lambda plan: excess_traffic(plan.request.traffic_bytes, plan.means.job_traffic_mb),
)
ARTICLES = (HOMEOSTASIS, ENERGY, MEMORY, TRAFFIC)


def refusal_under(article: Article, breach: str) -> Refusal:
    return Refusal("constitution", f"the constitution's article on {article.name} forbids it: {breach}")


def review(plan: Plan) -> Refusal | None:
    for article in ARTICLES:
        if breach := article.breach(plan):
            return refusal_under(article, breach)
    return None
