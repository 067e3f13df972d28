"""A child's life: confine itself, load one skill, then serve inputs. neod enforces the limits."""

import os
import time
from collections.abc import Callable
from typing import NoReturn

import msgspec

from agent_neo.jobs.sandbox import confine, imports, wire
from agent_neo.jobs.sandbox.model import Model
from agent_neo.jobs.sandbox.python_skill import PythonSkill
from agent_neo.jobs.sandbox.wire import Failure
from agent_neo.jobs.skill import Outcome, Skill
from agent_neo.runtime.limits import OUTPUT_BYTES_MAX

_encode = msgspec.msgpack.Encoder().encode


def main(parent_pid: int, channel: int, outbox: int, code: int) -> NoReturn:
    try:
        confine.leave_parent(parent_pid, keep=(channel, outbox, code))
        _Child(channel, outbox, code).serve()
    except MemoryError:
        os._exit(wire.OUT_OF_MEMORY_STATUS)
    finally:
        os._exit(1)  # never back into the parent's loop


class _Child:
    _skill: Skill
    _code: bytes
    _run: Callable[[bytes], Outcome]

    def __init__(self, channel: int, outbox: int, code: int) -> None:
        self._channel = open(channel, "rb")  # noqa: SIM115 - for life
        self._outbox = wire.Outbox(outbox)
        os.close(outbox)
        self._code_file = open(code, "rb", buffering=0)  # noqa: SIM115 - closed by `_confine`

    def serve(self) -> None:
        # After a failure here neod sends no more, and the missing attributes would stop us too.
        self._round(self._confine)
        self._round(self._load)
        while True:
            self._round(self._run)

    def _round(self, handle: Callable[[bytes], Outcome]) -> None:
        inputs, deadline, room_bytes = wire.read_request(self._channel)
        outbox = self._outbox
        outbox.clear()
        for data in inputs:
            try:
                outcome = handle(data)
                _check_size(outcome)
            except Failure as failure:
                outcome = Outcome(fault=failure.fault, error=failure.cause)
            outbox.append(_encode(outcome))
            if outbox.used_bytes > room_bytes or time.monotonic() >= deadline:
                break
        os.write(self._channel.fileno(), wire.BELL)

    def _confine(self, message: bytes) -> Outcome:
        setup = msgspec.msgpack.decode(message, type=wire.Setup)
        try:
            with self._code_file as file:
                if setup.skill.kind == "python":
                    file.seek(0)
                    imports.preload(file.read())
                syscalls = confine.syscall_filter()
                confine.limit_resources(setup.limits.memory_mb)
                file.seek(0)
                code = file.read()
            syscalls.load()
        except OSError as error:
            raise Failure("forbidden", f"It needs a kernel with seccomp and /proc: {error}.") from None
        imports.refuse_others()
        self._skill, self._code = setup.skill, code
        return Outcome()

    def _load(self, labels: bytes) -> Outcome:
        if self._skill.kind == "model":
            self._run = Model(self._code, labels, self._skill.pixel_range).run
        else:
            self._run = PythonSkill(self._code).run
        return Outcome()


def _check_size(outcome: Outcome) -> None:
    size = len(outcome.json or (outcome.label or "").encode())
    for tensor in outcome.tensors:
        size += len(tensor.data) + 32  # with its format and quantization
    if size > OUTPUT_BYTES_MAX:
        raise Failure("bad_output", f"The result takes {size:,} bytes; the limit is {OUTPUT_BYTES_MAX:,}.")
