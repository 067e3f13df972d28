"""What the sandbox is asked to run, and the two ways in which it refuses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs.skill import Fault, Limits, Skill
from agent_neo.runtime.errors import NeoError


@dataclass(frozen=True)
class Program:
    owner: str  # children are never shared between owners
    skill: Skill
    limits: Limits
    code: Callable[[], Iterable[bytes]]  # in chunks; called only when a child must be started
    labels: Callable[[], bytes | None]  # UTF-8, one label a line


class LoadError(NeoError):
    """The skill does not load, so no input can run."""

    def __init__(self, message: str, fault: Fault) -> None:
        super().__init__(message)
        self.fault: Fault = fault


class SandboxError(NeoError):
    """The sandbox itself is unusable here. No skill runs without it."""


def stored_program(blobs: BlobStore, owner: str, skill: Skill, limits: Limits) -> Program:
    return Program(
        owner,
        skill,
        limits,
        code=lambda: blobs.stream(skill.code),
        labels=lambda: blobs.read(skill.labels) if skill.labels else None,
    )
