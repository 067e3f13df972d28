"""Applies one patch in a process of its own, and prints the time and the memory that it took."""

import json
import re
import sys
import time
from functools import partial
from pathlib import Path

from agent_neo.runtime.limits import BLOCK_BYTES, KIB
from agent_neo.update.release import release_in
from agent_neo.update.staging import stage_from_patch


def _status_bytes(field: str) -> int:
    return KIB * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main(new: Path, slot: Path, base: Path, patch: Path) -> None:
    release = release_in(new)
    assert release
    before_bytes, began_s = _status_bytes("VmRSS"), time.perf_counter()
    with patch.open("rb") as source:
        stage_from_patch(release, slot, base, iter(partial(source.read, BLOCK_BYTES), b""))
    print(json.dumps([time.perf_counter() - began_s, _status_bytes("VmHWM") - before_bytes]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
