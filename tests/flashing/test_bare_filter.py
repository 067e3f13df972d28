"""The filter for 32-bit systems against libseccomp's. The ARM rig has a kernel load it."""

import operator
import os
import struct
from unittest.mock import patch

import pyseccomp
from pyseccomp import Arch

from agent_neo.jobs.sandbox import confine
from agent_neo.jobs.sandbox.bare_filter import BareFilter

JUMPS = {0x15: operator.eq, 0x25: operator.gt, 0x35: operator.ge}


def verdict(program, number, arch, argument):
    data, at = struct.pack("<IIQ6Q", number, arch, 0, argument, 0, 0, 0, 0, 0), 0
    while True:
        code, if_so, if_not, value = struct.unpack_from("<HBBI", program, at * 8)
        at += 1
        if code == 0x06:
            return value
        if code == 0x20:
            (held,) = struct.unpack_from("<I", data, value)
        else:
            at += if_so if JUMPS[code](held, value) else if_not


def test_it_answers_every_call_as_libseccomp_does(tmp_path):
    library = confine.syscall_filter()
    if pyseccomp.system_arch() != Arch.AARCH64:

        class ForArm(pyseccomp.SyscallFilter):
            def __init__(self, default):
                super().__init__(default)
                self.add_arch(Arch.AARCH64)
                self.remove_arch(Arch.NATIVE)

        with patch.object(pyseccomp, "SyscallFilter", ForArm):
            library = confine.syscall_filter()
    with open(tmp_path / "filter", "wb") as file:
        library.export_bpf(file)
    pid = os.getpid()
    theirs, ours = (tmp_path / "filter").read_bytes(), BareFilter(confine.ALLOWED_SYSCALLS, pid).instructions

    seen = set()
    for number in (*range(1100), 0xF0002, 0x4000_0000 + 63, 2**32 - 1):
        for arch in (Arch.AARCH64, Arch.ARM, Arch.X86_64):
            for argument in (pid, pid + 1, pid + 2**32, 2**64 - 1):
                seen.add(expected := verdict(theirs, number, int(arch), argument))
                assert verdict(ours, number, int(arch), argument) == expected, (number, arch, argument)
    assert seen == {pyseccomp.ALLOW, pyseccomp.ERRNO(1), pyseccomp.KILL_PROCESS}
