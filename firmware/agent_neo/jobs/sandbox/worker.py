"""neod's handle on one child: starts it, feeds it, meters it and explains its death."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from agent_neo.jobs.sandbox import replies, wire
from agent_neo.jobs.sandbox.kernel import Seal, add_seals, create_memory_file, open_pidfd, send_signal
from agent_neo.jobs.sandbox.launcher import Launcher, ParentLost
from agent_neo.jobs.sandbox.program import LoadError, Program, SandboxError
from agent_neo.jobs.sandbox.watchdog import Watchdog
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.jobs.skill import Limits, Outcome, SkillKind
from agent_neo.runtime.limits import BLOB_BYTES_MAX, KIB, MIB, PYTHON_SKILL_BYTES_MAX

_SETUP_LIMITS = Limits(cpu_seconds=60)  # our own code, importing from a slow card
_LOAD_CPU_SECONDS_MIN = 1.0  # a tight limit on each input must not stop the skill from loading
_FIXED_SIZE = Seal.SHRINK | Seal.GROW | Seal.SEAL


@dataclass(slots=True)
class Round:
    outcomes: list[Outcome]
    output_bytes: int = 0
    failure: Failure | None = None  # what ended the child, on the input after `outcomes`
    in_doubt: bool = False  # another input may be the real cause


class Worker:
    def __init__(
        self, limits: Limits, pid: int, leash: socket.socket, channel: socket.socket, outbox: wire.Outbox
    ) -> None:
        self._limits, self._leash, self._channel, self._outbox = limits, leash, channel, outbox
        try:
            self._pidfd = open_pidfd(pid)
        except ProcessLookupError:
            raise ParentLost from None
        self._pid = pid
        self._cpu_clock = ~pid << 3 | 2  # clock_getcpuclockid(3), which Python lacks
        self._cpu_s = self._billed_cpu_s = 0.0
        self._peak_bytes = 0
        self._is_fresh = True
        self.is_open = True

    @classmethod
    async def start(cls, launcher: Launcher, program: Program) -> Self:
        with ExitStack() as passed_on, ExitStack() as kept:
            code = _memory_file("skill", passed_on)
            await _fill(code, program)
            shared = _memory_file("outbox", passed_on)
            os.ftruncate(shared, wire.OUTBOX_BYTES)
            add_seals(shared, _FIXED_SIZE)  # or the child could give neod a SIGBUS
            outbox = wire.Outbox(shared)
            kept.callback(outbox.close)
            channel, far_end = socket.socketpair()
            kept.enter_context(channel).setblocking(False)
            pid, leash = await launcher.fork([passed_on.enter_context(far_end).fileno(), shared, code])
            worker = cls(program.limits, pid, kept.enter_context(leash), channel, outbox)
            kept.pop_all()
            return worker

    async def load(self, program: Program) -> None:
        setup = msgspec.msgpack.encode(wire.Setup(program.skill, program.limits))
        failure = await self._prepare(setup, _SETUP_LIMITS)
        if failure and failure.fault != "memory":
            raise SandboxError(f"The sandbox cannot confine a skill on this node. {failure.cause}")
        limits = Limits(max(program.limits.cpu_seconds, _LOAD_CPU_SECONDS_MIN))
        if failure := failure or await self._prepare(program.labels() or b"", limits):
            raise _load_error(program, failure)

    async def run(self, kind: SkillKind, inputs: Sequence[bytes], deadline: float, room_bytes: int) -> Round:
        """Runs inputs until one ends past `deadline` or fills the room. A failure closes the worker."""
        result = await self._round(kind, inputs, self._limits, deadline, room_bytes)
        self._is_fresh = False
        return result

    def unbilled_cpu_s(self) -> float:
        return (self._read_cpu_s() if self.is_open else self._cpu_s) - self._billed_cpu_s

    def bill(self) -> tuple[float, int]:
        """CPU seconds since the last bill, and the most memory that was ever resident."""
        if self.is_open:
            with suppress(OSError), open(f"/proc/{self._pid}/status", "rb", buffering=0) as status:
                peak_kib = status.read(4 * KIB).partition(b"VmHWM:")[2].partition(b"kB")[0]
                self._peak_bytes = max(self._peak_bytes, int(peak_kib or 0) * KIB)  # a zombie has none
            self._read_cpu_s()
        unbilled_s, self._billed_cpu_s = self._cpu_s - self._billed_cpu_s, self._cpu_s
        return unbilled_s, self._peak_bytes

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._signal(signal.SIGKILL)
            os.close(self._pidfd)
            self._leash.close()
            self._channel.close()
            self._outbox.close()

    async def _prepare(self, message: bytes, limits: Limits) -> Failure | None:
        result = await self._round(None, [message], limits, 0.0, 0)
        if result.failure:
            return result.failure
        reply = result.outcomes[0]
        return Failure(reply.fault, reply.error or "") if reply.fault else None

    async def _round(
        self, kind: SkillKind | None, inputs: Sequence[bytes], limits: Limits, deadline: float, room: int
    ) -> Round:
        last = len(inputs) - 1
        self._outbox.clear()
        watchdog = Watchdog(
            limits,
            deadline,
            finished=lambda: min(self._outbox.count, last),
            cpu_s=self._read_cpu_s,
            kill=lambda: self._signal(signal.SIGKILL),
        )
        try:
            answer = await self._exchange(wire.request_header(inputs, deadline, room), inputs)
        finally:
            watchdog.cancel()

        def collect(count: int) -> Round:
            outcomes = [replies.checked(frame, kind) for frame in self._outbox.frames(count, room)]
            return Round(outcomes, self._outbox.used_bytes)

        count = self._outbox.count
        if answer == wire.BELL and 0 < count <= len(inputs) and not watchdog.verdict:
            return collect(count)
        exit_code = await self._reap()
        if watchdog.verdict:
            result = collect(watchdog.suspect)
            result.failure = watchdog.verdict
            result.in_doubt = len(result.outcomes) < watchdog.suspect
        elif answer:
            result = Round([], failure=Failure("forbidden", "The skill wrote to the sandbox's own socket."))
            result.in_doubt = last > 0 or not self._is_fresh
        else:
            result = collect(min(count, last))
            result.failure = self._cause_of_death(exit_code)
            result.in_doubt = bool(result.outcomes) or not self._is_fresh  # earlier inputs may have leaked
        self.close()
        return result

    async def _exchange(self, header: bytes, inputs: Sequence[bytes]) -> bytes:
        """What the child answers: nothing if it dies. It runs only while this waits."""
        loop = asyncio.get_running_loop()
        # A lone input may be large, so it is not copied.
        is_large = len(inputs) == 1 and len(inputs[0]) > 64 * KIB
        self._signal(signal.SIGCONT)
        try:
            for part in (header, inputs[0]) if is_large else (b"".join((header, *inputs)),):
                await loop.sock_sendall(self._channel, part)
            return await loop.sock_recv(self._channel, 2 * len(wire.BELL))
        except ConnectionError:
            return b""
        finally:
            self._signal(signal.SIGSTOP)

    async def _reap(self) -> int:
        """Has the parent kill the child, and returns its exit code."""
        report = b""
        with suppress(ConnectionError):
            self._leash.shutdown(socket.SHUT_WR)
            report = await asyncio.get_running_loop().sock_recv(self._leash, wire.REAPED.size)
        if not report:
            raise ParentLost
        exit_code, cpu_s, self._peak_bytes = wire.REAPED.unpack(report)
        self._cpu_s = max(self._cpu_s, cpu_s)
        return int(exit_code)

    def _cause_of_death(self, exit_code: int) -> Failure:
        if exit_code == wire.OUT_OF_MEMORY_STATUS:
            cause = f"The skill needed more than {self._limits.memory_mb} MB of memory."
            return Failure("memory", f"{cause} Raise --memory-mb if it should.")
        if exit_code == -signal.SIGKILL:
            return Failure("memory", "The skill was killed, most likely because the node ran out of memory.")
        if exit_code < 0:
            return Failure("crashed", f"The skill crashed: {signal.strsignal(-exit_code)}.")
        return Failure("crashed", f"The skill ended its process, with status {exit_code}.")

    def _read_cpu_s(self) -> float:
        with suppress(OSError):  # the parent died, and took the child with it
            self._cpu_s = time.clock_gettime(self._cpu_clock)
        return self._cpu_s

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            send_signal(self._pidfd, number)


def _memory_file(name: str, stack: ExitStack) -> int:
    descriptor = create_memory_file(name)
    stack.callback(os.close, descriptor)
    return descriptor


async def _fill(descriptor: int, program: Program) -> None:
    bytes_max = PYTHON_SKILL_BYTES_MAX if program.skill.kind == "python" else BLOB_BYTES_MAX
    with open(descriptor, "wb", closefd=False) as file:
        for chunk in program.code():
            if file.tell() + len(chunk) > bytes_max:
                raise _load_error(program, Failure("memory", f"It is larger than {bytes_max // MIB} MiB."))
            file.write(chunk)
            await asyncio.sleep(0)
    add_seals(descriptor, _FIXED_SIZE | Seal.WRITE)


def _load_error(program: Program, failure: Failure) -> LoadError:
    cause = failure.cause
    if cause.startswith(("The ", "It ")):
        cause = cause[0].lower() + cause[1:]
    return LoadError(wire.one_line(f"{program.skill.name} does not load: {cause}"), failure.fault)
