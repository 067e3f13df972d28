"""Runs one duty, and sees that none of its processes outlives it or the node.

It takes a process of its own, since it adopts orphans and must be there after `kill -9` of the node.
"""

import ctypes
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_neo.helper.wire import Done, Ended, Launch, send
from agent_neo.runtime.errors import NeoError
from agent_neo.runtime.limits import OUTPUT_TAIL_BYTES

GRACE_S = 5.0  # for a recorder to close its file
SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin"
_KILL_AGAIN_S = 0.05  # a process may fork between being listed and being killed
_PIPE_BYTES = 65_536
_PR_SET_CHILD_SUBREAPER = 36
_ENDING_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


class Account(NamedTuple):
    user: int
    group: int
    extra_groups: list[int]


def run_duty(launch: Launch, folder: Path, node: socket.socket, account: Account | None = None) -> Ended:
    # A child that leaves its session and loses its parent then comes to us, and not to init.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals = _signal_pipe()
    output, duty_output = os.pipe()  # we keep both ends, so it never reads as ended
    user, group, extra_groups = account or (None, None, None)
    if account:
        os.fchown(duty_output, account.user, account.group)  # or a script could not open /dev/stderr
    try:
        leader = subprocess.Popen(
            launch.command,
            cwd=folder,
            env={"PATH": SEARCH_PATH, "HOME": str(folder), "LANG": "C.UTF-8"} | launch.environment,
            stdin=subprocess.DEVNULL,
            stdout=duty_output,
            stderr=duty_output,
            start_new_session=True,
            umask=0o007,
            user=user,
            group=group,
            extra_groups=extra_groups,
        )
    except OSError as error:
        raise NeoError(
            f"`{launch.command[0]}` cannot be run: {error.strerror}. "
            "Check that it is installed on the node, and that other users may run it."
        ) from None
    send(node, Done())

    flock = _Flock(leader, output, signals)
    while leader.returncode is None and not flock.attend(None, node):
        pass
    flock.signal_all(signal.SIGTERM, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_S
    while flock.reap() and (left_s := deadline - time.monotonic()) > 0:
        flock.attend(left_s)
    while flock.reap():
        flock.signal_all(signal.SIGKILL)
        flock.attend(_KILL_AGAIN_S)
    while select.select([output], [], [], 0)[0]:
        flock.attend(0)
    return Ended(leader.wait(), flock.tail.decode(errors="replace"))


class _Flock:
    """Every process below this one."""

    def __init__(self, leader: subprocess.Popen[bytes], output: int, signals: int) -> None:
        self._leader = leader
        self._output = output
        self._signals = signals
        self.tail = b""

    def attend(self, timeout_s: float | None, *lifelines: socket.socket) -> bool:
        """Sleeps until something happens. Returns whether that was a call to stop."""
        watched = [self._output, self._signals, *(lifeline.fileno() for lifeline in lifelines)]
        ready = set(select.select(watched, [], [], timeout_s)[0])
        if self._output in ready:
            self.tail = (self.tail + os.read(self._output, _PIPE_BYTES))[-OUTPUT_TAIL_BYTES:]
        caught = os.read(self._signals, _PIPE_BYTES) if self._signals in ready else b""
        self.reap()
        return bool(ready - {self._output, self._signals} or _ENDING_SIGNALS.intersection(caught))

    def reap(self) -> bool:
        """Returns whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._leader.pid:
                    self._leader.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def signal_all(self, *numbers: int) -> None:
        for pid in _descendants(os.getpid(), dict(_parents())):
            for number in numbers:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)


def _parents() -> Iterator[tuple[int, int]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            yield int(pid), int(after_name.split()[1])


def _descendants(ancestor: int, parents: dict[int, int]) -> list[int]:
    family = [ancestor]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member and pid not in family]
    return family[1:]


def _signal_pipe() -> int:
    """Each signal's number arrives on it as a byte, so that one `select` waits for everything."""
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (*_ENDING_SIGNALS, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    return reading
