"""Takes the running release's pulse. The old one's is on record by the time that a new one is tried."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from agent_neo.feature import Services
from agent_neo.mesh.signal import is_guest
from agent_neo.update.diary import Diary
from agent_neo.update.records import Vitals

SAMPLE_EVERY_S = 60.0
REMEMBERED_S = 14 * 86_400.0
LOOKING_BACK_S = 2 * 86_400.0  # a longer step is the clock's, or an outage
SETTLING_S = 5.0  # for a duty's run to be recorded


class Schedule(Protocol):
    def tally(self, from_s: float, until_s: float) -> dict[str, tuple[int, int]]: ...


class Usage(NamedTuple):
    cpu_s: float  # of the node and all that it has started
    memory_bytes: int
    children_bytes: int


class Pulse:
    def __init__(
        self,
        services: Services,
        diary: Diary,
        release: str,
        duties: Schedule,
        is_working: Callable[[], bool],
        usage: Callable[[], Usage],
        has_slept: bool,
    ) -> None:
        self._services = services
        self._diary = diary
        self._release = release
        self._duties = duties
        self._is_working = is_working
        self._usage = usage
        self._sampled_s = services.clock.now_s()
        self._errors = 0
        self._has_slept = has_slept  # time off counts only if it was planned
        self._quiet_cpu_s: float | None = None  # the CPU time at the last sample, if the node was quiet

    @property
    def vitals(self) -> Vitals:
        return self._diary.vitals.get(self._release, Vitals())

    def sample(self) -> None:
        services, diary, old = self._services, self._diary, self.vitals
        now_s, time_s = services.clock.now_s(), services.time_s()
        cpu_s, memory_bytes, children_bytes = self._usage()
        awake_s, is_working = now_s - self._sampled_s, self._is_working()
        since_s = diary.sampled_s
        if since_s is None or not 0 <= time_s - since_s <= LOOKING_BACK_S:
            since_s = time_s - awake_s
        duties = dict(old.duties)
        for name, (due, kept) in self._duties.tally(since_s - SETTLING_S, time_s - SETTLING_S).items():
            old_due, old_kept = duties.get(name, (0, 0))
            duties[name] = (old_due + due, old_kept + kept)
        is_quiet = not is_working and not any(map(is_guest, services.mesh.neighbours))
        shares = [] if old.idle_cpu is None else [old.idle_cpu]
        if is_quiet and self._quiet_cpu_s is not None and cpu_s >= self._quiet_cpu_s and awake_s >= 1:
            shares.append((cpu_s - self._quiet_cpu_s) / awake_s)
        resting = [] if old.children_bytes is None else [old.children_bytes]
        resting += [children_bytes] * (not is_working)
        new = Vitals(
            span_s=old.span_s + max((time_s - since_s) * self._has_slept, awake_s),
            awake_s=old.awake_s + awake_s,
            idle_s=old.idle_s + awake_s * is_quiet,
            errors=old.errors + services.scheduler.failure_count - self._errors,
            memory_bytes=max(old.memory_bytes, memory_bytes),
            children_bytes=min(resting, default=None),
            idle_cpu=min(shares, default=None),
            duties=duties,
        )
        diary.vitals[self._release] = _faded(new, memory_bytes) if new.span_s > REMEMBERED_S else new
        diary.sampled_s, self._sampled_s, self._has_slept = time_s, now_s, False
        self._errors, self._quiet_cpu_s = services.scheduler.failure_count, cpu_s if is_quiet else None


def _faded(vitals: Vitals, memory_bytes: int) -> Vitals:
    """So that a release is compared with the last weeks, and not with last summer."""
    halves = {name: getattr(vitals, name) / 2 for name in ("span_s", "awake_s", "idle_s", "errors")}
    duties = {name: (due / 2, kept / 2) for name, (due, kept) in vitals.duties.items() if due >= 2}
    return replace(
        vitals, **halves, duties=duties, memory_bytes=memory_bytes, idle_cpu=None, children_bytes=None
    )
