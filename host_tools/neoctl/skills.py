"""Turns a `.tflite` or `.py` file into a skill in the blob store. Only a node's sandbox parses it."""

import ast
import asyncio
import math
import re
import sys
from pathlib import Path

from agent_neo.blobs.store import BlobStore
from agent_neo.jobs.skill import Limits, Skill, SkillKind
from agent_neo.runtime.errors import BadInput
from agent_neo.runtime.limits import BLOB_BYTES_MAX, LABELS_BYTES_MAX, PYTHON_SKILL_BYTES_MAX
from neoctl.inputs import shown, size_problem
from neoctl.printing import say

_KINDS: dict[str, tuple[SkillKind, int]] = {
    ".tflite": ("model", BLOB_BYTES_MAX),
    ".py": ("python", PYTHON_SKILL_BYTES_MAX),
}


def store_skill(blobs: BlobStore, path: Path, labels: Path | None, pixel_range: str | None) -> Skill:
    if path.suffix.lower() not in _KINDS:
        raise BadInput(f"{shown(path)} is not a skill. Give a .tflite model or a .py file, then the inputs.")
    kind, bytes_max = _KINDS[path.suffix.lower()]
    _require_file(path, bytes_max)
    if kind == "python" and (labels or pixel_range is not None):
        raise BadInput("--labels and --pixel-range are for models. A Python skill gets each file's bytes.")
    if kind == "model":
        labels = labels or labels_beside(path)
    black_and_white = None if pixel_range is None else _parse_range(pixel_range)
    labels_cid = blobs.put(_read_labels(labels)) if labels else None
    with path.open("rb") as file:
        code = blobs.put_stream(file)
        return Skill(kind, shown(path.name), code, file.tell(), labels_cid, black_and_white)


def labels_beside(model: Path) -> Path | None:
    return min(model.parent.glob("[Ll][Aa][Bb][Ee][Ll][Ss].[Tt][Xx][Tt]"), default=None)


def _require_file(path: Path, bytes_max: int) -> None:
    _, problem = size_problem(str(path), bytes_max)
    if problem:
        raise BadInput(f"{shown(path)}: {problem}")


def _read_labels(path: Path) -> bytes:
    _require_file(path, LABELS_BYTES_MAX)
    try:
        lines = path.read_text("utf-8-sig").rstrip().split("\n")
    except UnicodeDecodeError:
        raise BadInput(f"{shown(path)} is not UTF-8 text. Save it again as UTF-8.") from None
    labels = [line.strip() for line in lines]  # blank ones stay: only the model can tell if they are classes
    if not any(labels):
        raise BadInput(f"{shown(path)} has no labels. Put one on each line, or remove the file.")
    return "\n".join(labels).encode()


def _parse_range(text: str) -> tuple[float, float]:
    try:
        black, white = map(float, re.split(r"\s*(?:(?<!\.)\.\.(?!\.)|[,:])\s*|\s+", text.strip()))
        if math.isfinite(black - white) and black != white:
            return black, white
    except ValueError:
        pass
    raise BadInput(f"--pixel-range takes the values of black and white, such as 0,1 or -1,1, not {text!r}.")


def require_loadable(blobs: BlobStore, skill: Skill, limits: Limits) -> None:
    """For a skill that no node will try until it is in the field."""
    if skill.kind == "python":  # its imports may be on the node alone, so it is not run
        try:
            ast.parse(blobs.read(skill.code))
        except SyntaxError as error:
            raise BadInput(
                f"{skill.name} is not valid Python: {error.msg}, on line {error.lineno}."
            ) from None
    elif sys.platform == "linux":  # models are parsed only in the sandbox
        from agent_neo.jobs.sandbox.pool import LoadError, Sandbox, SandboxError
        from agent_neo.jobs.sandbox.program import stored_program

        async def load() -> None:
            sandbox = Sandbox()
            try:
                await sandbox.run(stored_program(blobs, "", skill, limits), [b""])
            except LoadError as error:
                raise BadInput(str(error)) from None
            except SandboxError as error:
                say(f"{skill.name} could not be tried on this computer. {error}")
            finally:
                await sandbox.close()

        asyncio.run(load())
