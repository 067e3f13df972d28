"""System calls that portable builds of Python leave out of `os`. The numbers are the same on every CPU."""

import ctypes
import fcntl
import os
from enum import IntFlag

_libc = ctypes.CDLL(None, use_errno=True)
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033


class Seal(IntFlag):
    SEAL = 1
    SHRINK = 2
    GROW = 4
    WRITE = 8


def create_memory_file(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def add_seals(descriptor: int, seals: Seal) -> None:
    fcntl.fcntl(descriptor, _F_ADD_SEALS, seals)


def open_pidfd(pid: int) -> int:
    return _syscall(_PIDFD_OPEN, pid, 0)


def send_signal(pidfd: int, number: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def _syscall(*arguments: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
