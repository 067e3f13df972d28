"""Runs a command from board.toml for what it prints: with no shell, a time limit and bounded output."""

import os
import selectors
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

TIME_LIMIT_S = 8.0  # less than a device is given to answer, so that the fault names the command
OUTPUT_BYTES_MAX = 4096
_INHERITED = ("PATH", "HOME")  # not the locale, which may print 3,7; nor systemd's sockets


def output_of(command: Sequence[str], folder: Path) -> bytes:
    """Raises OSError unless it ends well. Nothing in its process group outlives it."""
    due_s = time.monotonic() + TIME_LIMIT_S
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with Popen(
        command, cwd=folder, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
    ) as process:
        try:
            output, complaints = _collect(process, command[0], due_s)
            status = process.wait(due_s - time.monotonic())
        except TimeoutError, TimeoutExpired:
            raise OSError(f"{command[0]} did not end in {TIME_LIMIT_S:g} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if status:
        last_words = complaints.decode(errors="replace").strip().rpartition("\n")[2][:120]
        raise OSError(f"{command[0]} ended with status {status}{last_words and ': '}{last_words}")
    return output


def _collect(process: Popen[bytes], name: str, due_s: float) -> tuple[bytes, bytes]:
    assert process.stdout and process.stderr
    output, complaints = process.stdout.fileno(), process.stderr.fileno()
    printed = {output: b"", complaints: b""}
    with selectors.DefaultSelector() as streams:
        for stream in printed:
            streams.register(stream, selectors.EVENT_READ)
        while streams.get_map():
            if (left_s := due_s - time.monotonic()) <= 0:
                raise TimeoutError
            for key, _ in streams.select(left_s):
                if not (more := os.read(key.fd, OUTPUT_BYTES_MAX)):
                    streams.unregister(key.fd)
                printed[key.fd] += more
            if len(printed[output]) > OUTPUT_BYTES_MAX:
                raise OSError(f"{name} printed over {OUTPUT_BYTES_MAX} bytes")
            printed[complaints] = printed[complaints][-OUTPUT_BYTES_MAX:]
    return printed[output], printed[complaints]
