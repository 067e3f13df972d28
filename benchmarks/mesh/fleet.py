"""One side running on one grid: its processes, what they were told to send, and what they received."""

import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

import benchmarks
from benchmarks.mesh.grid import Grid
from benchmarks.mesh.mailbox import BenchmarkEnd
from benchmarks.mesh.network import PATH, Network
from benchmarks.mesh.sides import Side
from benchmarks.mesh.tally import Message, Tally, count_corrupt, schedule, tally
from benchmarks.processes import BenchmarkError, Server, await_ready, serving

POLL_S = 0.25
ACCEPT_S = 60.0
JOIN_S = 120.0
_PROBE_S = 4.0

#: Set to make every fleet, in whichever thread, give up at its next wait.
abandoned = threading.Event()
_booting = threading.Lock()  # several grids booting at once would starve those that are being measured


class Fleet:
    def __init__(self, side: Side, grid: Grid, network: Network, folder: Path, seed: int) -> None:
        self.side = side
        self.grid = grid
        self.network = network
        self.sent: list[Message] = []
        self._draw = random.Random(seed)
        self._probe_draw = random.Random(f"probes {seed}")  # sides need different numbers of them
        self._folders = [folder / f"node-{node}" for node in grid.nodes]
        self._running: dict[int, tuple[ExitStack, list[Server]]] = {}
        self._boots = 0
        for node_folder in self._folders:
            node_folder.mkdir()
        self._mailboxes = list(map(BenchmarkEnd, self._folders))
        side.set_up(grid, self._folders)

    @property
    def servers(self) -> list[Server]:
        return [server for _, servers in self._running.values() for server in servers]

    def start(self, nodes: Sequence[int]) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NEO_")}
        environment |= {"PATH": PATH, "PYTHONPATH": str(Path(benchmarks.__path__[0]).parent)}
        self._boots += 1
        for node in nodes:
            stack, servers = self._running[node] = ExitStack(), []
            for number, command in enumerate(self.side.commands(self.grid, node, self._folders[node])):
                log = self._folders[node] / f"boot-{self._boots}-{number}.log"
                inside = self.network.inside(node, command)
                servers.append(stack.enter_context(serving(inside, log, environment)))
        await_ready(self.servers, lambda: all(self._mailboxes[node].connect() for node in nodes))

    def kill(self, node: int) -> None:
        stack, servers = self._running.pop(node)
        self._mailboxes[node].disconnect()
        with stack:
            for server in servers:
                with suppress(psutil.NoSuchProcess):
                    for process in [server.process, *server.process.children(recursive=True)]:
                        process.kill()

    def close(self) -> None:
        for node in list(self._running):
            self.kill(node)

    def join_up(self) -> None:
        """Until a message from every node has reached every other."""
        deadline_s = time.monotonic() + JOIN_S
        while time.monotonic() < deadline_s:
            probes = self._play(schedule(self._probe_draw, self._running, every_s=1.0, rounds=1))
            if not self.await_delivery(probes, _PROBE_S).missing:
                return
        raise BenchmarkError(f"The nodes of {self.side.name} did not all find each other in {JOIN_S:g} s.")

    def publish(self, author: int, payloads: Sequence[bytes]) -> list[Message]:
        messages = [Message(author, payload, time.monotonic()) for payload in payloads]
        try:
            self._mailboxes[author].order(payloads)
        except BrokenPipeError:
            self.wait(POLL_S)  # which says why
            raise
        self.sent += messages
        return messages

    def chat(self, every_s: float, for_s: float) -> list[Message]:
        """Every living node sends a message each `every_s`."""
        rounds = max(1, round(for_s / every_s))
        ends_s = time.monotonic() + rounds * every_s
        messages = self._play(schedule(self._draw, self._running, every_s, rounds))
        self.wait(ends_s - time.monotonic())
        return messages

    def await_acceptance(self, node: int) -> None:
        """Until the node's library has taken all that it was given, and so answers for it."""
        if not self._until(lambda: not self._mailboxes[node].unaccepted, ACCEPT_S):
            raise BenchmarkError(f"Node {node} of {self.side.name} has stopped taking messages.")

    def await_delivery(self, messages: Sequence[Message], patience_s: float) -> Tally:
        """Among the living."""
        arrivals = {node: self._mailboxes[node].arrivals_s for node in self._running}
        self._until(lambda: not tally(messages, arrivals).missing, patience_s)
        return tally(messages, arrivals)

    def count_corrupt(self) -> int:
        return count_corrupt(self.sent, {node: box.arrivals_s for node, box in enumerate(self._mailboxes)})

    def wait(self, seconds: float) -> None:
        self._sleep(seconds)
        for server in self.servers:
            if server.process.poll() is not None:
                ending = server.log.read_text(errors="replace")[-1000:].strip()
                raise BenchmarkError(f"{server.log.parent.name} of {self.side.name} stopped: {ending}")

    def _sleep(self, seconds: float) -> None:
        if abandoned.wait(max(seconds, 0)):
            raise BenchmarkError("The run was abandoned.")

    def _play(self, planned: Iterable[tuple[float, int, bytes]]) -> list[Message]:
        began_s, messages = time.monotonic(), []
        for after_s, author, payload in planned:
            self._sleep(began_s + after_s - time.monotonic())
            messages += self.publish(author, [payload])
        return messages

    def _until(self, condition: Callable[[], bool], patience_s: float) -> bool:
        deadline_s = time.monotonic() + patience_s
        while True:
            for mailbox in self._mailboxes:
                mailbox.collect()
            if (is_met := condition()) or time.monotonic() > deadline_s:
                return is_met
            self.wait(POLL_S)


@contextmanager
def running(
    side: Side, grid: Grid, scratch: Path, seed: int, nodes: Sequence[int] | None = None
) -> Iterator[Fleet]:
    """All nodes, joined up; or only `nodes`. They die with the calling thread."""
    with ExitStack() as cleanup:
        with _booting:
            if abandoned.is_set():
                raise BenchmarkError("The run was abandoned.")
            folder = Path(tempfile.mkdtemp(prefix=f"{side.program}-", dir=scratch))
            network = cleanup.enter_context(closing(Network(grid)))
            network.build()
            fleet = cleanup.enter_context(closing(Fleet(side, grid, network, folder, seed)))
            fleet.start(nodes or grid.nodes)
        if not nodes:
            fleet.join_up()
        yield fleet
