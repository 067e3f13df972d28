"""Work that is too heavy for `neod`'s own process, done by one that ends with it."""

import asyncio
import os
import sys

from agent_neo.runtime.errors import NeoError


async def run_module(module: str, request: bytes) -> bytes:
    """The module reads the request from its standard input, and writes its answer to its standard output."""
    from agent_neo.runtime.process import die_with_parent  # Linux only, and hosts import this file too

    pipe, tie_to_us = asyncio.subprocess.PIPE, die_with_parent()
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        preexec_fn=lambda: (tie_to_us(), os.nice(10)),  # duties come first
    )
    try:
        answer, complaint = await child.communicate(request)
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        last_words = complaint.decode(errors="replace").strip()[-200:]
        raise NeoError(f"the {module.rpartition('.')[2]} exited with {child.returncode}: {last_words}")
    return answer
