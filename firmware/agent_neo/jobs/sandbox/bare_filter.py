"""The allow-list of `confine`, for aarch64, without libseccomp.

A 32-bit system has no libseccomp that its 64-bit Python could load. The tests run this program beside
libseccomp's, on every system call.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Collection

_NUMBERS = {
    "read": 63, "write": 64, "writev": 66, "brk": 214, "mmap": 222, "mremap": 216, "munmap": 215,
    "mprotect": 226, "madvise": 233, "clock_gettime": 113, "clock_getres": 114, "gettimeofday": 169,
    "nanosleep": 101, "clock_nanosleep": 115, "futex": 98, "rt_sigaction": 134, "rt_sigprocmask": 135,
    "rt_sigreturn": 139, "restart_syscall": 128, "getpid": 172, "getppid": 173, "gettid": 178,
    "getrandom": 278, "getrusage": 165, "times": 153, "sched_yield": 124, "exit": 93, "exit_group": 94,
}  # fmt: skip
_TGKILL = 131
_AUDIT_ARCH_AARCH64 = 0xC00000B7

# From linux/filter.h and linux/seccomp.h.
_INSTRUCTION = struct.Struct("<HBBI")  # what to do, how many to skip if equal, how many if not, and a value
_LOAD, _COMPARE, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCH_AT, _FIRST_ARGUMENT_AT = 0, 4, 16
_KILL_PROCESS, _FAIL, _ALLOW = 0x8000_0000, 0x0005_0000, 0x7FFF_0000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2

_libc = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class BareFilter:
    def __init__(self, allowed: Collection[str], pid: int) -> None:
        allow = (_RETURN, 0, 0, _ALLOW)
        program = [(_LOAD, 0, 0, _ARCH_AT), (_COMPARE, 1, 0, _AUDIT_ARCH_AARCH64)]
        program += [(_RETURN, 0, 0, _KILL_PROCESS), (_LOAD, 0, 0, _NUMBER_AT)]
        for name, number in _NUMBERS.items():
            program += [(_COMPARE, 0, 1, number), allow] if name in allowed else []
        program += [(_COMPARE, 0, 5, _TGKILL)]
        program += [(_LOAD, 0, 0, _FIRST_ARGUMENT_AT + 4), (_COMPARE, 0, 3, 0)]  # its upper half
        program += [(_LOAD, 0, 0, _FIRST_ARGUMENT_AT), (_COMPARE, 0, 1, pid), allow]
        program += [(_RETURN, 0, 0, _FAIL | errno.EPERM)]
        self.instructions = b"".join(_INSTRUCTION.pack(*instruction) for instruction in program)

    def load(self) -> None:
        program = _Program(len(self.instructions) // _INSTRUCTION.size, self.instructions)
        _prctl(_PR_SET_NO_NEW_PRIVS, 1, 0)
        _prctl(_PR_SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
