"""Whether a release does worse than the one before it, on the same node. No I/O and no clock."""

from collections.abc import Iterator

from agent_neo.runtime.limits import MIB
from agent_neo.update.records import Vitals

ERRORS_ALLOWED = 2  # on top of twice the old rate
MEMORY_GROWTH, MEMORY_SLACK_BYTES = 1.25, 24 * MIB
CHILDREN_SLACK_BYTES = 128 * MIB  # a sandbox lingers after its job
CPU_SLACK, CPU_UNKNOWN = 0.03, 0.1
COVERAGE_DROP = 0.25
IDLE_SLACK = 0.1
WHOLE_DAY_S = 20 * 3600.0  # a shorter span says little of how much a node sleeps


def acute(before: Vitals, after: Vitals) -> Iterator[str]:
    """What more time would not excuse."""
    usual = before.errors * after.awake_s / before.awake_s if before.awake_s else 0
    if after.errors > 2 * usual + ERRORS_ALLOWED:
        yield f"it had {after.errors:.0f} errors, where the old release had {usual:.0f} in as long"
    if before.memory_bytes and after.memory_bytes > MEMORY_GROWTH * before.memory_bytes + MEMORY_SLACK_BYTES:
        yield f"it took {after.memory_bytes // MIB} MiB of memory, up from {before.memory_bytes // MIB}"


def regressions(before: Vitals, after: Vitals) -> Iterator[str]:
    yield from acute(before, after)
    for name, (due, kept) in sorted(after.duties.items()):
        old_due, old_kept = before.duties.get(name, (0, 0))
        if due and old_due and kept / due < old_kept / old_due - COVERAGE_DROP:
            yield f"it kept {kept / due:.0%} of the duty {name}, down from {old_kept / old_due:.0%}"
    old_bytes, children_bytes = before.children_bytes, after.children_bytes or 0
    if old_bytes is not None and children_bytes > MEMORY_GROWTH * old_bytes + CHILDREN_SLACK_BYTES:
        yield f"its other processes kept {children_bytes // MIB} MiB of memory, up from {old_bytes // MIB}"
    old_cpu = CPU_UNKNOWN if before.idle_cpu is None else before.idle_cpu
    if after.idle_cpu is not None and after.idle_cpu > 2 * old_cpu + CPU_SLACK:
        was = "" if before.idle_cpu is None else f", up from {old_cpu:.1%}"
        yield f"it spends energy when idle, using {after.idle_cpu:.1%} of a core{was}"
    if min(before.span_s, after.span_s) >= WHOLE_DAY_S:
        old_idle, idle = before.idle_s / before.span_s, after.idle_s / after.span_s
        if idle > 2 * old_idle + IDLE_SLACK and before.awake_s < before.span_s / 2:
            yield f"it spends energy awake with nothing to do, {idle:.0%} of the time, up from {old_idle:.0%}"
