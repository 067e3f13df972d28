"""The warm parent: imports the heavy libraries once, then forks a child for each request.

It is started by exec and handles descriptors only, so no key and no job's data is ever in the
memory that a child inherits. Its standard input is the control socket.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from agent_neo.jobs.sandbox import child, litert, wire
from agent_neo.runtime.limits import KIB


def main() -> None:
    litert.warm_up()
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # neod has heard any failure to start by now
    gc.freeze()  # a child's collector would otherwise touch, and so copy, every shared page
    control = socket.socket(fileno=sys.stdin.fileno())
    children: dict[int, int] = {}  # pids, by leash
    events = select.poll()
    events.register(control, select.POLLIN)
    while True:
        for ready, _ in events.poll():
            if ready in children:
                events.unregister(ready)
                _reap(ready, children.pop(ready))
                continue
            _, descriptors, _, _ = socket.recv_fds(control, 16, 4)
            if not descriptors:
                for leash, pid in children.items():
                    _kill(pid)
                    os.close(leash)  # with no report, so that no input takes the blame
                return
            leash, *passed_on = descriptors
            children[leash] = _fork(leash, passed_on)
            events.register(leash, select.POLLIN)


def _fork(leash: int, descriptors: list[int]) -> int:
    parent_pid = os.getpid()
    pid = os.fork()
    if pid == 0:
        child.main(parent_pid, *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    _report(leash, wire.FORKED.pack(pid))
    return pid


def _reap(leash: int, pid: int) -> None:
    """Only now, when neod lets go, so that the pid cannot be reused while neod still meters it."""
    _report(leash, wire.REAPED.pack(*_kill(pid)))
    os.close(leash)


def _kill(pid: int) -> tuple[int, float, int]:
    os.kill(pid, signal.SIGKILL)
    _, status, usage = os.wait4(pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * KIB


def _report(leash: int, message: bytes) -> None:
    with suppress(ConnectionError):
        os.write(leash, message)


if __name__ == "__main__":
    main()
    os._exit(0)  # there is nothing to save, and unloading numpy takes a while
