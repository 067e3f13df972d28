"""Everything that the kernel is told about a child."""

import ctypes
import errno
import os
import resource
import signal
import sys
from collections.abc import Collection
from pathlib import Path

from agent_neo.jobs.sandbox.bare_filter import BareFilter
from agent_neo.runtime.limits import MIB

# As `neoctl flash` sets it up on a 32-bit system, whose libraries it cannot load.
_PYTHON_IS_FOREIGN = Path(sys.prefix).parent.joinpath("ld.so").is_symlink()
if not _PYTHON_IS_FOREIGN:
    import pyseccomp

_PR_SET_PDEATHSIG = 1
_NICENESS = 10
_libc = ctypes.CDLL(None)
_libc.__errno_location.restype = ctypes.POINTER(ctypes.c_int)

# The names for all architectures together: libseccomp skips those that a machine lacks.
# Nothing here makes or closes a descriptor, takes a path, or reaches another process.
ALLOWED_SYSCALLS = (
    *("read", "write", "writev"),
    *("brk", "mmap", "mmap2", "mremap", "munmap", "mprotect", "madvise", "cacheflush"),
    *("clock_gettime", "clock_gettime64", "clock_getres", "clock_getres_time64", "gettimeofday"),
    *("nanosleep", "clock_nanosleep", "clock_nanosleep_time64", "futex", "futex_time64"),
    *("rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigreturn", "restart_syscall"),
    *("getpid", "getppid", "gettid", "getrandom", "getrusage", "times", "sched_yield"),
    *("exit", "exit_group"),
)


def leave_parent(parent_pid: int, keep: Collection[int]) -> None:
    """Dies with the parent, and drops its control socket and the other children's leashes."""
    if _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) or os.getppid() != parent_pid:
        os._exit(1)
    os.dup2(1, 0)  # the null device
    first = 3
    for kept in sorted(keep):
        os.closerange(first, kept)
        first = kept + 1
    os.closerange(first, os.sysconf("SC_OPEN_MAX"))


def limit_resources(memory_mb: int) -> None:
    Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    os.nice(_NICENESS)
    mapped_bytes = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    for kind in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        resource.setrlimit(kind, (0, 0))
    bytes_max = mapped_bytes + memory_mb * MIB
    _, inherited = resource.getrlimit(resource.RLIMIT_AS)
    if inherited != resource.RLIM_INFINITY:
        bytes_max = min(bytes_max, inherited)
    resource.setrlimit(resource.RLIMIT_AS, (bytes_max, bytes_max))


def was_refused_memory() -> bool:
    """LiteRT and libwebp report a failed `malloc` as any other error. The C library remembers."""
    return bool(_libc.__errno_location()[0] == errno.ENOMEM)


def syscall_filter() -> pyseccomp.SyscallFilter | BareFilter:
    if _PYTHON_IS_FOREIGN:
        return BareFilter(ALLOWED_SYSCALLS, os.getpid())
    # An error rather than death, so that a library which merely probes carries on, and a skill's
    # failure comes with its line.
    syscalls = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    syscalls.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
    for name in ALLOWED_SYSCALLS:
        syscalls.add_rule(pyseccomp.ALLOW, name)
    syscalls.add_rule(pyseccomp.ALLOW, "tgkill", pyseccomp.Arg(0, pyseccomp.EQ, os.getpid()))  # abort(3)
    return syscalls
