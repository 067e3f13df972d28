"""Runs the brain's model in the sandbox, like any other model, so that `neod` never imports numpy."""

import struct

from agent_neo.feature import Services
from agent_neo.jobs.sandbox.pool import Program, Sandbox
from agent_neo.jobs.skill import Limits, Skill
from agent_neo.runtime.errors import NeoError


async def infer(services: Services, sandbox: Sandbox, model: str, model_bytes: int, features: bytes) -> float:
    program = Program(
        services.mesh.member.owner,
        Skill("model", "the brain's model", model, model_bytes),
        Limits(),
        code=lambda: services.blobs.stream(model),
        labels=lambda: None,
    )
    (outcome,), _ = await sandbox.run(program, [features])
    if outcome.fault:
        raise NeoError(outcome.error)
    (success,) = struct.unpack("<f", outcome.tensors[0].data)
    return float(success)
