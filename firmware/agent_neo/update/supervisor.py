"""The launcher's hold on one `neod` process. To the node it plays systemd, and to systemd the node."""

import math
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from agent_neo.hardware.watchdog import Watchdog
from agent_neo.runtime.limits import ERROR_CHARS_MAX
from agent_neo.runtime.process import die_with_parent
from agent_neo.update.running import LAUNCHER_VARIABLE, NEOD

START_S_MAX = 1200.0  # a new release folds a long ledger afresh
CHECK_S_MAX = 1800.0
OWN_HANG_S = 1800  # we watch the node now, and verifying a slot on a slow card takes minutes
STOP_S = 35.0
LOOK_EVERY_S = 30.0
_UNRUNNABLE = "the check itself"


class Failure(Exception):
    def __init__(self, reason: str, exit_status: int | None = None, peers: tuple[str, ...] = ()) -> None:
        self.reason = reason[:ERROR_CHARS_MAX]
        self.exit_status = exit_status
        self.peers = peers


class _Check(msgspec.Struct):
    name: str
    ok: bool
    detail: str


class _Checks(msgspec.Struct):
    checks: list[_Check]


class Supervisor:
    """Each wait raises `Failure` as soon as the node ends or hangs, or a signal asks us to stop."""

    def __init__(self, state: Path) -> None:
        self.is_stopping = False
        self._state = state
        self._systemd = Watchdog(os.environ)
        self._node: subprocess.Popen[bytes] | None = None
        self._hang_s = self._started_s = self._alive_s = self._ready_s = math.inf
        self._cpu_ticks = 0
        self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._inbox.bind("")  # the kernel picks an abstract name
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "is_stopping", True))

    @property
    def ready_for_s(self) -> float:
        return time.monotonic() - self._ready_s

    def start(self, environment: dict[str, str], hang_s: float) -> None:
        self._hang_s, self._ready_s = hang_s, math.inf
        self._started_s = self._alive_s = time.monotonic()
        ours = {
            LAUNCHER_VARIABLE: str(os.getpid()),
            "NOTIFY_SOCKET": "@" + self._inbox.getsockname()[1:].decode(),
            "WATCHDOG_USEC": str(round(hang_s * 1e6 / 2)),
        }
        command = [*NEOD, "run", "--state", str(self._state)]
        self._node = subprocess.Popen(command, env=environment | ours, preexec_fn=die_with_parent())

    def watch(self, until: Callable[[], bool], every_s: float = LOOK_EVERY_S) -> None:
        assert self._node
        while True:
            if self.is_stopping:
                raise Failure("it was told to stop")
            if (status := self._node.poll()) is not None:
                how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
                raise Failure(f"it {how}{' as it started' if self._ready_s == math.inf else ''}", status)
            if reason := self._why_hung(self._node):
                self._node.kill()
                raise Failure(reason)
            if until():
                return
            self.rest(min(every_s, self._hang_s / 4))

    def failed_checks(self, environment: dict[str, str]) -> dict[str, str]:
        """What `neod check` finds wrong, by name."""
        command = [*NEOD, "check", "--json", "--state", str(self._state)]
        due_s, environment = (
            time.monotonic() + CHECK_S_MAX,
            environment | {LAUNCHER_VARIABLE: str(os.getpid())},
        )
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, preexec_fn=die_with_parent()
        ) as check:
            try:
                self.watch(lambda: check.poll() is not None or time.monotonic() > due_s)
            finally:
                check.kill()
            printed = check.communicate()[0]
        try:
            checks = msgspec.json.decode(printed, type=_Checks).checks
        except msgspec.DecodeError:
            return {_UNRUNNABLE: "it crashed or hung"}
        return {one.name: one.detail for one in checks if not one.ok}

    def rest(self, seconds: float) -> None:
        """Ends early at any signal or word from the node."""
        self._systemd.pat()
        select.select(
            [self._inbox.fileno(), self._signals], [], [], min(seconds, self._systemd.every_s or seconds)
        )
        with suppress(BlockingIOError):
            os.read(self._signals, 4096)
        with suppress(BlockingIOError):
            while word := self._inbox.recv(64):
                self._alive_s = time.monotonic()
                if word == b"READY=1":
                    self._ready_s = self._alive_s
                    self._systemd.allow(OWN_HANG_S)
                    self._systemd.ready()

    def end(self) -> None:
        if node := self._node:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(STOP_S)
            node.kill()
            node.wait()
        self._node = None
        self.rest(0)  # or its last words would pass for the next one's

    def close(self) -> None:
        self._inbox.close()

    def _why_hung(self, node: subprocess.Popen[bytes]) -> str | None:
        now_s = time.monotonic()
        if self._ready_s < math.inf:
            return f"it hung for {self._hang_s:.0f} s" if now_s - self._alive_s > self._hang_s else None
        # A start may take long, as long as it is getting somewhere.
        ticks = sum(map(int, Path(f"/proc/{node.pid}/stat").read_bytes().rpartition(b")")[2].split()[11:13]))
        if ticks != self._cpu_ticks:
            self._cpu_ticks, self._alive_s = ticks, now_s
        is_hung = now_s - self._alive_s > self._hang_s or now_s - self._started_s > START_S_MAX
        return "it hung as it started" if is_hung else None
