"""The heavy work on slots, in a process of its own, so that the node goes on with its duties."""

import subprocess
import sys
from os import fsdecode
from pathlib import Path

import msgspec

from agent_neo.blobs.store import BlobStore
from agent_neo.runtime.codec import decode, encode
from agent_neo.runtime.errors import Invalid, NeoError
from agent_neo.update import formats
from agent_neo.update.running import NEOD, environment_for
from agent_neo.update.staging import lacking_blocks, stage_from_blocks, stage_from_patch
from agent_neo.update.tools import Outcome, Task
from agent_neo.update.tree import damaged_files, tree_in

PREFLIGHT_S = 600.0


def perform(task: Task) -> Outcome:
    try:
        return Outcome(names=_perform(task))
    except NeoError as error:
        return Outcome("Invalid" if isinstance(error, Invalid) else type(error).__name__, str(error))


def _perform(task: Task) -> list[str]:
    slot, blobs = Path(fsdecode(task.slot)), BlobStore(Path(fsdecode(task.state)))
    base = None if task.base is None else Path(fsdecode(task.base))
    match task.do:
        case "verify":
            return [file.path for file in damaged_files(slot, tree_in(slot))]
        case "list":
            return lacking_blocks(task.release, slot, base, blobs)
        case "patch":
            stage_from_patch(task.release, slot, base, blobs.stream(task.patch))
        case "assemble":
            stage_from_blocks(task.release, slot, base, blobs)
        case "preflight":
            _require_way_back(slot)
    return []


def _require_way_back(slot: Path) -> None:
    command = [*NEOD, "preflight"]
    try:
        done = subprocess.run(command, env=environment_for(slot), capture_output=True, timeout=PREFLIGHT_S)
        writes = msgspec.json.decode(done.stdout, type=dict[str, int])
    except subprocess.TimeoutExpired:
        raise Invalid("it hangs when it is imported") from None
    except msgspec.DecodeError:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Invalid(f"it cannot be imported ({last_line[:200]})") from None
    if unreadable := formats.unreadable(writes):
        raise Invalid(
            f"it writes {' and '.join(unreadable)}, which the running release could not read "
            "after a rollback; first roll out one that only reads it"
        )


if __name__ == "__main__":
    sys.stdout.buffer.write(encode(perform(decode(sys.stdin.buffer.read(), Task))))
