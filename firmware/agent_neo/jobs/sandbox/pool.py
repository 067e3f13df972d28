"""The sandbox as neod sees it: a pool of confined children. This side imports nothing heavy."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent_neo.jobs.sandbox.launcher import Launcher, ParentLost
from agent_neo.jobs.sandbox.program import LoadError, Program, SandboxError
from agent_neo.jobs.sandbox.worker import Worker
from agent_neo.jobs.skill import Limits, Outcome, Skill, Usage
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import IDLE_CHILDREN_MAX, KIB, LEASE_INPUTS_MAX, RECEIPT_OUTPUT_BYTES

__all__ = ["LoadError", "Program", "Sandbox", "SandboxError"]

# A round's inputs fit a socket's buffer, and take next to none of the skill's memory.
_ROUND_BYTES = 192 * KIB


class _Idle(NamedTuple):
    serves: tuple[str, Skill, Limits]
    worker: Worker
    since: float


@dataclass(slots=True)
class _Run:
    program: Program
    inputs: Sequence[bytes]
    deadline: float
    outcomes: list[Outcome] = field(default_factory=list)
    room_bytes: int = RECEIPT_OUTPUT_BYTES
    is_careful: bool = False  # fresh children and one input a round, to find which input is at fault
    cpu_s: float = 0.0
    load_cpu_s: float = 0.0
    peak_bytes: int = 0
    worker: Worker | None = None

    @property
    def is_over(self) -> bool:
        if len(self.outcomes) == len(self.inputs):
            return True
        return bool(self.outcomes) and (self.room_bytes < 0 or time.monotonic() >= self.deadline)

    def next_inputs(self) -> Sequence[bytes]:
        start = len(self.outcomes)
        waiting = self.inputs[start : start + (1 if self.is_careful else LEASE_INPUTS_MAX)]
        total_bytes = 0
        for index, data in enumerate(waiting):
            total_bytes += len(data)
            if total_bytes > _ROUND_BYTES:
                return waiting[: max(index, 1)]
        return waiting

    def cpu_so_far_s(self) -> float:
        return self.cpu_s + (self.worker.unbilled_cpu_s() if self.worker else 0)

    def charge(self, worker: Worker) -> float:
        cpu_s, peak_bytes = worker.bill()
        self.cpu_s += cpu_s
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        return cpu_s


class Sandbox:
    def __init__(self, *, idle_s: float = 30.0) -> None:
        self._idle_s = idle_s
        self._launcher = Launcher()
        self._idle: list[_Idle] = []  # oldest first
        self._runs = 0
        self._last_run_at = 0.0
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def run(
        self,
        program: Program,
        inputs: Sequence[bytes],
        *,
        slice_s: float = 2.0,
        watch: Callable[[Callable[[], float]], None] = lambda meter: None,
    ) -> tuple[list[Outcome], Usage]:
        """Outcomes for a prefix of `inputs`, at least one: as many as fit `slice_s` and one receipt.

        `watch` is given a function that tells the CPU seconds taken so far.
        """
        began_at = time.monotonic()
        run = _Run(program, inputs, began_at + slice_s)
        watch(run.cpu_so_far_s)
        self._runs += 1
        try:
            await self._finish(run)
        except NeoError:
            if not run.outcomes:  # else keep the work; the next call meets the error again
                raise
        finally:
            self._runs -= 1
            self._last_run_at = time.monotonic()
            self._sweep_at(self._last_run_at + self._idle_s)
        return run.outcomes, Usage(run.cpu_s, self._last_run_at - began_at, run.peak_bytes, run.load_cpu_s)

    async def self_test(self) -> list[str]:
        """Tries what the sandbox forbids, from inside it. A sentence for each try that was not stopped."""
        source = Path(__file__).with_name("probe.py").read_bytes()
        skill = Skill("python", "probe.py", "probe", len(source))
        (outcome,), _ = await self.run(Program("", skill, Limits(), lambda: [source], lambda: None), [b""])
        if outcome.json is None:
            raise SandboxError(f"The sandbox's self-test did not finish. {outcome.error}")
        return msgspec.json.decode(outcome.json, type=list[str])

    async def close(self) -> None:
        """Ends every process. A run in progress returns what it has, or raises `SandboxError`."""
        if self._sweep_timer:
            self._sweep_timer.cancel()
        while self._idle:
            self._idle.pop().worker.close()
        await self._launcher.close()

    async def _finish(self, run: _Run) -> None:
        parents_lost = 0
        while not run.is_over:
            try:
                await self._use_one_child(run)
            except ParentLost:
                parents_lost += 1
                if parents_lost > 2:  # one death is met twice: by an idle child, then by the launcher
                    raise
                run.is_careful = True
            except OSError as error:
                raise SandboxError(f"The sandbox cannot start a process: {error.strerror}.") from error

    async def _use_one_child(self, run: _Run) -> None:
        program = run.program
        serves = (program.owner, program.skill, program.limits)
        warm = None if run.is_careful else self._take_idle(serves)
        run.worker = worker = warm or await Worker.start(self._launcher, program)
        try:
            if not warm:
                await worker.load(program)
                run.load_cpu_s += run.charge(worker)
            while worker.is_open and not run.is_over:
                await self._play_round(run, worker)
            run.charge(worker)
        except BaseException:
            worker.close()
            raise
        self._keep(_Idle(serves, worker, time.monotonic()))

    async def _play_round(self, run: _Run, worker: Worker) -> None:
        result = await worker.run(run.program.skill.kind, run.next_inputs(), run.deadline, run.room_bytes)
        run.outcomes += result.outcomes
        run.room_bytes -= result.output_bytes
        if result.in_doubt:
            run.is_careful = True
        elif result.failure:
            run.outcomes.append(Outcome(fault=result.failure.fault, error=result.failure.cause))

    def _take_idle(self, serves: tuple[str, Skill, Limits]) -> Worker | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index].serves == serves:
                return self._idle.pop(index).worker
        return None

    def _keep(self, idle: _Idle) -> None:
        if self._launcher.is_closed:
            idle.worker.close()
        if idle.worker.is_open:
            self._idle.append(idle)
        if len(self._idle) > IDLE_CHILDREN_MAX:
            self._idle.pop(0).worker.close()

    def _sweep_at(self, when: float) -> None:
        if not self._sweep_timer and not self._launcher.is_closed:
            self._sweep_timer = asyncio.get_running_loop().call_later(when - time.monotonic(), self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        expired_at = time.monotonic() - self._idle_s
        while self._idle and self._idle[0].since <= expired_at:
            self._idle.pop(0).worker.close()
        if self._idle:
            self._sweep_at(self._idle[0].since + self._idle_s)
        elif self._last_run_at > expired_at:  # a child that crashed is soon replaced: stay warm
            self._sweep_at(self._last_run_at + self._idle_s)
        elif not self._runs:
            self._launcher.stop()
