"""Runs the brain's model in the sandbox, like any other model, so that `neod` never imports numpy."""

import struct

from agent_neo.feature import Services
from agent_neo.jobs.sandbox.pool import Sandbox
from agent_neo.jobs.sandbox.program import stored_program
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.runtime.errors import NeoError


async def infer(services: Services, sandbox: Sandbox, model: str, model_bytes: int, features: bytes) -> float:
    skill = Skill("model", "the brain's model", model, model_bytes)
    program = stored_program(services.blobs, services.mesh.member.owner, skill, Limits())
    (outcome,), _ = await sandbox.run(program, [features])
    if outcome.fault:
        raise NeoError(outcome.error)
    (success,) = struct.unpack("<f", outcome.tensors[0].data)
    return float(success)
