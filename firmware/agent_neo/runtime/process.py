"""One process to a node's folder, and no helper that outlives it. Linux only."""

import ctypes
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agent_neo.runtime.errors import NeoError

PID_FILE = "neod.pid"
_PR_SET_PDEATHSIG = 1


class AlreadyRunning(NeoError):
    pass


def die_with_parent(death: int = signal.SIGKILL) -> Callable[[], object]:
    """A `preexec_fn`. Without it, killing a node would leave its broker holding the port."""
    prctl = ctypes.CDLL(None).prctl  # looked up now: the loader's lock is not safe after a fork
    return lambda: prctl(_PR_SET_PDEATHSIG, int(death))


@contextmanager
def sole_user(folder: Path) -> Iterator[None]:
    """The lock, not the pid file, says that a node runs: the kernel drops it however we die."""
    with ExitStack() as cleanup:
        lock = os.open(folder, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunning(
                f"A node already runs in {folder}. Its process id is in {PID_FILE}."
            ) from None
        yield
