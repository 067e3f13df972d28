"""neod's handle on the warm parent."""

import asyncio
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from agent_neo.jobs.sandbox.program import SandboxError
from agent_neo.jobs.sandbox.wire import FORKED, one_line

_START_S = 120.0  # a Pi Zero importing numpy from a cold card, while busy
_EXIT_S = 5.0
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")  # where the code is, and nothing else
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # A skill gives the same answer on every node.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "TZ": "UTC0",
}


class ParentLost(SandboxError):
    """The warm parent died, through no fault of any input."""

    def __init__(self, cause: str = "its parent process died") -> None:
        super().__init__(f"The sandbox cannot run: {cause.rstrip('.')}. Run `neod check` on this node.")


class _Parent(NamedTuple):
    process: asyncio.subprocess.Process
    exited: asyncio.Task[tuple[bytes, bytes]]


class Launcher:
    """The parent lives while its control socket is open, so it ends with neod however neod ends."""

    def __init__(self) -> None:
        self._control: socket.socket | None = None
        self._parents: list[_Parent] = []  # the current one is last; others are on their way out
        self._turn = asyncio.Lock()
        self.is_closed = False

    async def fork(self, descriptors: Sequence[int]) -> tuple[int, socket.socket]:
        """A new child that holds `descriptors`: its pid, and a leash that kills it when dropped."""
        async with self._turn:
            if self.is_closed:
                raise SandboxError("The sandbox is closed, because the node is stopping.")
            control = self._control or await self._start()
            leash, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with ExitStack() as on_failure:
                on_failure.enter_context(leash).setblocking(False)
                reply = b""
                with suppress(ConnectionError, TimeoutError):
                    with far_end:
                        socket.send_fds(control, [b"fork"], [far_end.fileno(), *descriptors])
                    async with asyncio.timeout(_START_S):
                        reply = await asyncio.get_running_loop().sock_recv(leash, FORKED.size)
                if not reply:
                    raise await self._post_mortem()
                on_failure.pop_all()
                return FORKED.unpack(reply)[0], leash

    def stop(self) -> None:
        """Ends the parent and its children. The next `fork` starts another."""
        if self._control:
            self._control.close()
            self._control = None

    async def close(self) -> None:
        self.is_closed = True
        async with self._turn:
            self.stop()
            await asyncio.gather(*(parent.exited for parent in self._parents))

    async def _start(self) -> socket.socket:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end, ExitStack() as on_failure:
            on_failure.enter_context(control).setblocking(False)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "agent_neo.jobs.sandbox.parent"),
                stdin=far_end.fileno(),
                stdout=DEVNULL,
                stderr=PIPE,
                env=inherited | _ENVIRONMENT,
                process_group=0,  # Ctrl-C is for neod
            )
            on_failure.pop_all()
        self._parents = [parent for parent in self._parents if not parent.exited.done()]
        self._parents.append(_Parent(process, asyncio.create_task(process.communicate())))
        self._control = control
        return control

    async def _post_mortem(self) -> ParentLost:
        self.stop()
        parent = self._parents[-1]
        done, _ = await asyncio.wait([parent.exited], timeout=_EXIT_S)
        if not done:
            parent.process.kill()
            return ParentLost("its parent process does not answer")
        _, stderr = parent.exited.result()
        if stderr and parent.process.returncode == 1:  # an exception, which the last line names
            return ParentLost(one_line(stderr.decode(errors="replace").strip().rpartition("\n")[2]))
        return ParentLost()
