"""The node's end of a connection, to the helper or to a simulated board's shepherd."""

import asyncio
import signal
from contextlib import suppress

from agent_neo.hardware.machine import Exit
from agent_neo.helper.shepherd import GRACE_S
from agent_neo.helper.wire import Done, Ended, Refused, Request, as_line, parse_reply
from agent_neo.runtime.errors import NeoError

ANSWER_S = 60.0  # Python starts slowly on a busy Zero
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def ask(streams: Streams, request: Request) -> Done:
    """Hangs up unless the answer is `Done`, which also stops a duty that was about to start."""
    reader, writer = streams
    try:
        writer.write(as_line(request))
        async with asyncio.timeout(ANSWER_S):
            reply = parse_reply(await _read_line(reader))
        if isinstance(reply, Refused):
            raise NeoError(reply.why)
    except TimeoutError:
        writer.close()
        raise NeoError(f"The helper did not answer in {ANSWER_S:g} s. Run `neod check`.") from None
    except BaseException:
        writer.close()
        raise
    assert isinstance(reply, Done)
    return reply


async def _read_line(reader: asyncio.StreamReader) -> bytes:
    with suppress(OSError):
        return await reader.readline()
    return b""


class RunningDuty:
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self.ending = asyncio.create_task(self._until_ended())

    async def wait(self) -> Exit:
        return await asyncio.shield(self.ending)

    def stop(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()

    async def _until_ended(self) -> Exit:
        try:
            reply = parse_reply(await _read_line(self._reader))
        finally:
            self._writer.close()
        if isinstance(reply, Ended):
            return Exit(reply.status, reply.output)
        return Exit(-signal.SIGKILL, "The process that watched over this duty was killed.")


class RunningDuties:
    def __init__(self) -> None:
        self._running: set[RunningDuty] = set()

    def follow(self, streams: Streams) -> RunningDuty:
        self._running.add(duty := RunningDuty(streams))
        duty.ending.add_done_callback(lambda _: self._running.discard(duty))
        return duty

    async def stop(self) -> None:
        for duty in self._running:
            duty.stop()
        if self._running:  # one that is stuck in a driver may never end, and must not hold up the node
            await asyncio.wait([duty.ending for duty in self._running], timeout=2 * GRACE_S)
