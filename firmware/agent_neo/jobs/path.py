"""The one path of every job, whoever asks:

request -> constitution -> budget -> brain -> sandbox -> verify -> receipt -> learn
"""

import asyncio
from dataclasses import dataclass, field

from agent_neo.brain.brain import Brain
from agent_neo.brain.features import Lesson, Situation
from agent_neo.feature import Services
from agent_neo.jobs.constitution import JOB_ENERGY_WH, JOB_TRAFFIC_MB, Means, Plan, review
from agent_neo.jobs.receipt import issue_receipt
from agent_neo.jobs.records import Ran
from agent_neo.jobs.request import Request, job_id, open_request
from agent_neo.jobs.sandbox.pool import LoadError, Program, Sandbox, SandboxError
from agent_neo.jobs.sandbox.program import stored_program
from agent_neo.jobs.settings import JOB_SLOTS
from agent_neo.jobs.signals import Delivery, Lease, Refusal
from agent_neo.jobs.skill import Outcome, Usage
from agent_neo.mesh.signal import Peer
from agent_neo.metabolism.metabolism import Metabolism
from agent_neo.runtime.codec import decode
from agent_neo.runtime.errors import Invalid, NeoError, Unavailable
from agent_neo.runtime.limits import LEASES_HELD_MAX, MIB
from agent_neo.runtime.recent import Recent
from agent_neo.runtime.scheduler import Priority, Unaffordable

_UNMEASURED_BASE_BYTES = 48 * MIB  # a sandbox with nothing loaded
_SEVERAL_INPUTS_S = 5.0  # a longer run is nearly all one input, since the sandbox returns every 2 s


class _Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


@dataclass
class _Visit:
    """What this node knows of a job, from lease to lease."""

    id: str
    owner: str
    request: Request
    situation: Situation | None = None  # set once the job is admitted
    has_skill: bool = False
    measured_inputs: int = 0
    measured_cpu_s: float = 0.0
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)
    running: asyncio.Lock = field(default_factory=asyncio.Lock)


class JobPath:
    def __init__(self, services: Services, metabolism: Metabolism, brain: Brain, sandbox: Sandbox) -> None:
        self._services = services
        self._metabolism = metabolism
        self._brain = brain
        self._sandbox = sandbox
        self._visits = Recent[str, _Visit](LEASES_HELD_MAX)
        self._reserved_bytes: dict[str, int] = {}  # by the jobs in the sandbox now
        self._slot_freed = asyncio.Condition()

    async def serve(self, coordinator: Peer, lease: Lease) -> Delivery | Refusal:
        try:
            visit = self._request(lease)
            self._metabolism.sleeping.work_offered()
            self._constitution(visit)
            self._budget(visit)
            situation = visit.situation or await self._gate(visit)
            inputs = await self._fetch(visit, coordinator, lease)
            outcomes, usage = await self._run(visit, inputs)
        except _Refused as refused:
            return refused.refusal
        except LoadError as error:
            return Refusal("skill", str(error))
        except SandboxError as error:
            return Refusal("sandbox", str(error))
        except Invalid as error:
            return Refusal("constitution", f"the request cannot be trusted: {error}")

        ran = lease.inputs[: len(outcomes)]
        energy_j = usage.cpu_s * self._metabolism.spending.core_w
        receipt, encoded = issue_receipt(self._services.key, visit.id, ran, outcomes, usage, energy_j)
        lesson = self._learn(visit, situation, outcomes, usage)
        await self._services.writer.append(Ran(receipt), self._brain.note(lesson))
        return Delivery(visit.id, lease.id, receipt, encoded)

    def _request(self, lease: Lease) -> _Visit:
        membership = self._services.mesh.membership
        requester = membership.active(lease.request.author)
        if requester is None or requester.owner != self._services.mesh.member.owner:
            raise Invalid("it is not from a current host or node of this node's owner")
        name = job_id(lease.request)
        return self._visits.get(name) or self._visits.put(
            name, _Visit(name, requester.owner, open_request(lease.request))
        )

    def _constitution(self, visit: _Visit) -> None:
        setting, metabolism = self._services.mesh.setting, self._metabolism
        means = Means(
            metabolism.spending.core_w,
            metabolism.board.battery_wh,
            metabolism.budget.conditions.memory_total_bytes,
            setting(JOB_ENERGY_WH),
            setting(JOB_TRAFFIC_MB),
        )
        each_s = visit.measured_cpu_s / visit.measured_inputs if visit.measured_inputs else None
        if refusal := review(Plan(visit.request, means, each_s)):
            raise _Refused(refusal)

    def _budget(self, visit: _Visit) -> None:
        request = visit.request
        self._metabolism.sense()
        # Once the skill is here and loaded, what it takes is no longer counted as free.
        memory_bytes = 0 if visit.measured_inputs else self._memory_needed(request)
        disk_bytes = 0 if visit.has_skill else request.skill.code_bytes
        reason = self._metabolism.budget.refusal(memory_bytes=memory_bytes, disk_bytes=disk_bytes)
        each_s = min(self._metabolism.costs.of(request.skill.code).cpu_s, request.limits.cpu_seconds)
        if reason := reason or self._metabolism.spending.shortage_for(each_s):
            raise _Refused(Refusal("budget", reason))

    async def _gate(self, visit: _Visit) -> Situation:
        """Once a job: a run of bad inputs must not cost the good ones that follow their turn."""
        request, now = visit.request, self._metabolism.budget.conditions
        situation = Situation(
            skill=request.skill.code,
            is_model=request.skill.kind == "model",
            skill_bytes=request.skill.code_bytes,
            input_bytes=request.input_bytes // max(request.count, 1),
            cpu_seconds=request.limits.cpu_seconds,
            memory_mb=request.limits.memory_mb,
            battery_pct=now.battery_pct,
            temp_c=now.temp_c,
            cpu_busy_pct=now.cpu_busy_pct,
            memory_free_bytes=now.memory_free_bytes,
        )
        if not request.force and (reason := await self._brain.objection(situation)):
            raise _Refused(Refusal("brain", reason))
        visit.situation = situation
        return situation

    async def _fetch(self, visit: _Visit, coordinator: Peer, lease: Lease) -> list[bytes]:
        mesh = self._services.mesh
        sources = [coordinator, *(node for node in mesh.own_nodes_in_reach()[:4] if node != coordinator)]
        try:
            async with visit.fetching:
                if not visit.has_skill:
                    for cid in visit.request.skill_blobs:
                        await mesh.transfer.fetch(cid, sources)
                    visit.has_skill = True
                data = await mesh.transfer.read(lease.pack, sources)
        except NeoError as error:
            raise _Refused(Refusal("transfer", str(error))) from None
        pack = decode(data, list[bytes])
        if not all(0 <= index - lease.pack_start < len(pack) for index in lease.inputs):
            raise Invalid("the lease names inputs that are not in its pack")
        return [pack[index - lease.pack_start] for index in lease.inputs]

    async def _run(self, visit: _Visit, inputs: list[bytes]) -> tuple[list[Outcome], Usage]:
        program = stored_program(self._services.blobs, visit.owner, visit.request.skill, visit.request.limits)
        async with visit.running:
            async with self._slot_freed:
                await self._slot_freed.wait_for(lambda: self._has_room(visit.request))
                self._reserved_bytes[visit.id] = self._memory_needed(visit.request)
            try:
                self._budget(visit)  # again: the wait may have been long
                return await self._run_within_budget(program, inputs)
            except Unavailable as error:
                visit.has_skill = False
                raise _Refused(Refusal("transfer", str(error))) from None
            finally:
                del self._reserved_bytes[visit.id]
                async with self._slot_freed:
                    self._slot_freed.notify_all()

    async def _run_within_budget(self, program: Program, inputs: list[bytes]) -> tuple[list[Outcome], Usage]:
        metabolism, budget, skill = self._metabolism, self._metabolism.budget, program.skill
        free_bytes = budget.conditions.memory_free_bytes
        with metabolism.spending.running_job() as tab:
            try:
                async with self._services.scheduler.within_budget(Priority.JOBS):
                    outcomes, usage = await self._sandbox.run(program, inputs, watch=tab.watch)
            except Unaffordable:
                one_input_s = tab.cpu_s if tab.cpu_s > _SEVERAL_INPUTS_S else 0
                metabolism.costs.learn_at_least(
                    skill.code, skill.name, one_input_s, free_bytes * budget.is_out_of_memory
                )
                raise _Refused(Refusal("budget", f"{budget.reason}, so the work was stopped")) from None
            tab.cpu_s = usage.cpu_s
        return outcomes, usage

    def _has_room(self, request: Request) -> bool:
        reserved = self._reserved_bytes.values()
        together_bytes = sum(reserved) + self._memory_needed(request)
        return not reserved or (
            len(reserved) + 1 <= self._services.mesh.setting(JOB_SLOTS)
            and together_bytes <= self._metabolism.budget.conditions.memory_free_bytes
        )

    def _memory_needed(self, request: Request) -> int:
        guess = _UNMEASURED_BASE_BYTES + min(3 * request.skill.code_bytes, request.limits.memory_mb * MIB)
        return self._metabolism.costs.of(request.skill.code).peak_bytes or guess

    def _learn(self, visit: _Visit, situation: Situation, outcomes: list[Outcome], usage: Usage) -> Lesson:
        faults = [outcome.fault for outcome in outcomes]
        succeeded = faults.count(None)
        failed = len(faults) - succeeded - faults.count("bad_input")
        if not failed:  # one input that hangs or eats memory says nothing of what the others cost
            visit.measured_inputs += len(outcomes)
            visit.measured_cpu_s += (work_s := usage.cpu_s - usage.load_cpu_s)
            skill = visit.request.skill
            self._metabolism.costs.learn(skill.code, skill.name, len(outcomes), work_s, usage.peak_bytes)
        return Lesson(visit.id, situation, succeeded, failed)
