"""The machine, as `neod` reaches it."""

import asyncio
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from agent_neo.hardware.board import Board, WakeSection
from agent_neo.hardware.machine import Machine, Process
from agent_neo.helper.calls import RunningDuties, Streams, ask
from agent_neo.helper.simulated_machine import SimulatedMachine
from agent_neo.helper.wire import SOCKET_LINK, Arm, Disarm, Done, Halt, Launch, Prepare, ReadClock, Request
from agent_neo.runtime.errors import NeoError


def is_installed(state_dir: Path) -> bool:
    return os.path.islink(state_dir / SOCKET_LINK)


def open_machine(board: Board, state_dir: Path) -> Machine:
    if not board.simulated:
        return RealMachine(board.wake, state_dir)
    machine = SimulatedMachine(board.wake, state_dir)
    machine.switch_on()
    return machine


class RealMachine:
    """Finds the helper by a link in the node's folder, so only a node that was installed can halt."""

    def __init__(self, wake: WakeSection | None, state_dir: Path) -> None:
        self.can_wake = wake is not None
        self._wake = wake
        self._state_dir = state_dir
        self._duties = RunningDuties()
        self._wake_device_in_use = asyncio.Lock()

    async def folder_of(self, duty: str) -> Path:
        return Path((await self._call(Prepare(duty))).folder)

    async def launch(self, duty: str, command: Sequence[str], environment: Mapping[str, str]) -> Process:
        await ask(streams := await self._connect(), Launch(duty, list(command), dict(environment)))
        return self._duties.follow(streams)

    async def clock_s(self) -> float:
        async with self._wake_device_in_use:
            return (await self._call(ReadClock(*self._wake_device()))).seconds

    async def arm(self, in_s: float) -> float:
        async with self._wake_device_in_use:
            return (await self._call(Arm(*self._wake_device(), in_s))).seconds

    async def disarm(self) -> None:
        async with self._wake_device_in_use:
            await self._call(Disarm(*self._wake_device()))

    async def halt(self) -> None:
        await self._call(Halt())

    async def until_off(self) -> None:
        await asyncio.Future()  # systemd ends this process first

    async def until_on(self) -> None:
        """Whoever can ask is on."""

    async def close(self) -> None:
        await self._duties.stop()

    def _wake_device(self) -> tuple[str, str | None]:
        if self._wake is None:
            raise NeoError("This board has no wake device. Name one under [wake] in board.toml.")
        return self._wake.driver, self._wake.device

    async def _call(self, request: Request) -> Done:
        streams = await self._connect()
        with closing(streams[1]):
            return await ask(streams, request)

    async def _connect(self) -> Streams:
        install = f"Run `sudo neod install --state {shlex.quote(str(self._state_dir))}`."
        if not is_installed(self._state_dir):
            raise NeoError(f"Duties and halting need the root helper, which is not installed. {install}")
        try:
            return await asyncio.open_unix_connection(os.readlink(self._state_dir / SOCKET_LINK))
        except OSError as error:
            raise NeoError(f"The root helper cannot be reached: {error.strerror}. {install}") from None
